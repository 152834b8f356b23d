"""Whose time a question is about."""

from typing import Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.validation import whole
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.flows import Flows


@attrs.frozen
class Span:
    """The whole stay of the jobs that enter in the classes `origins`, or else any run of
    consecutive visits to `stations`, by one `stream` or by all.

    With `is_wait` it is only the wait of one visit. With a `period`, only the jobs count that
    arrive in that period of the cycle. A span holds for every network with the same classes.
    """

    origins: tuple[int, ...] = ()
    stations: tuple[int, ...] = ()
    stream: int | None = None
    is_wait: bool = False
    period: int | None = None
    label: str = attrs.field(default="", eq=False)

    @property
    def all_periods(self) -> "Span":
        """The same span for the jobs of the whole cycle."""
        return attrs.evolve(self, period=None)

    def first_classes(self, flows: Flows) -> np.ndarray:
        """A mask of the classes in which the span can begin."""
        if self.origins:
            return np.isin(np.arange(len(flows.station)), self.origins)
        return (flows.station == self.stations[0]) & (
            (flows.stream == self.stream) | (self.stream is None)
        )

    def busy_periods(self, flows: Flows) -> list[int]:
        """The periods of the cycle in which jobs arrive that have this span."""
        return np.flatnonzero(flows.period_rates[:, self.first_classes(flows)].sum(1) > 0).tolist()


def stay(flows: Flows, label: str = "all jobs", among: Any = True) -> Span:
    """The whole stay of the jobs that enter in a class of the mask `among`."""
    origins = np.flatnonzero((flows.arrival_rate > 0) & among)
    if not len(origins):
        raise InputError(f"no job arrives from outside for the route {label!r}")
    return Span(tuple(origins.tolist()), label=label)


def route_span(network: Description, route: Any = None, period: Any = None) -> Span:
    """The span that `route` stands for; see `NetworkSolution.latency`."""
    return _in_period(network, _route_span(network, route), period)


def _route_span(network: Description, route: Any) -> Span:
    flows, streams = network.flows, [*network.routes, *network.users]
    if route is None:
        return stay(flows)
    if isinstance(route, str):
        route = checks.match("route or station", route, {*streams, *network.names})
        if route in streams:
            return stay(flows, route, flows.stream == 1 + streams.index(route))
    stops = checks.sequence("route", [route] if np.isscalar(route) else route)
    if len(stops) == 2 and stops[1] in (..., "..."):
        door = network.index(stops[0])
        return stay(flows, f"{network.names[door]} > ...", flows.station == door)
    stations = tuple(network.index(stop) for stop in stops)
    return Span(stations=stations, label=" > ".join(network.names[k] for k in stations))


def wait_span(network: Description, station: Any, route: Any = None, period: Any = None) -> Span:
    """The wait at a station, of all its visits or of those of a named route or users."""
    k, streams, stream = network.index(station), [*network.routes, *network.users], None
    label = f"wait at {network.names[k]}"
    if route is not None:
        name = checks.match("route or users", str(route), streams)
        stream, label = 1 + streams.index(name), f"{label}, {name}"
    span = Span(stations=(k,), stream=stream, is_wait=True, label=label)
    if not span.first_classes(network.flows).any():
        whose = "" if route is None else f" of {route!r}"
        raise InputError(f"no job{whose} visits station {network.names[k]!r}")
    return _in_period(network, span, period)


def _in_period(network: Description, span: Span, period: Any) -> Span:
    if period is None:
        return span
    if not network.periods:
        raise InputError(
            "period needs a cycle, as in arrival_rate = { every = 60, values = [...] }"
        )
    if (period := whole("period", period, least=0)) >= network.periods:
        raise InputError(f"period counts from 0 to {network.periods - 1}, got {period}")
    return attrs.evolve(span, period=period, label=f"{span.label}, period {period}")
