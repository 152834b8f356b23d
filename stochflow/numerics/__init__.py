"""Noise, gridding and the compiled loops. Each loop stands behind one function."""
