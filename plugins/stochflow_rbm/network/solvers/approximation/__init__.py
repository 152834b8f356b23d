"""Approximations for heavy traffic and far tails: the decomposition and the Brownian model."""

from stochflow_rbm.network.solvers.approximation.solver import Brownian, Decomposition

__all__ = ["Brownian", "Decomposition"]
