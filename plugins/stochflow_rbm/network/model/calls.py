"""The calls that a job makes while it keeps its server."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from stochflow.errors import InputError
from stochflow.validation import positive, whole
from stochflow_rbm.network.model import checks, keys


@attrs.frozen
class Call:
    """A visit to `station`, from which the job returns to its caller.

    A try fails if it is rejected or lost, or is not back within `timeout`. The caller then tries
    again at once, at most `retries` times, and after that is lost itself.
    """

    station: str | int
    timeout: float = math.inf
    retries: int = 0


@attrs.frozen
class Parallel:
    """Calls that start together. The caller goes on once all are back."""

    parallel: Sequence[Any]


def stages(calls: Any, names: Sequence[str]) -> tuple[Parallel, ...]:
    """The checked calls, as groups that follow one another."""
    if isinstance(calls, str | Mapping | Call | Parallel):
        calls = [calls]
    with checks.located("calls"):
        return tuple(Parallel(_group(entry, names)) for entry in checks.listed("the value", calls))


def _group(entry: Any, names: Sequence[str]) -> tuple[Call, ...]:
    if checks.is_list(entry):
        raise InputError(
            f"write calls that start together as {{ parallel = [...] }}, not as the list {entry!r}"
        )
    if isinstance(entry, Mapping):
        entry = checks.lower_keys(entry)
        if "parallel" in entry and len(entry) > 1:
            raise InputError(
                "a timeout and retries belong to each call, as in "
                '{ parallel = [{ station = "cart", timeout = 250 }, "price"] }'
            )
        if (
            entry
            and all(key in map(str.lower, names) for key in entry.keys() - {"station"})
            and "station" not in entry
        ):
            raise InputError(
                'list the stations, as in ["auth", "db"]. Every job makes every call; for a choice '
                "by chance, use routing"
            )
        entry = keys.record(Parallel if "parallel" in entry else Call, entry, "a call")
    if isinstance(entry, Parallel):
        branches = checks.sequence("parallel", entry.parallel)
        return tuple(call for branch in branches for call in _group(branch, names))
    call = entry if isinstance(entry, Call) else Call(entry)
    if (retries := whole("retries", call.retries, least=0)) > checks.MAX_RETRIES:
        raise InputError(f"retries is {retries}, above the limit of {checks.MAX_RETRIES}")
    timeout = math.inf if call.timeout == math.inf else positive("timeout", call.timeout)
    return (Call(checks.station_name(call.station, names), timeout, retries),)
