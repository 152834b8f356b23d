"""Queueing networks: waits, latencies, losses and capacity."""

from stochflow_rbm.network.answers.latency import Latency
from stochflow_rbm.network.answers.solution import NetworkSolution
from stochflow_rbm.network.model.calls import Call, Parallel
from stochflow_rbm.network.model.distributions import (
    Constant,
    Distribution,
    Exponential,
    Gamma,
    Hyperexponential,
    Lognormal,
    Mixture,
    Pareto,
    Samples,
    Uniform,
    Weibull,
)
from stochflow_rbm.network.model.stations import Breakdowns, Station
from stochflow_rbm.network.model.streams import Route, Users
from stochflow_rbm.network.model.traffic import Bursts, Cycle, Trace
from stochflow_rbm.network.network import Network
from stochflow_rbm.network.planning.staffing import Staffing
from stochflow_rbm.network.planning.sweeps import Sweep, sweep
from stochflow_rbm.network.planning.target import Target

__all__ = [
    "Breakdowns",
    "Bursts",
    "Call",
    "Constant",
    "Cycle",
    "Distribution",
    "Exponential",
    "Gamma",
    "Hyperexponential",
    "Latency",
    "Lognormal",
    "Mixture",
    "Network",
    "NetworkSolution",
    "Parallel",
    "Pareto",
    "Route",
    "Samples",
    "Staffing",
    "Station",
    "Sweep",
    "Target",
    "Trace",
    "Uniform",
    "Users",
    "Weibull",
    "sweep",
]
