"""A network as it is described: its stations, routes and users, all checked."""

import math
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import InputError, unknown
from stochflow_rbm.network.model import checks, keys
from stochflow_rbm.network.model.arrays import COLUMNS, with_columns
from stochflow_rbm.network.model.classes import flows_of
from stochflow_rbm.network.model.stations import Breakdowns, Station
from stochflow_rbm.network.model.streams import Route, Users
from stochflow_rbm.network.model.traffic import Renewal, Traffic, traffic_of

_ARGUMENTS = {*COLUMNS, "names", "stations", "routes", "users", "for_sizing"}


class Overloaded(InputError):
    """A station gets more work than its servers can do, and nothing bounds its queue."""


class Description:
    """The parts of a network. `Network` describes the arguments, and adds the questions."""

    def __init__(
        self,
        arrival_rates: ArrayLike | None = None,
        service_means: Any = None,
        routing: ArrayLike | None = None,
        arrival_scv: ArrayLike | None = None,
        service_scv: ArrayLike | None = None,
        servers: Any = None,
        *,
        names: Iterable[str] | None = None,
        stations: Mapping[str, Station] | None = None,
        routes: Mapping[str, Route] | None = None,
        users: Mapping[str, Users] | None = None,
        breakdowns: Mapping[Any, Breakdowns] | None = None,
        for_sizing: bool = False,
        **others: Any,
    ) -> None:
        for key in others:
            if key in attrs.fields_dict(Station):
                raise InputError(
                    f"{key} belongs to a station: pass stations={{name: Station({key}=...)}}"
                )
            keys.advise(key)
            raise unknown("argument", key, _ARGUMENTS)
        if isinstance(arrival_rates, Mapping):
            raise InputError("pass the dict of stations by keyword, as Network(stations={...})")
        given = checks.mapping("stations", stations, Station)
        self.names = checks.names(
            given or None if names is None else names,
            service_means=service_means,
            arrival_rates=arrival_rates,
        )
        is_named = bool(given) or names is not None
        self._labels = [f"station {repr(name) if is_named else name}" for name in self.names]
        bare = given.values() if len(given) == len(self.names) else [Station()] * len(self.names)
        columns = (
            arrival_rates,
            service_means,
            routing,
            arrival_scv,
            service_scv,
            servers,
            breakdowns,
        )
        filled = with_columns(
            dict(zip(self.names, bare, strict=True)),
            self._labels,
            dict(zip(COLUMNS, columns, strict=True)),
        )
        self._stations = {
            name: station.checked(label, self.names)
            for label, (name, station) in zip(self._labels, filled.items(), strict=True)
        }
        self.routes = self._streams("route", checks.mapping("routes", routes, Route))
        self.users = self._streams("users", checks.mapping("users", users, Users))
        for name in self.routes.keys() & self.users.keys():
            raise InputError(f"{name!r} names both a route and users; rename one")
        self.for_sizing = bool(for_sizing)
        self.flows = flows_of(self._stations, self._labels, self.routes, self.users)
        if not for_sizing:
            self.require_capacity()

    def __repr__(self) -> str:
        return (
            f"<Network of {len(self.names)} stations; the bottleneck is {self.bottleneck!r} "
            f"at load {self.load.max():.3g}>"
        )

    def _streams(self, what: str, streams: Mapping[str, Any]) -> dict[str, Any]:
        for name in (name for name in streams if not isinstance(name, str)):
            raise InputError(
                f"the names of the routes must be strings, as must those of users; got {name!r}"
            )
        return {name: s.checked(f"{what} {name!r}", self.names) for name, s in streams.items()}

    def require_capacity(self) -> None:
        """Refuse a load of one or more, rounding included, where nothing bounds the queue."""
        flows = self.flows
        problems = [
            f"{self._labels[k]} is overloaded: its load is {flows.load[k]:.4g} "
            f"({flows.throughput[k]:.4g} visits per unit of time × {flows.service_mean[k]:.4g} each"
            f"{' with its calls' * bool(flows.stations[k].calls)} ÷ {flows.servers[k]:.4g}), "
            "and must be below 1; "
            f"give it at least {flows.least_servers[k]:.0f} servers, less work, or a capacity or "
            "patience, or ask for the servers with a [target] (for_sizing=True in Python)"
            for k in np.flatnonzero(flows.sure_busy * (1 + 1e-12) >= flows.servers).tolist()
        ]
        if problems:
            raise Overloaded("\n".join(problems))

    def index(self, station: int | str) -> int:
        """The position of a station that is given by name or by position."""
        return self.names.index(checks.station_name(station, self.names))

    def replace(self, **changes: Any) -> Self:
        """The same network, with some of the constructor's arguments changed."""
        current: dict[str, Any] = {
            "stations": self._stations,
            "routes": self.routes,
            "users": self.users,
        }
        if changes.get("names") is not None:  # The old names are gone, but the positions hold.
            current["routing"] = self.routing
            for key in "routes", "users":
                current[key] = {name: self._by_position(s) for name, s in current[key].items()}
        emptied = {"routing": np.zeros_like(self.routing), "breakdowns": {}}
        changes |= {key: v for key, v in emptied.items() if key in changes and changes[key] is None}
        current["for_sizing"] = self.for_sizing
        return type(self)(**current | changes)

    def _by_position(self, stream: Any) -> Any:
        if stream.stations is None:
            return attrs.evolve(stream, enter=self.index(stream.enter))
        return attrs.evolve(stream, stations=[self.index(name) for name in stream.stations])

    def with_station(self, station: int | str, **changes: Any) -> Self:
        """The same network, with some keys of one station changed."""
        name = checks.station_name(station, self.names)
        changed = keys.table(changes, attrs.fields_dict(Station), f"station {name!r}")
        if "service" in changed:
            changed = {"service_mean": None, "service_scv": 1.0} | changed
        return self.replace(
            stations=self._stations | {name: attrs.evolve(self._stations[name], **changed)}
        )

    def with_traffic(self, factor: float) -> Self:
        """The same network, with `factor` times the jobs in every stream from outside."""

        def scaled(part: Any) -> Any:
            if part.arrival_gaps is not None:
                return attrs.evolve(
                    part, arrival_gaps=Renewal(part.arrival_gaps).scaled(factor).law
                )
            rate = part.arrival_rate
            return attrs.evolve(
                part,
                arrival_rate=rate.scaled(factor) if isinstance(rate, Traffic) else rate * factor,
            )

        return self.replace(
            stations={name: scaled(station) for name, station in self._stations.items()},
            routes={name: scaled(route) for name, route in self.routes.items()},
        )

    @property
    def stations(self) -> Mapping[str, Station]:
        """The stations by name."""
        return MappingProxyType(self._stations)

    @property
    def load(self) -> np.ndarray:
        """The work on offer to each station over its servers, repairs included; zero at a delay.

        It counts no loss, retry or wait. `solution.load` is what the servers really carry.
        """
        return self.flows.load.copy()

    @property
    def bottleneck(self) -> str | None:
        """The name of the station with the highest load, unless all are pure delays."""
        return self.names[self.load.argmax()] if self.load.any() else None

    @property
    def active_routes(self) -> list[str]:
        """The names of the routes that have traffic, and of the users."""
        names = [*self.routes, *self.users]
        return [name for n, name in enumerate(names, 1) if n in self.flows.stream]

    @property
    def periods(self) -> int:
        """The number of periods in the cycle, or 0 if there is none."""
        return self.flows.periods[1] if self.flows.periods else 0

    def _column(self, read: Callable[[Station], float]) -> np.ndarray:
        return self.flows.column(read).astype(float)

    @property
    def servers(self) -> np.ndarray:
        """The servers of each station; with shifts, their average."""
        return self.flows.servers.astype(float)

    @property
    def arrival_rates(self) -> np.ndarray:
        """The mean rate of each station's own arrivals from outside."""
        return self._column(
            lambda s: (
                s.arrival_rate
                if isinstance(s.arrival_rate, float) and s.arrival_gaps is None
                else _own_traffic(s).rate
            )
        )

    @property
    def arrival_scv(self) -> np.ndarray:
        """The SCV of the gaps between them."""
        return self._column(
            lambda s: s.arrival_scv if s.arrival_gaps is None else s.arrival_gaps.scv
        )

    @property
    def service_means(self) -> np.ndarray:
        """Each station's own mean service, or NaN if only routes give one."""
        return self._column(
            lambda s: (
                s.service.mean
                if s.service
                else math.nan
                if s.service_mean is None
                else s.service_mean
            )
        )

    @property
    def service_scv(self) -> np.ndarray:
        """The SCV of each station's own service."""
        return self._column(lambda s: s.service.scv if s.service else s.service_scv)

    @property
    def routing(self) -> np.ndarray:
        """The chance of going from each station to each other."""
        return np.array(
            [[s.routing.get(to, 0.0) for to in self.names] for s in self.flows.stations]
        )

    @property
    def breakdowns(self) -> dict[int, Breakdowns]:
        """The breakdowns, by the position of their station."""
        return {k: s.breakdowns for k, s in enumerate(self.flows.stations) if s.breakdowns}


def _own_traffic(station: Station) -> Traffic:
    traffic = traffic_of(station.arrival_rate, station.arrival_gaps, station.arrival_scv)
    assert traffic is not None
    return traffic
