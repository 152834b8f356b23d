"""Coulomb sums by the fast multipole method, in up to three dimensions and on a torus."""

from stochflow.sums.multipole.method import multipole_sum

__all__ = ["multipole_sum"]
