"""The highest arrival rate that meets a latency target."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from stochflow.transforms import Estimate
from stochflow_rbm.network.latency import checked
from stochflow_rbm.network.search import OutOfReach, Search

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network


def highest_arrival_rate(network: "Network", search: Search) -> Estimate:
    """Bisect twice: for the highest rate that surely meets, and the lowest that surely misses."""
    total, peak = network.flows.arrival_rate.sum(), network.load.max()
    search.require_reachable(network.replace(servers=math.inf), "even without any wait")
    if not peak:
        raise OutOfReach("every station is a pure delay, so any arrival rate meets the target")

    @functools.cache
    def measure(load: float) -> Estimate:
        routes = {
            name: attrs.evolve(route, arrival_rate=route.arrival_rate * load / peak)
            for name, route in network.routes.items()
        }
        rates = network.arrival_rates * load / peak
        return search.measure(network.replace(arrival_rates=rates, routes=routes))

    def edge(below: Callable[[Estimate], bool]) -> tuple[float, float]:
        low, high = 0.0, 1.0
        for _ in range(24):
            middle = (low + high) / 2
            found = measure(middle)
            low, high = (middle, high) if below(found) else (low, middle)
            if high - low < low * min(search.rtol / 2, found.error / found.value + 1e-7):
                break
        return low, high

    low, high = edge(search.meets)[0], edge(lambda found: not search.misses(found))[1]
    found = Estimate((low + high) / 2 * total / peak, abs(high - low) / 2 * total / peak)
    return checked("the highest arrival rate", found, found.value, search.rtol)
