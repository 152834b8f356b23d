"""The ways to answer a question about a network. They form the registry kind `network-solver`."""

from stochflow_rbm.network.solvers.base import Answer, NetworkSolver, Question
from stochflow_rbm.network.solvers.budget import Budget

__all__ = ["Answer", "Budget", "NetworkSolver", "Question"]
