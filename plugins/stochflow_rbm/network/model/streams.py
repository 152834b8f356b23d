"""Classes of jobs with a name: routes, which arrive from outside, and closed populations."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stochflow.errors import InputError
from stochflow.validation import positive, whole
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.distributions.composite import distribution
from stochflow_rbm.network.model.traffic import arrivals


@attrs.frozen
class Route:
    """Jobs that arrive from outside, and visit `stations` in order.

    In place of that list they may `enter` at one station, and follow their own `routing`, a table
    of rows by station, or else that of the stations. `service`, or `service_means` and
    `service_scv`, have one entry per visit, one per station name, or one for all. Where they or
    their entries are `None`, the station's own values hold. `priority` 1 is served first.
    """

    arrival_rate: Any = None
    stations: Sequence[int | str] | None = None
    service_means: Any = None
    service_scv: Any = None
    arrival_scv: float = 1.0
    arrival_gaps: Any = attrs.field(default=None, kw_only=True)
    service: Any = attrs.field(default=None, kw_only=True)
    enter: int | str | None = attrs.field(default=None, kw_only=True)
    routing: Mapping[str, Mapping[str, float]] | None = attrs.field(default=None, kw_only=True)
    priority: int | None = attrs.field(default=None, kw_only=True)

    def checked(self, label: str, names: Sequence[str]) -> "Route":
        """The same route, with every value checked and every table turned into its object."""
        if self.arrival_rate is None and self.arrival_gaps is None:
            raise InputError(f"{label} lacks the key arrival_rate, or arrival_gaps")
        with checks.located(label):
            rate, gaps, scv = arrivals(self.arrival_rate, self.arrival_gaps, self.arrival_scv)
            return attrs.evolve(
                self, arrival_rate=rate, arrival_gaps=gaps, arrival_scv=scv, **_way(self, names)
            )


@attrs.frozen
class Users:
    """A closed population. Each of `count` users thinks, enters, and after leaving thinks again.

    The other arguments are those of `Route`.
    """

    count: int
    think: Any
    enter: int | str | None = None
    routing: Mapping[str, Mapping[str, float]] | None = attrs.field(default=None, kw_only=True)
    stations: Sequence[int | str] | None = attrs.field(default=None, kw_only=True)
    service: Any = attrs.field(default=None, kw_only=True)
    service_means: Any = attrs.field(default=None, kw_only=True)
    service_scv: Any = attrs.field(default=None, kw_only=True)
    priority: int | None = attrs.field(default=None, kw_only=True)

    def checked(self, label: str, names: Sequence[str]) -> "Users":
        """The same users, with every value checked and every table turned into its object."""
        with checks.located(label):
            if (count := whole("count", self.count)) > checks.MAX_USERS:
                raise InputError(f"count is {count:,}, above the limit of {checks.MAX_USERS:,}")
            think = distribution("think", self.think)
            return attrs.evolve(self, count=count, think=think, **_way(self, names))


def _way(stream: Route | Users, names: Sequence[str]) -> dict[str, Any]:
    """The checked keys that routes and users share."""
    found: dict[str, Any] = {}
    if stream.priority is not None:
        found["priority"] = whole("priority", stream.priority)
    if stream.stations is not None:
        if stream.enter is not None or stream.routing is not None:
            raise InputError("give either stations, or enter and routing, but not both")
        stops = checks.sequence("stations", stream.stations)
        found["stations"] = tuple(checks.station_name(stop, names) for stop in stops)
    elif stream.enter is None:
        raise InputError(
            "give the key stations, with the visits in order, or enter, with the first station"
        )
    else:
        with checks.located("enter"):
            found["enter"] = checks.station_name(stream.enter, names)
        if stream.routing is not None:
            found["routing"] = _routing(stream.routing, names)
    if stream.service is not None and (
        stream.service_means is not None or stream.service_scv is not None
    ):
        raise InputError(
            "service gives the whole distribution, so remove service_means and service_scv"
        )
    for key, check in (
        ("service", distribution),
        ("service_means", positive),
        ("service_scv", checks.scv),
    ):
        found[key] = _by_visit(key, getattr(stream, key), check, found.get("stations"), names)
    return found


def _routing(table: Any, names: Sequence[str]) -> dict[str, dict[str, float]]:
    if not isinstance(table, Mapping) or not all(isinstance(r, Mapping) for r in table.values()):
        raise InputError(
            "routing needs a row for each station that the jobs go on from, as in "
            f"routing = {{ web = {{ db = 0.8 }} }}; got {table!r}"
        )
    with checks.located("routing"):
        rows = {checks.station_name(name, names): row for name, row in table.items()}
    return {name: checks.routing_row(f"station {name!r}", row, names) for name, row in rows.items()}


def _by_visit(
    key: str, value: Any, check: Any, stops: Sequence[str] | None, names: Sequence[str]
) -> Any:
    """One checked value, a tuple of them by visit, or a dict of them by station."""
    if checks.is_list(value):
        if stops is None:
            raise InputError(
                f"{key} is a list, but only a route with stations has numbered visits; give one "
                "value, or one by station as in { db = 5 }"
            )
        visits = [f"visit {n} (station {stop!r})" for n, stop in enumerate(stops, 1)]
        entries = zip(visits, checks.each(key, value, visits), strict=True)
        return tuple(None if v is None else check(f"{visit}: {key}", v) for visit, v in entries)
    if isinstance(value, Mapping) and not checks.lower_keys(value).keys() & {
        "type",
        "samples",
        "mean",
        "p50",
        "p99",
    }:
        with checks.located(key):
            by_name = {checks.station_name(name, names): v for name, v in value.items()}
        return {name: check(f"{key} at {name!r}", v) for name, v in by_name.items()}
    return None if value is None else check(key, value)
