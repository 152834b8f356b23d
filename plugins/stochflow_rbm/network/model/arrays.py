"""Stations from one array for each of their keys."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.validation import positive
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.stations import Breakdowns, Station

COLUMNS = (
    "arrival_rates",
    "service_means",
    "routing",
    "arrival_scv",
    "service_scv",
    "servers",
    "breakdowns",
)


def with_columns(
    stations: Mapping[str, Station], labels: Sequence[str], columns: Mapping[str, Any]
) -> dict[str, Station]:
    """`stations`, with the keys that `columns` sets for all of them. `None` sets nothing."""
    names, changes = list(stations), [dict[str, Any]() for _ in stations]
    for key, values in columns.items():
        if values is not None:
            for change, entry in zip(changes, _entries(key, values, names, labels), strict=True):
                change |= entry
    return {name: attrs.evolve(stations[name], **c) for name, c in zip(names, changes, strict=True)}


def _entries(
    key: str, values: Any, names: list[str], labels: Sequence[str]
) -> list[dict[str, Any]]:
    if key == "routing":
        rows = _matrix(values, labels)
        return [{key: {names[j]: float(row[j]) for j in np.flatnonzero(row)}} for row in rows]
    if key == "breakdowns":
        given = checks.mapping(key, values, Breakdowns)
        by_name = {checks.station_name(station, names): v for station, v in given.items()}
        return [{key: by_name.get(name)} for name in names]
    if key == "arrival_rates" and not checks.is_list(values) and values != 0 and len(names) > 1:
        raise InputError(
            f"arrival_rates needs one entry for each of the {len(names)} stations, with 0 where "
            f"no job arrives from outside; got {values!r}"
        )
    entries = checks.each(key, values, labels)
    if key == "arrival_rates":
        return [{"arrival_rate": rate, "arrival_gaps": None} for rate in entries]
    if key == "service_means":
        means = (
            m if m is None else positive(f"{at}: {key}", m)
            for at, m in zip(labels, entries, strict=True)
        )
        return [{"service_mean": mean, "service": None} for mean in means]
    return [{key: entry} for entry in entries]


def _matrix(matrix: Any, labels: Sequence[str]) -> np.ndarray:
    size = len(labels)
    try:
        array = np.array(matrix.tolist() if hasattr(matrix, "tolist") else matrix, float, ndmin=2)
    except (TypeError, ValueError):
        raise InputError(f"routing must be {size} rows of {size} numbers, got {matrix!r}") from None
    if array.shape != (size, size):
        raise InputError(
            f"routing has shape {array.shape}, but {size} stations need {size} rows of {size}"
        )
    for i, j in np.argwhere(~(array >= 0)):
        raise InputError(
            f"the routing from {labels[i]} to {labels[j]} must be a probability, got {array[i, j]}"
        )
    return array
