"""A learner whose network is holomorphic by construction."""

from stochflow_rbm.solvers.holomorphic.network import RidgeTransform
from stochflow_rbm.solvers.holomorphic.solver import Holomorphic

__all__ = ["Holomorphic", "RidgeTransform"]
