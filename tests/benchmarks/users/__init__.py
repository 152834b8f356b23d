"""Models from papers and peers' examples, as their authors would write them in torch and in JAX."""
