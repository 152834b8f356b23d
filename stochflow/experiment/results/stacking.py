"""Many results as one, and back. Arrays of different sizes are padded with NaN."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stochflow.errors import InputError, unknown
from stochflow.experiment.results.provenance import describe
from stochflow.experiment.results.result import Result, Variable


def grid(axes: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination of one value from each axis, with the last axis changing fastest."""
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def stack(labels: Mapping[str, Sequence[Any]], parts: Sequence[Result]) -> Result:
    """One result from the `parts` at the points of `grid(labels)`."""
    if not labels:
        return parts[0]
    shape = tuple(map(len, labels.values()))
    clocks = [part.variables["time"][1] for part in parts if "time" in part.variables]
    times = np.unique(np.concatenate([[], *clocks]))
    dims: dict[str, tuple[str, ...]] = {}
    sizes = {"time": len(times)}
    for part in parts:
        for name, (axes, _) in part.variables.items():
            # A metric may have as many entries as there are coordinates at some points only.
            dims[name] = max(
                dims.get(name, ()), axes, key=lambda a: (len(a), "coordinate" not in a)
            )
    for part in parts:
        for name, (own, values) in part.variables.items():
            axes = _named_as(dims[name], own)
            sizes |= {
                axis: max(sizes.get(axis, 0), n) for axis, n in zip(axes, values.shape, strict=True)
            }

    variables: dict[str, Variable] = {
        name: ((name,), np.array(values)) for name, values in labels.items()
    }
    variables["time"] = (("time",), times)
    if "replica" in dims:
        variables["replica"] = (("replica",), np.arange(sizes["replica"]))
    for name, axes in dims.items():
        if name in ("time", "replica"):
            continue
        held = [(k, part) for k, part in enumerate(parts) if name in part.variables]
        dtype = np.result_type(*(part.variables[name][1].dtype for _, part in held))
        padded = np.full((len(parts), *(sizes[axis] for axis in axes)), np.nan, dtype)
        for k, part in held:
            own, values = part.variables[name]
            if set(_named_as(axes, own)) - set(axes):
                raise InputError(
                    f"the metric {name!r} has axes {own} at one point and {axes} at another"
                )
            padded[k, ...][_place(axes, own, values.shape, times, part.variables["time"][1])] = (
                values
            )
        variables[name] = ((*labels, *axes), padded.reshape(shape + padded.shape[1:]))

    runs = [part.provenance | {"layout": _layout(part, times)} for part in parts]
    spaces = [run["space"] for run in runs if "space" in run]
    failed = sum("error" in run for run in runs)
    provenance = {
        "status": f"{failed} of {len(runs)} points failed" if failed else "finished",
        "axes": list(labels),
        "metrics": list({name: None for part in parts for name in part}),
        "space": spaces[0] if spaces and spaces.count(spaces[0]) == len(spaces) else None,
        "runs": runs,
    }
    return Result(variables, provenance)


def _named_as(axes: Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    return tuple(axes[-1] if axis == "coordinate" and axis not in axes else axis for axis in own)


def _place(
    axes: Sequence[str],
    own: Sequence[str],
    shape: Sequence[int],
    times: np.ndarray,
    clock: np.ndarray,
) -> tuple[Any, ...]:
    """Where an array with the axes `own` sits inside the padded one."""
    sizes = dict(zip(_named_as(axes, own), shape, strict=True))
    rows = np.searchsorted(times, clock)
    return tuple(
        0 if axis not in sizes else rows if axis == "time" else slice(sizes[axis]) for axis in axes
    )


def _layout(part: Result, times: np.ndarray) -> dict[str, Any]:
    """What it takes to cut a run back out. Its times are stored only if it lacks some."""
    clock = part.variables["time"][1] if "time" in part.variables else times
    arrays = {
        name: [axes, values.shape, values.dtype.name]
        for name, (axes, values) in part.variables.items()
    }
    return {
        "arrays": arrays,
        "rows": None if len(clock) == len(times) else np.searchsorted(times, clock).tolist(),
    }


def select(result: Result, chosen: Mapping[str, Any]) -> Result:
    """The part of a sweep at the `chosen` labels."""
    axes = result.axes
    picks = {name: list(range(len(labels))) for name, labels in axes.items()}
    for name, label in chosen.items():
        if name not in axes:
            raise unknown("axis", name, axes)
        picks[name] = [_position(name, axes[name], label)]
    if not chosen:
        return result
    parts = [_extract(result, tuple(point.values())) for point in grid(picks)]
    return stack({name: labels for name, labels in axes.items() if name not in chosen}, parts)


def _position(name: str, labels: list[Any], label: Any) -> int:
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


def _extract(result: Result, index: tuple[int, ...]) -> Result:
    shape, times = tuple(map(len, result.axes.values())), result.variables["time"][1]
    provenance = dict(result.provenance["runs"][np.ravel_multi_index(index, shape)])
    layout = provenance.pop("layout")
    clock = times if layout["rows"] is None else times[layout["rows"]]
    variables: dict[str, Variable] = {}
    for name, (own, sizes, dtype) in layout["arrays"].items():
        axes, padded = result.variables[name]
        if name in ("time", "replica"):
            values = clock if name == "time" else padded[: sizes[0]]
        else:
            values = np.asarray(padded[index])[_place(axes[len(index) :], own, sizes, times, clock)]
        variables[name] = (tuple(own), np.asarray(values, dtype))
    return Result(variables, provenance)


def join_replicas(parts: Sequence[Result]) -> Result:
    """One result from runs of consecutive replicas."""
    variables = {
        name: (
            axes,
            np.concatenate([part.variables[name][1] for part in parts])
            if "replica" in axes
            else values,
        )
        for name, (axes, values) in parts[0].variables.items()
    }
    return Result(variables, parts[0].provenance)
