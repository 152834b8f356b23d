"""Formulas, wherever they are theorems."""

from stochflow_rbm.network.solvers.formulas.solver import Formulas

__all__ = ["Formulas"]
