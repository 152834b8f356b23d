"""An experiment file as a sweep: its axes, and the experiment at each point."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from stochflow.cli.building import construct
from stochflow.errors import InputError
from stochflow.experiment.definition import Experiment
from stochflow.experiment.results.labels import grid
from stochflow.settings import assign, override, pop_key, read, spelling

_DISPLACED = {
    "until": ("steps", "dt", "record_every", "brownian_dt"),
    "steps": ("until", "rtol", "times"),
}


class Study:
    """`axes` maps each swept key to its labels and values. It is empty for a single run."""

    def __init__(self, source: str, overrides: Iterable[str]) -> None:
        self.settings = read(source)
        self.swept = dict(_flat(pop_key(self.settings, "sweep", {}), ""))
        self.overrides: list[str] = []
        for change in overrides:
            key = change.partition("=")[0].strip()
            if spelling(key).partition(".")[0] == "sweep":
                self.swept = {
                    **self.swept,
                    **dict(_flat(pop_key(override({}, [change]), "sweep", {}), "")),
                }
                continue
            # Setting a key, or a table around it, ends the sweep over it.
            self.swept = {
                k: v
                for k, v in self.swept.items()
                if not f"{spelling(k)}.".startswith(f"{spelling(key)}.")
            }
            self.overrides.append(change)
            self._change_span(spelling(key))
        if {spelling(key) for key in self.settings} & {"stations", "mu"}:
            raise InputError(f"{source} describes an RBM or a network; use: stochflow rbm {source}")
        self.axes = {key: _labelled(key, values) for key, values in self.swept.items()}
        self._check_replaced()

    def _change_span(self, key: str) -> None:
        """As in `Experiment.replace`, one way of giving the time span displaces the other."""
        if key in _DISPLACED and _DISPLACED[key][0] in map(spelling, self.settings):
            for name in _DISPLACED[key]:
                pop_key(self.settings, name)

    def _check_replaced(self) -> None:
        """A component that the sweep replaces is never run, but a slip in it is still a slip."""
        first = next(grid({key: _values(axis) for key, axis in self.axes.items()}))
        for key in first:
            table: Any = self.settings
            for part in key.split("."):
                table = table.get(part) if isinstance(table, dict) else None
            if isinstance(table, dict):
                self.build(**first | {key: table})

    def build(self, **point: Any) -> Experiment:
        """The experiment at one point. A `--set` inside a swept table applies to all its values."""
        settings = copy.deepcopy(self.settings)
        inside = [
            o
            for o in self.overrides
            if any(spelling(o).startswith(f"{spelling(k)}.") for k in point)
        ]
        override(settings, [o for o in self.overrides if o not in inside])
        for key, value in point.items():
            assign(settings, key, copy.deepcopy(value))
        override(settings, inside)
        return construct(Experiment, settings, "")


def _values(axis: dict[Any, Any] | list[Any]) -> Iterable[Any]:
    return axis.values() if isinstance(axis, dict) else axis


def _flat(table: Any, prefix: str) -> Iterator[tuple[str, list[Any]]]:
    """Keys in quotes and plain dotted keys mean the same."""
    if isinstance(table, dict):
        for key, value in table.items():
            yield from _flat(value, f"{prefix}.{key}".lstrip("."))
    elif isinstance(table, list) and table and prefix:
        yield prefix, table
    else:
        raise InputError(
            f"sweep.{prefix} must be a list of values, as in [sweep] dt = [0.1, 0.01]; got "
            f"{table!r}"
        )


def _labelled(key: str, values: list[Any]) -> dict[Any, Any] | list[Any]:
    """A table is labelled by its `label`, or by its type and what sets it apart from its like."""
    if not any(isinstance(value, dict) for value in values):
        return values
    values = copy.deepcopy(values)
    given = [pop_key(value, "label") if isinstance(value, dict) else str(value) for value in values]
    labels = [
        str(label) if label is not None else _describe(value, values)
        for label, value in zip(given, values, strict=True)
    ]
    if len(set(labels)) < len(labels):
        raise InputError(f"sweep.{key} repeats a value or a label: {labels}")
    return dict(zip(labels, values, strict=True))


def _describe(table: dict[str, Any], values: list[Any]) -> str:
    own = {spelling(key): value for key, value in table.items()}
    tables = [
        {spelling(key): value for key, value in other.items()}
        for other in values
        if isinstance(other, dict)
    ]
    alike = [other for other in tables if other.get("type") == own.get("type")]
    apart = [
        f"{key}={value}"
        for key, value in own.items()
        if any(other.get(key) != value for other in alike)
    ]
    return str(own.get("type", "")).lower() + (f"({', '.join(apart)})" if apart else "")
