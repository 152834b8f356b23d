"""Open queueing networks: waits, latencies and capacity."""

from stochflow_rbm.network.latency import Latency
from stochflow_rbm.network.model import Breakdowns, Network, Route
from stochflow_rbm.network.solution import NetworkSolution
from stochflow_rbm.network.staffing import Staffing

__all__ = ["Breakdowns", "Latency", "Network", "NetworkSolution", "Route", "Staffing"]
