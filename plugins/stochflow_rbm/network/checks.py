"""Refusals of networks that are malformed, overloaded or out of scope. Each names the culprit."""

import itertools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from stochflow.errors import InputError, unknown
from stochflow.validation import finite, positive, whole
from stochflow_rbm.network.flows import ROUNDING, Flows

MAX_STATIONS = 1_000
MAX_CLASSES = 20_000
MAX_SERVERS = 1_000_000
MAX_SCV = 10_000

ROUNDED_UP, ROUNDED_DOWN = 4.9e-4, 4.9e-6
"""What each entry may add to a row of sum one, or take from it: three decimals, and five."""

_UNSUPPORTED = {
    "priorities are not supported: every station serves first come, first served": (
        "priorit discipline preempt"
    ),
    "finite buffers are not supported: every queue has unlimited room": (
        "buffer capacit blocking queue_size queue_limit max_queue waiting_room"
    ),
    "closed networks are not supported: jobs must arrive from outside and leave": (
        "closed population customers conwip jobs"
    ),
}

# The nearest valid key is a trap for these: its value is another number.
_CONVERSIONS = {
    "service_rate": "give the time of one service instead: service_mean = 1 / rate",
    "interarrival": "give the rate instead: arrival_rate = 1 / mean gap",
    "arrival_mean": "give the rate instead: arrival_rate = 1 / mean gap",
    **dict.fromkeys(
        ["_cv", "_sd", "_std", "_var"],
        "give the SCV instead, as service_scv or arrival_scv: (standard deviation / mean)²",
    ),
}


def refuse_unsupported(key: str, where: str = "") -> None:
    """Refuse a key for priorities, finite buffers, a closed network, or a value to convert."""
    for stem, advice in _CONVERSIONS.items():
        if stem in key.lower():
            raise InputError(f"{where}there is no {key!r}; {advice}")
    for reason, stems in _UNSUPPORTED.items():
        if any(stem in key.lower() for stem in stems.split()):
            raise InputError(f"{where}{reason}; remove {key!r}")


def rate(name: str, value: Any) -> float:
    """A number that is zero or positive."""
    return positive(name, value, or_zero=True)


def time(name: str, value: Any) -> float:
    """A positive number, or NaN for `None`."""
    return math.nan if value is None else positive(name, value)


def scv(name: str, value: Any) -> float:
    """A squared coefficient of variation."""
    if rate(name, value) > MAX_SCV:
        raise InputError(f"{name} is {value!r}, above the limit of {MAX_SCV:,}")
    return float(value)


def optional_scv(name: str, value: Any) -> float:
    """A squared coefficient of variation, or NaN for `None`."""
    return math.nan if value is None else scv(name, value)


def servers(name: str, value: Any) -> float:
    """A whole number of servers, or infinity for a pure delay."""
    if isinstance(value, numbers.Real) and value == math.inf:
        return math.inf
    if whole(name, value) > MAX_SERVERS:
        raise InputError(
            f"{name} is {value!r}, above the limit of {MAX_SERVERS:,}; use inf for a pure delay"
        )
    return float(value)


def probability(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if isinstance(value, str) or not 0 < finite(name, value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, as 0.99 does for p99; got {value!r}")
    return float(value)


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _is_list(values: Any) -> bool:
    return isinstance(values, Sequence) and not isinstance(values, str)


def sequence(name: str, values: Any) -> Sequence[Any]:
    """A list, tuple or array with at least one entry."""
    if not _is_list(values := _plain(values)) or not values:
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


def each(
    name: str, values: Any, labels: Sequence[str], check: Callable[[str, Any], float]
) -> np.ndarray:
    """One checked number per label, read-only, from as many values or from one for all."""
    if not _is_list(values := _plain(values)):
        values = [values] * len(labels)
    if len(values) != len(labels):
        raise InputError(
            f"{name} has {len(values)} entries, but needs {len(labels)}: one for each from "
            f"{labels[0]} to {labels[-1]}"
        )
    key = name.rpartition(": ")[2]
    array = np.array([check(f"{at}: {key}", v) for at, v in zip(labels, values, strict=True)])
    array.flags.writeable = False
    return array


def arrival_rates(values: Any, labels: Sequence[str]) -> np.ndarray:
    """One rate per station. A single rate for several is refused, since it may mean the first."""
    if not _is_list(values := _plain(values)) and values != 0 and len(labels) > 1:
        raise InputError(
            f"arrival_rates needs one entry for each of the {len(labels)} stations, with 0 where "
            f"no job arrives from outside; got {values!r}"
        )
    return each("arrival_rates", values, labels, rate)


def names(given: Iterable[str] | None, **columns: Any) -> tuple[str, ...]:
    """The names of the stations. They default to the positions in the first list of `columns`."""
    if given is None:
        sizes = (len(sequence(key, v)) for key, v in columns.items() if _is_list(_plain(v)))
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


def routing(matrix: Any, labels: Sequence[str]) -> np.ndarray:
    """A square, read-only matrix of probabilities whose rows sum to at most one."""
    size = len(labels)
    try:
        array = (
            np.zeros((size, size)) if matrix is None else np.array(_plain(matrix), float, ndmin=2)
        )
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
    total, entries = array.sum(1), (array > 0).sum(1)
    rounded = (total < 1 + ROUNDED_UP * entries) & (total > 1 - ROUNDED_DOWN * entries)
    rounded &= entries > 1
    array[rounded] /= total[rounded, None]
    for i in np.flatnonzero(array.sum(1) > 1 + ROUNDING).tolist():
        raise InputError(
            f"the routing row of {labels[i]} sums to {array[i].sum():.10g}; its entries are "
            "probabilities, so lower them to a sum of at most 1"
        )
    array.flags.writeable = False
    return array


def is_open(trapped: np.ndarray, labels: Sequence[str]) -> None:
    """Refuse stations that jobs reach, but from which they cannot leave."""
    if trapped.any():
        where = ", ".join(itertools.compress(labels, trapped))
        raise InputError(
            f"jobs can never leave from {where}, and closed networks are not supported; "
            "let a routing row sum to less than 1"
        )


def has_traffic(classes: int) -> None:
    """Refuse a network without jobs, or with more kinds of visit than the limit."""
    if not classes:
        raise InputError(
            "there are no outside arrivals, and closed networks are not supported; "
            "make an arrival_rate positive (arrival_rates in Python)"
        )
    if classes > MAX_CLASSES:
        raise InputError(f"the routes have {classes:,} visits in all; the limit is {MAX_CLASSES:,}")


def below_capacity(flows: Flows, labels: Sequence[str]) -> None:
    """Refuse a load of one or more, rounding included."""
    least = flows.least_servers
    problems = [
        f"{labels[k]} is overloaded: its load is {flows.load[k]:.4g} ({flows.throughput[k]:.4g} "
        f"visits per unit of time × {flows.service_mean[k]:.4g} each ÷ {flows.servers[k]:.0f}), "
        f"and must be below 1; give it at least {least[k]:.0f} servers, or less work"
        for k in np.flatnonzero(flows.servers < least).tolist()
    ]
    if problems:
        raise InputError("\n".join(problems))
