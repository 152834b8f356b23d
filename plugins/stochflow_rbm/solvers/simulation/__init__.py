"""Simulation of one long path, at three coupled step sizes."""

from stochflow_rbm.solvers.simulation.law import SampledLaw
from stochflow_rbm.solvers.simulation.solver import Simulation

__all__ = ["SampledLaw", "Simulation"]
