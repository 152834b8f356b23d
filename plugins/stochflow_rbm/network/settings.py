"""Reads a network, and the questions about it, from the tables of a TOML file."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from stochflow.cli.settings import known_keys, spelling
from stochflow.errors import InputError
from stochflow.validation import positive
from stochflow_rbm.checks import levels, real_array
from stochflow_rbm.network import checks
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.model import Breakdowns, Network, Route
from stochflow_rbm.network.staffing import sized_stations

_OPTIONS = "method", "rtol", "budget", "seed"
_FILE = "stations", "routes", "target", "report", "time_unit", "tails", "quantiles", *_OPTIONS
_STATION = "arrival_rate", "arrival_scv", "servers", "service_mean", "service_scv", "routing"


@attrs.frozen
class Target:
    """A bound on a quantile of a route's latency, or on its mean; and the `stations` to size."""

    latency: float
    quantile: float | None = 0.99
    route: Any = None
    stations: Any = None


class Study(NamedTuple):
    """A network, the routes and the points of their laws to report, and the options of `solve`."""

    network: Network
    routes: list[Any]
    tails: list[float]
    quantiles: list[float]
    target: Target | None
    unit: str
    options: dict[str, Any]


def study(settings: dict[str, Any], **given: Any) -> Study:
    """All that a file asks for, checked. What is `given`, unless `None`, overrides the file."""
    file = _table(settings, _FILE, "the file")
    file |= {key: value for key, value in given.items() if value is not None}
    network = _network(_named(file, "stations"), _named(file, "routes"))
    routes = [None, *network.active_routes, *checks.listed("report", file.get("report", []))]
    for route in routes:
        if isinstance(route, int) or (route in network.names and route not in network.routes):
            raise InputError(
                f'report lists routes, each in its own brackets, as in report = [["web", "db"]]; '
                f"got the bare station {route!r}"
            )
    target = _target(file["target"], network) if "target" in file else None
    if target:
        routes.append(target.route)
    distinct = {journey(network, route).key: route for route in routes}
    unit = file.get("time_unit", "")
    if not isinstance(unit, str):
        raise InputError(f'time_unit must be a label such as "ms", got {unit!r}')
    if not isinstance(file.get("method", ""), str):
        raise InputError(f"method must be a name, got {file['method']!r}")
    tails = real_array("tails", file.get("tails", [])).ravel().tolist()
    points = real_array("quantiles", file.get("quantiles", [0.5, 0.95, 0.99]))
    quantiles = levels(points).ravel().tolist()
    options = {key: file[key] for key in _OPTIONS if key in file}
    return Study(network, list(distinct.values()), tails, quantiles, target, unit.strip(), options)


def _table(table: Any, keys: Any, where: str) -> dict[str, Any]:
    for key in table if isinstance(table, dict) else ():
        checks.refuse_unsupported(spelling(key), f"{where}: ")
    return known_keys(table, keys, where)


def _named(file: dict[str, Any], key: str) -> dict[str, Any]:
    if key in file and not (isinstance(file[key], dict) and file[key]):
        raise InputError(f"{key} must hold one table for each, as in [{key}.NAME]")
    return file.get(key, {})


def _record(kind: Any, table: Any, where: str) -> Any:
    fields = attrs.fields_dict(kind)
    table = _table(table, fields, where)
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in table:
            raise InputError(f"{where} lacks the key {name}")
    return kind(**table)


def _network(tables: dict[str, Any], route_tables: dict[str, Any]) -> Network:
    names, failures = checks.names(tables), attrs.fields_dict(Breakdowns)
    position = {name: k for k, name in enumerate(names)}
    routing, rows, breakdowns, mentioned = np.zeros((len(names),) * 2), [], {}, set()
    for name, table in tables.items():
        where = f"station {name!r}"
        table = _table(table, [*_STATION, *failures], where)
        onward = _onward(table.get("routing", {}), position, where)
        routing[position[name], [position[to] for to in onward]] = list(onward.values())
        mentioned |= {*onward, *([name] if "arrival_rate" in table else [])}
        if given := {key: table[key] for key in failures if key in table}:
            breakdowns[name] = _record(Breakdowns, given, where)
        mean, servers = table.get("service_mean"), table.get("servers", 1)
        rows.append(
            (
                checks.rate(f"{where}: arrival_rate", table.get("arrival_rate", 0)),
                None if mean is None else positive(f"{where}: service_mean", mean),
                table.get("arrival_scv", 1),
                table.get("service_scv", 1),
                math.inf if str(servers).lower() in ("inf", "infinity", "infinite") else servers,
            )
        )
    rates, means, *others = zip(*rows, strict=True)
    routes = {name: _record(Route, t, f"route {name!r}") for name, t in route_tables.items()}
    network = Network(
        rates, means, routing, *others, names=names, routes=routes, breakdowns=breakdowns
    )
    mentioned |= {names[int(k)] for route in network.routes.values() for k in route.stations}
    for name in (name for name in names if name not in mentioned):
        raise InputError(
            f"nothing leads to station {name!r}; check its spelling against "
            f"{', '.join(sorted(mentioned))}, or give it an arrival_rate"
        )
    return network


def _onward(table: Any, names: dict[str, int], where: str) -> dict[str, float]:
    if not isinstance(table, dict):
        raise InputError(
            f"{where}: routing must be a table of probabilities such as {{ db = 0.8 }}, "
            f"got {table!r}"
        )
    onward: dict[str, float] = {}
    for key, chance in table.items():
        try:
            name = checks.match("station", key, names)
        except InputError as error:
            raise InputError(
                f"{where} routes to the {error}. Jobs that are not routed leave the network"
            ) from None
        if name in onward:
            raise InputError(f"{where} routes to {name!r} twice; keep one entry")
        onward[name] = checks.rate(f"{where}: the routing to {name!r}", chance)
    return onward


def _target(table: Any, network: Network) -> Target:
    target = _record(Target, table, "target")
    is_mean = isinstance(target.quantile, str) and spelling(target.quantile) == "mean"
    return Target(
        positive("target.latency", target.latency),
        None if is_mean else checks.probability("target.quantile", target.quantile),
        target.route,
        None if target.stations is None else sized_stations(network, target.stations).tolist(),
    )
