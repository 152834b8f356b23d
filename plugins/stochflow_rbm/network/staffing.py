"""The fewest servers that meet a latency target."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stochflow.errors import AccuracyWarning, InputError
from stochflow.transforms import Estimate
from stochflow_rbm.network import checks
from stochflow_rbm.network.decomposition import arrival_scv, erlang_c
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.search import OutOfReach, Search

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network, Station

SWAPS = 6
"""The stations that may give up a server, and those that may get it, in one trial exchange."""


class Staffing(NamedTuple):
    """The `servers` of each station, the `network` that has them, and its `latency`.

    `certain` is false if a plan with fewer servers came within its error bar of the target.
    """

    servers: np.ndarray
    network: "Network"
    latency: Estimate
    certain: bool


def sized_stations(network: "Network", stations: Any) -> np.ndarray:
    """The positions of the given stations, or of every queue for `None`."""
    if stations is None:
        return network.flows.queues
    stations = checks.sequence("stations", [stations] if np.isscalar(stations) else stations)
    chosen = np.unique([network.index(station) for station in stations])
    for k in np.setdiff1d(chosen, network.flows.queues):
        raise InputError(
            f"station {network.names[k]!r} is a pure delay or has no traffic, so it cannot be "
            "sized; leave it out"
        )
    return chosen


def fewest_servers(
    network: "Network", search: Search, stations: "Iterable[Station] | None"
) -> Staffing:
    """Add servers where they cut the mean wait most, then take away all that can be spared."""
    flows, free = network.flows, sized_stations(network, stations)

    def staffed(counts: Iterable[float]) -> "Network":
        servers = network.servers.copy()
        servers[free] = list(counts)
        return network.replace(servers=servers)

    search.require_reachable(staffed([math.inf] * len(free)), "with unlimited servers")
    measure = functools.cache(lambda plan: search.measure(staffed(plan)))
    guess = functools.cache(lambda plan: search.guess(staffed(plan)))
    least = flows.least_servers[free]
    path = journey(network, search.route)
    visits = np.bincount(path.station, path.visits, len(flows.servers)) + 1e-9
    weight = (visits * flows.service_mean * (arrival_scv(flows) + flows.service_scv + 0.01))[free]

    def waits(counts: np.ndarray) -> np.ndarray:
        return weight * erlang_c(counts, flows.busy[free]) / (counts - flows.busy[free])

    ladder = [least]

    def rung(n: int) -> tuple[float, ...]:
        while len(ladder) <= n:
            gains = waits(ladder[-1]) - waits(ladder[-1] + 1)
            if not gains.any():
                raise OutOfReach(
                    f"the target {search.target:g} is too close to the latency with unlimited "
                    "servers to be met for sure; raise it, or lower rtol"
                )
            ladder.append(ladder[-1] + (np.arange(len(free)) == gains.argmax()))
        return tuple(ladder[n])

    plan = rung(_first(lambda n: search.meets(measure(rung(n)))))
    while True:
        plans = _leaner(plan, least, waits, guess)
        tried = [measure(leaner) for leaner in plans]
        passed = [p for p, found in zip(plans, tried, strict=True) if search.meets(found)]
        if not passed:
            break
        plan = passed[0]
    certain = all(map(search.misses, tried))
    if not certain:
        warnings.warn(
            "these servers meet the target, and one fewer might: that plan is within its error "
            "bar of the target; a smaller rtol and a larger budget may decide it",
            AccuracyWarning,
            stacklevel=3,
        )
    chosen = staffed(plan)
    latency = search.measure(chosen, in_full=True)
    return Staffing(
        chosen.servers, chosen, latency if search.meets(latency) else measure(plan), certain
    )


def _first(passes: Callable[[int], bool]) -> int:
    """The least n ≥ 0 that passes, if all larger ones do."""
    low, high = -1, 0
    while not passes(high):
        low, high = high, 2 * high + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high


def _leaner(
    plan: tuple[float, ...],
    least: np.ndarray,
    waits: Callable[[np.ndarray], np.ndarray],
    guess: Callable[[tuple[float, ...]], float],
) -> list[tuple[float, ...]]:
    """The three most promising plans with one server fewer, after any exchanges that help."""
    unit = np.eye(len(plan))

    def donors(counts: np.ndarray) -> np.ndarray:
        spare = np.flatnonzero(counts > least)
        losses = waits(np.maximum(counts - 1, least)) - waits(counts)
        return spare[losses[spare].argsort()[:SWAPS]]

    plans, best = {tuple(plan - unit[k]) for k in donors(np.array(plan))}, None
    while plans and best != (best := min(sorted(plans), key=guess)):
        counts = np.array(best)
        takers = (waits(counts + 1) - waits(counts)).argsort()[:SWAPS]
        plans |= {tuple(counts - unit[i] + unit[j]) for i in donors(counts) for j in takers}
    return sorted(sorted(plans), key=guess)[:3]
