"""The fewest servers, and the highest arrival rate, that meet a latency target."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning, InputError, positive, whole
from stochflow.transforms import Estimate
from stochflow_rbm.network import checks
from stochflow_rbm.network.approximation import decomposed
from stochflow_rbm.network.decomposition import arrival_scv, erlang_c
from stochflow_rbm.network.exactness import has_exact_law, has_exact_mean
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.latency import Latency, checked
from stochflow_rbm.network.sample import Sample
from stochflow_rbm.network.simulation import Run, Simulation, Unstable
from stochflow_rbm.network.transform import LatencyTransform

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network, Station

SWAPS = 6
"""The stations that may give up a server, and those that may get it, in one trial exchange."""


class OutOfReach(InputError):
    """No number of servers, or no highest arrival rate, answers a latency target."""


class Staffing(NamedTuple):
    """The `servers` of each station, the `network` that has them, and its `latency`.

    `certain` is false if a plan with fewer servers came within its error bar of the target.
    """

    servers: np.ndarray
    network: "Network"
    latency: Estimate
    certain: bool


class Search:
    """Tries networks against a target for a quantile of the latency, or for its mean."""

    def __init__(
        self,
        latency: float,
        quantile: float | None,
        route: Any,
        rtol: float,
        budget: float,
        seed: int,
    ) -> None:
        self.target, self.route = positive("latency", latency), route
        self.quantile = None if quantile is None else checks.probability("quantile", quantile)
        self.rtol, self.seed = positive("rtol", rtol), whole("seed", seed, least=0)
        self._budget, self._spent = positive("budget", budget), 0.0

    def measure(self, network: "Network", *, in_full: bool = False) -> Estimate:
        """The latency to `rtol`, or unless `in_full` only until it differs from the target."""
        path = journey(network, self.route)
        formulas = functools.partial(decomposed, network.flows)

        def result(sample: Sample | None) -> Estimate:
            latency = Latency(path, formulas, lambda: Run(sample))
            return latency.mean() if self.quantile is None else latency.quantile(self.quantile)

        def shortfall(sample: Sample) -> float:
            found = result(sample)
            wanted = max(
                0.0 if in_full else abs(found.value - self.target), self.rtol * found.value
            )
            return float(found.error / wanted)

        if has_exact_mean(path) if self.quantile is None else has_exact_law(path):
            return result(None)
        seconds = max(self._budget - self._spent, self._budget / 20) / 4
        simulation = Simulation(network.flows, [path], self.seed, seconds)
        try:
            return result(simulation.run(shortfall))
        except Unstable:
            return Estimate(math.inf)
        finally:
            self._spent += simulation.spent

    def guess(self, network: "Network") -> float:
        """The decomposition's mean latency, or its chance of missing the target."""
        path, approximation = journey(network, self.route), decomposed(network.flows)
        if self.quantile is None:
            return float(path.visits @ approximation.wait.value[path.station])
        law = LatencyTransform(approximation, path).rough_law()
        return float(law.tail(max(self.target - path.floor, 0.0)))

    def meets(self, found: Estimate) -> bool:
        """Whether all of an error bar is within the target."""
        return bool(found.value + found.error <= self.target)

    def misses(self, found: Estimate) -> bool:
        """Whether all of an error bar is above the target."""
        return bool(found.value - found.error > self.target)

    def require_reachable(self, network: "Network", condition: str) -> None:
        """Refuse a target that even `network`, the best case, does not surely meet."""
        if not self.meets(best := self.measure(network)):
            what = "mean" if self.quantile is None else f"{self.quantile:g} quantile"
            raise OutOfReach(
                f"the target {self.target:g} is out of reach: {condition}, the {what} of the "
                f"latency is {best}; raise the target, or shorten the services"
            )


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
    least = checks.least_servers(flows)[free]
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
