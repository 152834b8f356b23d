"""Open queueing networks: waits, latencies and capacity."""

from stochflow_rbm.network.capacity import Staffing
from stochflow_rbm.network.latency import Latency
from stochflow_rbm.network.model import Breakdowns, Network, Route
from stochflow_rbm.network.solution import NetworkSolution

__all__ = ["Breakdowns", "Latency", "Network", "NetworkSolution", "Route", "Staffing"]
