"""The questions that a network file asks."""

import copy
import itertools
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from stochflow.errors import InputError
from stochflow.settings import assign, spelling
from stochflow_rbm.checks import levels, real_array
from stochflow_rbm.network.model import checks, keys
from stochflow_rbm.network.model.file import OPTIONS, network_of, top_level
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import route_span
from stochflow_rbm.network.network import Network
from stochflow_rbm.network.planning.sweeps import MAX_POINTS
from stochflow_rbm.network.planning.target import Target


class Study:
    """A file's network, or with a sweep its `networks`, and all that is asked about it, checked.

    What is `given`, unless `None`, overrides the file. A key that was `set` is not swept.
    """

    def __init__(
        self, settings: dict[str, Any], folder: Path, set_keys: Iterable[str] = (), **given: Any
    ) -> None:
        file = top_level(settings) | {
            key: value for key, value in given.items() if value is not None
        }
        fixed = tuple(f"{spelling(key)}." for key in set_keys)
        tables = [file.get(key) for key in ("stations", "routes", "users")]
        names = {name for table in tables if isinstance(table, dict) for name in table}
        self.axes = {
            key: v
            for key, v in _axes(file.get("sweep", {}), "", names)
            if not f"{spelling(key)}.".startswith(fixed)
        }
        self.networks = _swept(file, self.axes, folder) if self.axes else {}
        self.network = (
            next(iter(self.networks.values())) if self.axes else network_of(Network, file, folder)
        )
        self.unit: str = file["time_unit"]
        self.target: Target | None = None
        if "target" in file:
            self.target = keys.record(Target, _plain_target(file["target"]), "target")
            self.target.goals(self.network)
            self.target.sized(self.network)
        self.routes = self._routes(checks.listed("report", file.get("report", [])))
        if not isinstance(file.get("method", ""), str):
            raise InputError(f"method must be a name, got {file['method']!r}")
        self.tails = real_array("tails", file.get("tails", [])).ravel().tolist()
        self.quantiles = (
            levels(real_array("quantiles", file.get("quantiles", [0.5, 0.95, 0.99])))
            .ravel()
            .tolist()
        )
        self.options = {key: file[key] for key in OPTIONS if key in file}

    def _routes(self, listed: list[Any]) -> list[Any]:
        """All jobs, the named streams, the listed routes and that of the target, each once."""
        network = self.network
        for route in listed:
            if isinstance(route, int) or (
                route in network.names and route not in network.active_routes
            ):
                raise InputError(
                    "report lists routes, each in its own brackets, as in "
                    f'report = [["web", "db"]]; got the bare station {route!r}'
                )
        routes = [None, *network.active_routes, *listed]
        if self.target and self.target.route is not None:
            routes.append(self.target.route)
        return list(
            {
                journey(network.flows, route_span(network, route)).span: route for route in routes
            }.values()
        )


def _plain_target(table: Any) -> Any:
    for key in table if isinstance(table, dict) else ():
        if spelling(key)[:1] == "p" and key[1:].isdigit():
            raise InputError(
                f"target: write {key} as latency = {table[key]!r} "
                f"with quantile = {int(key[1:]) / 10 ** len(key[1:])}"
            )
        if spelling(key) in ("service_level", "within", "sla", "station"):
            raise InputError(
                f"target: there is no {key!r}; write a service level as "
                'wait = 20, at = "agents", quantile = 0.8'
            )
        if spelling(key).startswith(("abandon", "loss", "block", "drop", "reject")):
            raise InputError(
                f"target: there is no {key!r}; bound the share that leaves unserved as lost = 0.01"
            )
    return table


def _dotted(key: str, names: Collection[str]) -> str:
    """`key` as a dotted key of TOML, with the quotes that names such as "Front desk" need."""
    if key not in names and re.search("[\"']", key):
        return key
    return ".".join(
        part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part, ensure_ascii=False)
        for part in ([key] if key in names else map(str.strip, key.split(".")))
    )


def _axes(table: Any, prefix: str, names: Collection[str]) -> Iterator[tuple[str, list[Any]]]:
    """Keys in quotes and plain dotted keys mean the same."""
    if isinstance(table, dict):
        for key, value in table.items():
            yield from _axes(value, f"{prefix}.{_dotted(key, names)}".lstrip("."), names)
    elif not (isinstance(table, list) and table and prefix):
        raise InputError(
            f"sweep.{prefix} must be a list of values, as in "
            f"[sweep] stations.db.servers = [2, 3, 4]; got {table!r}"
        )
    elif spelling(prefix.partition(".")[0]) not in ("stations", "routes", "users"):
        raise InputError(
            f"sweep.{prefix} must be a whole path that starts with stations, routes or users, "
            "as in stations.db.servers"
        )
    else:
        yield prefix, table


def _swept(file: dict[str, Any], axes: dict[str, list[Any]], folder: Path) -> dict[Any, Network]:
    """The network at each point, by its label or tuple of labels."""
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"the sweep has {count:,} points; the limit is {MAX_POINTS:,}")
    networks = {}
    for point in itertools.product(
        *(_labelled(key, values).items() for key, values in axes.items())
    ):
        settings = copy.deepcopy({key: value for key, value in file.items() if key != "sweep"})
        for key, (_, value) in zip(axes, point, strict=True):
            assign(settings, key, copy.deepcopy(value))
        labels = tuple(label for label, _ in point)
        with checks.located(f"sweep at {', '.join(map(str, labels))}"):
            networks[labels if len(axes) > 1 else labels[0]] = network_of(
                Network, settings, folder, for_sizing=True
            )
    return networks


def _labelled(key: str, values: list[Any]) -> dict[Any, Any]:
    """A number or a word is its own label. A table has a `label`, or is spelt out."""
    found = {}
    for value in values:
        label = (
            value
            if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
            else str(value)
        )
        if isinstance(value, dict):
            named = [str(v) for k, v in value.items() if spelling(k) == "label"]
            value = {k: v for k, v in value.items() if spelling(k) != "label"}
            label = named[0] if named else ", ".join(f"{k}={v}" for k, v in value.items())
        found[label] = value
    if len(found) < len(values):
        raise InputError(f"sweep.{key} repeats a value or a label")
    return found
