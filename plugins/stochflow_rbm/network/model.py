"""An open network of first-come first-served stations."""

import inspect
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from stochflow.errors import InputError, unknown
from stochflow.transforms import Estimate
from stochflow_rbm.network import checks, staffing, throughput
from stochflow_rbm.network.brownian import heavy_traffic
from stochflow_rbm.network.flows import Flows, leaving, reachable
from stochflow_rbm.network.search import Search
from stochflow_rbm.network.solution import NetworkSolution

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM
    from stochflow_rbm.solvers.base import Solver

Station = int | str


@attrs.frozen
class Route:
    """Jobs that arrive at `arrival_rate` and visit `stations` in order.

    `service_means` and `service_scv` have one entry per visit, or one for all. Where they or
    their entries are `None`, the station's own values hold.
    """

    arrival_rate: float
    stations: Sequence[Station]
    service_means: Any = None
    service_scv: Any = None
    arrival_scv: float = 1.0


@attrs.frozen
class Breakdowns:
    """A server fails after a mean working time `time_to_failure`, and resumes once repaired."""

    time_to_failure: float
    time_to_repair: float
    repair_scv: float = 1.0

    def effective(self, mean: np.ndarray, scv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SCV of a service with its repairs, for failures at a constant rate."""
        up = self.time_to_failure / (self.time_to_failure + self.time_to_repair)
        return mean / up, scv + (1 + self.repair_scv) * up * (1 - up) * self.time_to_repair / mean


class Network:
    """Stations with unlimited waiting room that serve in order of arrival.

    Jobs reach station k from outside at `arrival_rates[k]`, are served for `service_means[k]`
    on average, go on to station j with probability `routing[k][j]` and leave otherwise. An SCV
    is a variance over the squared mean. A station with `math.inf` servers is a pure delay.
    `routes` adds named streams of jobs with a fixed order of visits.
    """

    def __init__(
        self,
        arrival_rates: ArrayLike,
        service_means: Any,
        routing: ArrayLike | None = None,
        arrival_scv: ArrayLike = 1,
        service_scv: ArrayLike = 1,
        servers: ArrayLike = 1,
        *,
        names: Iterable[str] | None = None,
        routes: Mapping[str, Route] | None = None,
        breakdowns: Mapping[Any, Breakdowns] | None = None,
        **unsupported: Any,
    ) -> None:
        for key in unsupported:
            checks.refuse_unsupported(key)
            raise unknown("argument", key, _ARGUMENTS)
        self.names = checks.names(names, service_means=service_means, arrival_rates=arrival_rates)
        labels = self._labels = [
            f"station {k if names is None else repr(name)}" for k, name in enumerate(self.names)
        ]
        self.arrival_rates = checks.arrival_rates(arrival_rates, labels)
        self.service_means = checks.each("service_means", service_means, labels, checks.time)
        self.routing = checks.routing(routing, labels)
        self.arrival_scv = checks.each("arrival_scv", arrival_scv, labels, checks.scv)
        self.service_scv = checks.each("service_scv", service_scv, labels, checks.scv)
        self.servers = checks.each("servers", servers, labels, checks.servers)
        self.routes = {
            name: self._route(name, route)
            for name, route in checks.mapping("routes", routes, Route).items()
        }
        self.breakdowns = {
            self.index(station): self._breakdowns(labels[self.index(station)], failures)
            for station, failures in checks.mapping("breakdowns", breakdowns, Breakdowns).items()
        }
        self.flows = self._flows()
        checks.below_capacity(self.flows, labels)

    def __repr__(self) -> str:
        return (
            f"<Network of {len(self.names)} stations; the bottleneck is {self.bottleneck!r} "
            f"at load {self.load.max():.3g}>"
        )

    @property
    def load(self) -> np.ndarray:
        """The busy fraction of each station's servers, repairs included; zero at a delay."""
        return self.flows.load.copy()

    @property
    def bottleneck(self) -> str | None:
        """The name of the station with the highest load, unless all are pure delays."""
        return self.names[self.load.argmax()] if self.load.any() else None

    @property
    def active_routes(self) -> list[str]:
        """The names of the fixed routes that have traffic."""
        return [name for name, route in self.routes.items() if route.arrival_rate]

    @cached_property
    def rbm(self) -> "RBM":
        """The heavy-traffic model of the numbers of jobs, without delays and unused stations."""
        from stochflow_rbm.model import RBM

        return RBM(*heavy_traffic(self.flows))

    def solve(
        self,
        method: "str | Solver" = "auto",
        *,
        rtol: float = 0.02,
        budget: float = 10,
        seed: int = 0,
        routes: Iterable[Any] = (),
    ) -> NetworkSolution:
        """The steady state: exact where a formula holds, and otherwise simulated.

        The simulation pauses once the error bars are within `rtol` for the mean time at each
        station, and for the mean and p99 of the latency: of all jobs, of the fixed routes, and of
        `routes`. A question about a farther tail resumes it, for at most `budget` CPU seconds.
        An answer that still misses `rtol` comes with an `AccuracyWarning`.

        `method` is "auto", "simulation" (even where a formula holds), "approximation" (never
        simulate), or the solver for the Brownian model behind the approximation.
        """
        return NetworkSolution(self, method, rtol=rtol, budget=budget, seed=seed, routes=routes)

    def fewest_servers(
        self,
        latency: float,
        quantile: float | None = 0.99,
        route: Any = None,
        *,
        stations: Iterable[Station] | None = None,
        rtol: float = 0.02,
        budget: float = 20,
        seed: int = 0,
    ) -> staffing.Staffing:
        """The fewest servers in all that keep a `quantile` of the latency within `latency`.

        `quantile=None` bounds the mean. Only `stations` are sized; the default is every queue.
        The plan meets the target with its whole error bar.
        """
        search = Search(latency, quantile, route, rtol, budget, seed)
        return staffing.fewest_servers(self, search, stations)

    def highest_arrival_rate(
        self,
        latency: float,
        quantile: float | None = 0.99,
        route: Any = None,
        *,
        rtol: float = 0.02,
        budget: float = 20,
        seed: int = 0,
    ) -> Estimate:
        """The total rate from outside at which a `quantile` of the latency reaches `latency`.

        All streams grow in proportion. `value - error` is a rate that meets the target.
        """
        search = Search(latency, quantile, route, rtol, budget, seed)
        return throughput.highest_arrival_rate(self, search)

    def index(self, station: Station) -> int:
        """The position of a station that is given by name or by position."""
        if isinstance(station, str):
            return self.names.index(checks.match("station", station, self.names))
        is_number = isinstance(station, numbers.Real) and not isinstance(station, bool)
        if not is_number or station not in range(len(self.names)):
            raise InputError(
                f"there is no station {station!r}; give a name, or 0 to {len(self.names) - 1}"
            )
        return int(station)

    def replace(self, **changes: Any) -> "Network":
        """The same network, with some of the constructor's arguments changed."""
        current = {name: getattr(self, name) for name in _ARGUMENTS}
        current["service_means"] = [None if math.isnan(m) else m for m in self.service_means]
        return Network(**current | changes)

    def _route(self, name: str, route: Route) -> Route:
        if not isinstance(name, str):
            raise InputError(f"the names of the routes must be strings; got {name!r}")
        label = f"route {name!r}"
        try:
            stations = [self.index(s) for s in checks.sequence("stations", route.stations)]
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        visits = [f"{label}, visit {n} ({self._labels[k]})" for n, k in enumerate(stations, 1)]
        means = checks.each(f"{label}: service_means", route.service_means, visits, checks.time)
        scvs = checks.each(f"{label}: service_scv", route.service_scv, visits, checks.optional_scv)
        return Route(
            checks.rate(f"{label}: arrival_rate", route.arrival_rate),
            tuple(stations),
            tuple(None if math.isnan(value) else value for value in means.tolist()),
            tuple(None if math.isnan(value) else value for value in scvs.tolist()),
            checks.scv(f"{label}: arrival_scv", route.arrival_scv),
        )

    @staticmethod
    def _breakdowns(label: str, failures: Breakdowns) -> Breakdowns:
        return Breakdowns(
            checks.positive(f"{label}: time_to_failure", failures.time_to_failure),
            checks.rate(f"{label}: time_to_repair", failures.time_to_repair),
            checks.scv(f"{label}: repair_scv", failures.repair_scv),
        )

    def _flows(self) -> Flows:
        routing = sparse.csr_array(self.routing)
        used = reachable(routing, self.arrival_rates > 0)
        checks.is_open(used & ~reachable(routing.T, leaving(routing) > 0), self._labels)
        rows: list[tuple[Any, ...]] = [
            (k, 0, self.arrival_rates[k], self.arrival_scv[k], None, None)
            for k in np.flatnonzero(used)
        ]
        blocks = [routing[used][:, used]]
        for stream, route in enumerate(self.routes.values(), 1):
            if route.arrival_rate:
                visits = zip(route.stations, route.service_means, route.service_scv, strict=True)
                rows += [
                    (k, stream, route.arrival_rate * (n == 0), route.arrival_scv, mean, scv)
                    for n, (k, mean, scv) in enumerate(visits)
                ]
                blocks.append(sparse.eye_array(len(route.stations), k=1))
        checks.has_traffic(len(rows))
        station, streams, rate, arrival_scv, mean, scv = np.array(rows, dtype=float).T.copy()
        station, streams = station.astype(int), streams.astype(int)
        mean = np.where(np.isnan(mean), self.service_means[station], mean)
        scv = np.where(np.isnan(scv), self.service_scv[station], scv)
        for k in station[np.isnan(mean)]:
            raise InputError(f"{self._labels[k]} is visited but has no service_mean; give it one")
        for k in station[~used[station] & (self.routing.sum(1) > 0)[station]]:
            raise InputError(
                f"no job follows the routing of {self._labels[k]}, since a fixed route keeps to "
                "its own list of stations; remove the routing, or give the jobs an arrival_rate "
                "at their first station"
            )
        for k, failures in self.breakdowns.items():
            here = station == k
            mean[here], scv[here] = failures.effective(mean[here], scv[here])
        moves = sparse.csr_array(sparse.block_diag(blocks))
        return Flows(self.servers, station, streams, rate, arrival_scv, mean, scv, moves)


_ARGUMENTS = inspect.signature(Network).parameters.keys() - {"unsupported"}
