"""Checks of the single values in a network, and the limits on its size."""

import contextlib
import math
import numbers
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stochflow.errors import InputError, unknown
from stochflow.settings import spelling
from stochflow.validation import finite, positive, whole

MAX_STATIONS = 1_000
MAX_CLASSES = 20_000
MAX_SERVERS = 1_000_000
MAX_SCV = 10_000
MAX_USERS = 1_000_000
MAX_PERIODS = 1_000
MAX_RETRIES = 100

ROUNDING = 1e-9
ROUNDED_UP, ROUNDED_DOWN = 4.9e-4, 4.9e-6
"""What each entry may add to a row of sum one, or take from it: three decimals, and five."""


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Put the place of a mistake before its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def lower_keys(table: Mapping[Any, Any]) -> dict[str, Any]:
    """A table with its keys in lower case, and `_` for `-` or a space."""
    clean = {spelling(str(key)): value for key, value in table.items()}
    if len(clean) < len(table):
        raise InputError(f"a key is given twice among {', '.join(map(str, table))}; keep one")
    return clean


def is_spread(key: str) -> bool:
    """Whether a key names a measure of spread other than the SCV."""
    return bool(re.search(r"(^|_)(cv|sd|std|stdev|stddev|sigma|var|variance)$", key))


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of a few words, in any letter case."""
    if not isinstance(value, str) or spelling(value) not in choices:
        raise unknown(name, value, choices)
    return spelling(value)


def amounts(name: str, values: Any) -> np.ndarray:
    """At least one number, all finite and zero or positive. A mistake is given with its row."""
    if getattr(values, "ndim", 0) == 1 and len(values) and np.asarray(values).dtype.kind in "fiu":
        array = np.array(values, float)
        if (np.isfinite(array) & (array >= 0)).all():
            return array
    return np.array([rate(f"{name}, row {n},", v) for n, v in enumerate(sequence(name, values), 1)])


def rate(name: str, value: Any) -> float:
    """A number that is zero or positive."""
    return positive(name, value, or_zero=True)


def scv(name: str, value: Any) -> float:
    """A squared coefficient of variation."""
    if rate(name, value) > MAX_SCV:
        raise InputError(f"{name} is {value!r}, above the limit of {MAX_SCV:,}")
    return float(value)


def servers(name: str, value: Any) -> float:
    """A whole number of servers or places, or infinity."""
    if isinstance(value, numbers.Real | str) and str(value).lower() in (
        "inf",
        "infinity",
        "infinite",
    ):
        return math.inf
    if whole(name, value) > MAX_SERVERS:
        raise InputError(
            f"{name} is {value!r}, above the limit of {MAX_SERVERS:,}; use inf for no bound"
        )
    return float(value)


def probability(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if isinstance(value, str) or not 0 < finite(name, value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, as 0.99 does for p99; got {value!r}")
    return float(value)


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def is_list(values: Any) -> bool:
    """Whether `values` is a list, a tuple or an array."""
    return isinstance(_plain(values), Sequence) and not isinstance(values, str)


def sequence(name: str, values: Any) -> Sequence[Any]:
    """A list, tuple or array with at least one entry."""
    if not is_list(values := _plain(values)) or not values:
        raise InputError(f"{name} must be a list with at least one entry, got {values!r}")
    return values


def listed(name: str, values: Any) -> list[Any]:
    """The entries of any iterable but a text, which would give its letters."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, got {values!r}")
    return list(values)


def mapping(name: str, values: Any, kind: type) -> Mapping[Any, Any]:
    """A dict whose values are all of one `kind`; empty for `None`."""
    values = {} if values is None else values
    if not isinstance(values, Mapping) or not all(isinstance(v, kind) for v in values.values()):
        raise InputError(f"{name} must be a dict of {kind.__name__} by name, got {values!r}")
    return values


def each(name: str, values: Any, labels: Sequence[str]) -> list[Any]:
    """One value per label, from as many values or from one for all."""
    if not is_list(values := _plain(values)):
        return [values] * len(labels)
    if len(values) != len(labels):
        raise InputError(
            f"{name} has {len(values)} entries, but needs {len(labels)}: one for each from "
            f"{labels[0]} to {labels[-1]}"
        )
    return list(values)


def names(given: Iterable[str] | None, **columns: Any) -> tuple[str, ...]:
    """The names of the stations. They default to the positions in the first list of `columns`."""
    if given is None:
        sizes = (len(sequence(key, v)) for key, v in columns.items() if is_list(v))
        given = map(str, range(next(sizes, 1)))
    chosen = tuple(sequence("names", listed("names", given)))
    if len(chosen) > MAX_STATIONS:
        raise InputError(f"there are {len(chosen):,} stations; the limit is {MAX_STATIONS:,}")
    for name, count in Counter(chosen).items():
        if not isinstance(name, str) or count > 1:
            raise InputError(f"the names of the stations must be distinct strings; got {name!r}")
    return chosen


def match(what: str, name: str, choices: Collection[str]) -> str:
    """`name` itself, or the one choice that differs from it only in case or outer spaces."""
    if name in choices:
        return name
    near = [choice for choice in choices if choice.strip().casefold() == name.strip().casefold()]
    if len(near) != 1:
        raise unknown(what, name, choices)
    return near[0]


def routing_row(where: str, table: Any, names: Collection[str]) -> dict[str, float]:
    """The chance of each next station. A sum that is one but for rounding becomes one."""
    if not isinstance(table, Mapping):
        raise InputError(
            f"{where}: routing must be a table of probabilities such as {{ db = 0.8 }}, "
            f"got {table!r}"
        )
    row: dict[str, float] = {}
    for key, chance in table.items():
        try:
            name = match("station", str(key), names)
        except InputError as error:
            raise InputError(
                f"{where} routes to the {error}. Jobs that are not routed leave the network"
            ) from None
        if name in row:
            raise InputError(f"{where} routes to {name!r} twice; keep one entry")
        row[name] = rate(f"{where}: the routing to {name!r}", chance)
    used = [name for name, chance in row.items() if chance]
    total, entries = math.fsum(row.values()), len(used)
    if entries > 1 and 1 - ROUNDED_DOWN * entries < total < 1 + ROUNDED_UP * entries:
        return {name: chance / total for name, chance in row.items()}
    if total > 1 + ROUNDING:
        listed = ", ".join(f'"{name}"' for name in used)
        advice = "lower them to a sum of at most 1"
        if max(row.values()) > 1:
            advice = "write 80% as 0.8. For several visits to a station, list it in calls as often"
        elif max(row.values()) == 1:
            advice = "a job goes to only one of them"
        raise InputError(
            f"the routing row of {where} sums to {total:.10g}; its entries are probabilities, so "
            f"{advice}. For a fan-out to all of them, write calls = [{{ parallel = [{listed}] }}] "
            f"in place of routing, or calls = [{listed}] for one after another"
        )
    return row


def station_name(station: Any, names: Sequence[str]) -> str:
    """The name of a station that is given by name or by position."""
    if isinstance(station, str):
        return match("station", station, names)
    is_number = isinstance(station, numbers.Real) and not isinstance(station, bool)
    if not is_number or station not in range(len(names)):
        raise InputError(f"there is no station {station!r}; give a name, or 0 to {len(names) - 1}")
    return names[int(station)]
