"""Numerical Laplace inversion with error bars."""
