"""Models on a GPU, against JAX, diffrax and torch.compile on the same card."""
