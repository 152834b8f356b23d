"""Solvers for the stationary law."""
