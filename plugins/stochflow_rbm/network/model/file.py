"""Reads the stations, routes and users from the tables of a TOML file."""

from pathlib import Path
from typing import Any, TypeVar

import attrs

from stochflow.errors import InputError
from stochflow.settings import spelling
from stochflow_rbm.network.model import checks, keys
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.stations import Breakdowns, Station
from stochflow_rbm.network.model.streams import Route, Users

OPTIONS = "method", "rtol", "budget", "seed"
TOP_LEVEL = (
    "stations",
    "routes",
    "users",
    "target",
    "sweep",
    "report",
    "time_unit",
    "tails",
    "quantiles",
    *OPTIONS,
)
_FAILURES = attrs.fields_dict(Breakdowns).keys()
_STATION = [*(attrs.fields_dict(Station).keys() - {"breakdowns"}), *_FAILURES]

Built = TypeVar("Built", bound=Description)


def top_level(settings: dict[str, Any]) -> dict[str, Any]:
    """The file's own keys, checked and spelt in one way."""
    file = keys.table(settings, TOP_LEVEL, "the file")
    if not isinstance(unit := file.get("time_unit", ""), str):
        raise InputError(f'time_unit must be a label such as "ms", got {unit!r}')
    return file | {"time_unit": unit.strip()}


def network_of(
    kind: type[Built], file: dict[str, Any], folder: Path, *, for_sizing: bool = False
) -> Built:
    """The network in the `top_level` of a file, whose CSV files lie relative to `folder`."""
    if "stations" not in file:
        raise InputError("the file has no stations; give each a table, as in [stations.NAME]")
    stations, routes, users = (
        {
            name: _anchored(table, folder, file["time_unit"])
            for name, table in _named(file, key).items()
        }
        for key in ("stations", "routes", "users")
    )
    checks.names(stations)
    network = kind(
        stations={name: _station(table, f"station {name!r}") for name, table in stations.items()},
        routes={name: keys.record(Route, t, f"route {name!r}") for name, t in routes.items()},
        users={name: keys.record(Users, t, f"users {name!r}") for name, t in users.items()},
        for_sizing=for_sizing or "target" in file,
    )
    doors = {
        name
        for name, table in stations.items()
        if {"arrival_rate", "arrival_gaps"} & set(map(spelling, table))
    }
    _refuse_strays(network, doors)
    return network


def _named(file: dict[str, Any], key: str) -> dict[str, Any]:
    tables = file.get(key, {})
    if key in file and not (
        isinstance(tables, dict) and tables and any(isinstance(t, dict) for t in tables.values())
    ):
        raise InputError(f"{key} must hold one table for each, as in [{key}.NAME]")
    return tables


def _anchored(value: Any, folder: Path, unit: str) -> Any:
    """`value`, with the paths in it made independent of the working folder."""
    if isinstance(value, list):
        return [_anchored(entry, folder, unit) for entry in value]
    if not isinstance(value, dict):
        return value
    table = {key: _anchored(entry, folder, unit) for key, entry in value.items()}
    for key, entry in value.items():
        if spelling(key) in ("samples", "trace") and isinstance(entry, str):
            table[key] = folder / Path(entry.replace("\\", "/")).expanduser()
            if spelling(key) == "trace":
                if "time_unit" in map(spelling, value):
                    raise InputError(
                        f"the trace {entry}: time_unit goes at the top of the file; say what the "
                        'timestamps count in with unit, as in unit = "d"'
                    )
                table["time_unit"] = unit
    return table


def _station(table: Any, where: str) -> Station:
    given = keys.table(table, _STATION, where)
    if failures := {key: given.pop(key) for key in _FAILURES if key in given}:
        given["breakdowns"] = keys.record(Breakdowns, failures, where)
    return Station(**given)


def _refuse_strays(network: Description, mentioned: set[str]) -> None:
    """A station that nothing mentions is most often a misspelt one."""
    for station in network.stations.values():
        mentioned |= {*station.routing, *(c.station for g in station.calls for c in g.parallel)}
    for stream in *network.routes.values(), *network.users.values():
        mentioned |= {*(stream.stations or [stream.enter])}
        mentioned |= {to for row in (stream.routing or {}).values() for to in row}
    for name in (name for name in network.names if name not in mentioned):
        raise InputError(
            f"nothing leads to station {name!r}; check its spelling against "
            f"{', '.join(sorted(mentioned))}, or give it an arrival_rate"
        )
