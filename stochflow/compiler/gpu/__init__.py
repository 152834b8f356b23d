"""The back end for GPUs: Triton kernels, and CUDA graphs that replay them."""
