"""Turns stations, routes and users into classes of jobs, and refuses what cannot work."""

import graphlib
import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from stochflow.errors import InputError
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.derived import with_mean
from stochflow_rbm.network.model.distributions.families import with_moments
from stochflow_rbm.network.model.flows import Branch, Flows, Population, Source, leaving, reachable
from stochflow_rbm.network.model.stations import Station
from stochflow_rbm.network.model.streams import Route, Users
from stochflow_rbm.network.model.traffic import Cycle, Trace, traffic_of

Stream = Route | Users | None
"""`None` stands for the jobs that arrive by the stations' own keys."""


@attrs.frozen
class _Class:
    station: int
    stream: int
    priority: float
    service: Distribution
    called: bool = False


class _Builder:
    """Collects the classes, one stream at a time."""

    def __init__(self, stations: Mapping[str, Station], labels: Sequence[str]) -> None:
        self.names, self.stations, self.labels = tuple(stations), tuple(stations.values()), labels
        self.position = {name: k for k, name in enumerate(self.names)}
        self.shared_routing = self._matrix({name: s.routing for name, s in stations.items()})
        self.follows_shared = np.zeros(len(stations), bool)
        self.classes: list[_Class] = []
        self.blocks: list[sparse.sparray] = []
        self.sources: list[Source] = []
        self.populations: list[Population] = []

    def _matrix(self, rows: Mapping[str, Mapping[str, float]]) -> sparse.csr_array:
        matrix = np.zeros((len(self.names),) * 2)
        for name, row in rows.items():
            matrix[self.position[name], [self.position[to] for to in row]] = list(row.values())
        return sparse.csr_array(matrix)

    def add_own_arrivals(self) -> None:
        streams = [traffic_of(s.arrival_rate, s.arrival_gaps, s.arrival_scv) for s in self.stations]
        doors = np.array([traffic is not None for traffic in streams])
        kinds = self._add_routed(0, None, doors, "") if doors.any() else {}
        self.sources += [Source(kinds[k], t) for k, t in enumerate(streams) if t is not None]

    def add_stream(self, number: int, label: str, stream: Route | Users) -> None:
        if isinstance(stream, Users):
            self.populations.append(
                Population(self._add_way(number, label, stream), stream.count, stream.think)
            )
        elif traffic := traffic_of(stream.arrival_rate, stream.arrival_gaps, stream.arrival_scv):
            self.sources.append(Source(self._add_way(number, label, stream), traffic))

    def _add_way(self, number: int, label: str, stream: Route | Users) -> int:
        """Returns the class of the stream's first visit."""
        if stream.stations is None:
            door = self.position[str(stream.enter)]
            return self._add_routed(
                number, stream, np.arange(len(self.names)) == door, f"{label}: "
            )[door]
        stops = [self.position[str(name)] for name in stream.stations]
        self.blocks.append(sparse.eye_array(len(stops), k=1))
        return min(self._add(k, number, stream, visit=n) for n, k in enumerate(stops))

    def _add_routed(
        self, number: int, stream: Stream, doors: np.ndarray, where: str
    ) -> dict[int, int]:
        """Returns the class at each station that the stream reaches."""
        own = None if stream is None else stream.routing
        routing = self.shared_routing if own is None else self._matrix(own)
        used = reachable(routing, doors)
        trapped = used & ~reachable(routing.T, leaving(routing) > 0)
        if names := ", ".join(itertools.compress(self.labels, trapped)):
            raise InputError(
                f"{where}jobs can never leave from {names}; "
                "let a routing row sum to less than 1. In a closed population, [users.NAME], a "
                "user who leaves thinks and enters again, so leave out the way back"
            )
        if own is None:
            self.follows_shared |= used
        for name in (
            name for name, row in (own or {}).items() if row and not used[self.position[name]]
        ):
            raise InputError(
                f"{where}routing has a row for station {name!r}, which these jobs never reach"
            )
        self.blocks.append(routing[used][:, used])
        return {k: self._add(k, number, stream) for k in np.flatnonzero(used).tolist()}

    def _add(
        self, k: int, number: int, stream: Stream, visit: int | None = None, called: bool = False
    ) -> int:
        if len(self.classes) == checks.MAX_CLASSES:
            raise InputError(
                f"there are too many kinds of visit; the limit is {checks.MAX_CLASSES:,}"
            )
        priority = math.inf if stream is None or stream.priority is None else stream.priority
        self.classes.append(
            _Class(k, number, priority, self._service(k, stream, visit, called), called)
        )
        return len(self.classes) - 1

    def _service(self, k: int, stream: Stream, visit: int | None, called: bool) -> Distribution:
        """The stream's own time for this visit, completed by the station's."""

        def own(key: str) -> Any:
            value = getattr(stream, key, None)
            if isinstance(value, Mapping):
                return value.get(self.names[k])
            if called:
                return None
            return value[visit] if isinstance(value, tuple) and visit is not None else value

        station, mean, scv = self.stations[k], own("service_means"), own("service_scv")
        if (service := own("service")) is not None:
            if not service.mean and not station.calls:
                raise InputError(f"a route's service at {self.labels[k]} must be positive")
            return service
        if station.service is not None and scv is None and station.service.mean:
            return station.service if mean is None else with_mean(station.service, mean)
        if mean is None:
            mean = station.service_mean if station.service is None else station.service.mean
        if mean is None:
            zero = ", which may be 0" if station.calls else ""
            raise InputError(
                f"{self.labels[k]} is visited but has no service_mean or service; give it one{zero}"
            )
        return with_moments(mean, station.service_scv if scv is None else scv)

    def add_calls(self, streams: Sequence[Stream]) -> tuple[tuple[tuple[Branch, ...], ...], ...]:
        """Add the called classes, callers first. Returns the calls of every class."""
        groups = [
            [[(self.position[c.station], c) for c in g.parallel] for g in s.calls]
            for s in self.stations
        ]
        callees = [{k for group in stages for k, _ in group} for stages in groups]
        try:
            order = list(graphlib.TopologicalSorter(dict(enumerate(callees))).static_order())[::-1]
        except graphlib.CycleError as error:
            circle = " calls ".join(repr(self.names[k]) for k in error.args[1][::-1])
            raise InputError(
                f"calls: {circle}, so a job would wait for itself, in a deadlock; a call returns "
                "to its caller by itself, so remove the call back"
            ) from None
        wanted: list[set[int]] = [set() for _ in self.stations]
        for kind in self.classes:
            for k in callees[kind.station]:
                wanted[k].add(kind.stream)
        kinds: dict[tuple[int, int], int] = {}
        for k in order:
            kinds |= {(k, n): self._add(k, n, streams[n], called=True) for n in sorted(wanted[k])}
            for callee in callees[k]:
                wanted[callee] |= wanted[k]
        self.blocks += [sparse.csr_array((len(kinds),) * 2)] * bool(kinds)
        return tuple(
            tuple(
                tuple(Branch(kinds[k, kind.stream], c.timeout, c.retries) for k, c in group)
                for group in groups[kind.station]
            )
            for kind in self.classes
        )

    def refuse_unused_routing(self) -> None:
        for kind in self.classes:
            if not self.follows_shared[kind.station] and any(
                self.stations[kind.station].routing.values()
            ):
                reason = (
                    "a call returns to its caller"
                    if kind.called
                    else "a fixed route keeps to its own list of stations, or to its own routing"
                )
                remedy = (
                    "list what it needs in its calls"
                    if kind.called
                    else "give the jobs an arrival_rate at their first station"
                )
                raise InputError(
                    f"no job follows the routing of {self.labels[kind.station]}, since {reason}; "
                    f"remove the routing, or {remedy}"
                )


def flows_of(
    stations: Mapping[str, Station],
    labels: Sequence[str],
    routes: Mapping[str, Route],
    users: Mapping[str, Users],
) -> Flows:
    """The classes of a network whose parts have been checked."""
    builder = _Builder(stations, labels)
    builder.add_own_arrivals()
    streams: dict[str, Route | Users] = {f"route {name!r}": route for name, route in routes.items()}
    streams |= {f"users {name!r}": group for name, group in users.items()}
    for number, (label, stream) in enumerate(streams.items(), 1):
        builder.add_stream(number, label, stream)
    if not builder.classes:
        raise InputError(
            "there are no outside arrivals and no users; make an arrival_rate positive "
            "(arrival_rates in Python), or add a closed population as [users.NAME]"
        )
    calls = builder.add_calls([None, *streams.values()])
    builder.refuse_unused_routing()
    classes = builder.classes
    if len({kind.priority for kind in classes}) > 1 and not any(
        s.discipline for s in builder.stations
    ):
        raise InputError(
            'no station heeds the priority of the routes or users; set discipline = "priority" or '
            '"preemptive" on those that do'
        )
    cycles = [
        x
        for x in (*(t for _, t in builder.sources), *(s.servers for s in builder.stations))
        if isinstance(x, Cycle)
    ]
    return Flows(
        builder.names,
        builder.stations,
        np.array([kind.station for kind in classes]),
        np.array([kind.stream for kind in classes]),
        np.array([kind.called for kind in classes]),
        np.array([kind.priority for kind in classes], float),
        tuple(kind.service for kind in classes),
        calls,
        sparse.csr_array(sparse.block_diag(builder.blocks)),
        _on_one_clock(builder.sources),
        tuple(builder.populations),
        _common_periods(cycles) if cycles else None,
    )


def _on_one_clock(sources: Sequence[Source]) -> tuple[Source, ...]:
    """Traces that overlap in time come from one log, so they keep their timing to each other."""
    windows = [traffic.window for _, traffic in sources if isinstance(traffic, Trace)]
    starts, ends = np.array(windows).reshape(-1, 2).T
    if len(windows) < 2 or starts.max() >= ends.min():
        return tuple(sources)
    window = float(starts.min()), float(ends.max())
    return tuple(
        Source(c, attrs.evolve(t, window=window) if isinstance(t, Trace) else t) for c, t in sources
    )


def _common_periods(cycles: Sequence[Cycle]) -> tuple[float, int]:
    """The longest period that divides those of all cycles, and how many make all repeat."""
    base = cycles[0].every
    ratios = [
        Fraction(cycle.every / base).limit_denominator(checks.MAX_PERIODS) for cycle in cycles
    ]
    parts = math.lcm(*(ratio.denominator for ratio in ratios))
    count = math.lcm(*(int(r * parts) * len(c.values) for r, c in zip(ratios, cycles, strict=True)))
    exact = np.allclose(
        [float(r) * base for r in ratios], [c.every for c in cycles], rtol=1e-9, atol=0
    )
    if not exact or count > checks.MAX_PERIODS:
        raise InputError(
            f"the cycles do not repeat together within {checks.MAX_PERIODS:,} periods; give them "
            "the same `every`, and the same number of values"
        )
    return base / parts, count
