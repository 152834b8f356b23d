"""The labels on the axes of a sweep."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stochflow.errors import unknown
from stochflow.experiment.results.provenance import describe


def grid(axes: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination of one value from each axis, with the last axis changing fastest."""
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def position(name: str, labels: list[Any], label: Any) -> int:
    """Where `label` is on an axis. A number may be off by rounding."""
    if label in labels:
        return labels.index(label)
    for k, other in enumerate(labels):
        numeric = isinstance(other, float) and isinstance(label, float | int)
        if (numeric and math.isclose(other, label, rel_tol=2e-7)) or other == label_of(label):
            return k
    raise unknown(f"label on the axis {name!r}:", label, map(str, labels))


def label_of(value: Any) -> str:
    """An object's name on an axis. It has no address in it, so it is the same in every process."""
    if isinstance(value, str) or hasattr(value, "__name__"):
        return getattr(value, "__name__", value)
    if " at 0x" in (text := repr(value)) or text == f"{type(value).__name__}()":
        parameters = describe(value)
        listed = (
            ", ".join(f"{key}={part}" for key, part in parameters.items() if key != "type")
            if isinstance(parameters, dict)
            else parameters
        )
        text = f"{type(value).__name__}({listed})"
    return text[:120]
