"""A discrete-event simulation, with one compiled loop for every kind of network."""

from stochflow_rbm.network.solvers.simulation.solver import Simulation

__all__ = ["Simulation"]
