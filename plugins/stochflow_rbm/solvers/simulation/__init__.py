"""Simulation of 32 paths side by side, at three coupled step sizes."""

from stochflow_rbm.solvers.simulation.law import SampledLaw
from stochflow_rbm.solvers.simulation.solver import Simulation

__all__ = ["SampledLaw", "Simulation"]
