"""Many runs as one. Each keeps its own arrays, which are padded to one shape only on request."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stochflow.errors import InputError
from stochflow.numerics.memory import require_memory

Variable = tuple[tuple[str, ...], np.ndarray]


class Part(NamedTuple):
    """The arrays of a result, by name, and their provenance."""

    variables: Mapping[str, Variable]
    provenance: dict[str, Any]


class Stack(Mapping[str, Variable]):
    """The variables of the `parts`, with a sweep's axes in front and NaN where one is short."""

    def __init__(self, labels: Mapping[str, list[Any]], parts: Sequence[Part]) -> None:
        self.labels, self.parts = labels, list(parts)
        self._padded: dict[str, Variable] = {}

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The times at which any run has a record."""
        return np.unique(np.concatenate([[], *(values for _, values in self._held("time"))]))

    @functools.cached_property
    def _dims(self) -> dict[str, tuple[str, ...]]:
        dims: dict[str, tuple[str, ...]] = {"time": ("time",)}
        for part in self.parts:
            for name, (axes, _) in part.variables.items():
                # A metric may have as many entries as there are coordinates at some points only.
                dims[name] = max(
                    dims.get(name, ()), axes, key=lambda a: (len(a), "coordinate" not in a)
                )
        return dims

    @functools.cached_property
    def _sizes(self) -> dict[str, int]:
        sizes = {"time": len(self.times)}
        for name, axes in self._dims.items():
            for own, values in self._held(name):
                for axis, size in zip(_named_as(axes, own), values.shape, strict=True):
                    sizes[axis] = max(sizes.get(axis, 0), size)
        return sizes

    def _held(self, name: str) -> list[Variable]:
        return [part.variables[name] for part in self.parts if name in part.variables]

    def padded_size(self, name: str) -> float:
        """The entries that padding gives a variable, or ∞ if its axes differ between runs."""
        if name in self.labels or name in ("time", "replica"):
            return 0
        axes = self._dims[name]
        if any(set(_named_as(axes, own)) - set(axes) for own, _ in self._held(name)):
            return math.inf
        return len(self.parts) * math.prod(self._sizes[axis] for axis in axes)

    def __getitem__(self, name: str) -> Variable:
        if name not in self:
            raise KeyError(name)
        if name in self.labels:
            return (name,), np.array(self.labels[name])
        if name == "time":
            return (name,), self.times
        if name == "replica":
            return (name,), np.arange(self._sizes[name])
        if name not in self._padded:
            self._padded[name] = self._pad(name)
        return self._padded[name]

    def _pad(self, name: str) -> Variable:
        axes, size = self._dims[name], self.padded_size(name)
        remedy = "pick runs with result.sel(...), or go through result.points()"
        if size == math.inf:
            raise InputError(f"the metric {name!r} has different axes in different runs; {remedy}")
        require_memory(f"padding {name!r} to one shape for all runs", 8 * size, remedy)
        dtype = np.result_type(*{values.dtype for _, values in self._held(name)})
        padded = np.full((len(self.parts), *(self._sizes[axis] for axis in axes)), np.nan, dtype)
        for k, part in enumerate(self.parts):
            if name in part.variables:
                own, values = part.variables[name]
                rows = np.searchsorted(self.times, part.variables["time"][1])
                padded[k, ...][place(axes, own, values.shape, rows)] = values
        shape = (*map(len, self.labels.values()), *padded.shape[1:])
        return (*self.labels, *axes), padded.reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self.labels or name in self._dims

    def __iter__(self) -> Iterator[str]:
        return iter([*self.labels, *self._dims])

    def __len__(self) -> int:
        return len(self.labels) + len(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self.labels, self.parts)


def stack(labels: Mapping[str, list[Any]], parts: Sequence[Part]) -> Part:
    """A sweep, from the `parts` at the points of `grid(labels)`."""
    if not labels:
        return parts[0]
    runs = [part.provenance for part in parts]
    spaces = [run["space"] for run in runs if "space" in run]
    failed = sum("error" in run for run in runs)
    provenance = {
        "status": f"{failed} of {len(runs)} points failed" if failed else "finished",
        "axes": list(labels),
        "metrics": list({name: None for run in runs for name in run["metrics"]}),
        "space": spaces[0] if spaces and spaces.count(spaces[0]) == len(spaces) else None,
        "runs": runs,
    }
    return Part(Stack(labels, parts), provenance)


def _named_as(axes: Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    return tuple(axes[-1] if axis == "coordinate" and axis not in axes else axis for axis in own)


def place(
    axes: Sequence[str], own: Sequence[str], shape: Sequence[int], rows: np.ndarray
) -> tuple[Any, ...]:
    """Where an array with the axes `own`, and its times at `rows`, sits inside the padded one."""
    sizes = dict(zip(_named_as(axes, own), shape, strict=True))
    return tuple(
        0 if axis not in sizes else rows if axis == "time" else slice(sizes[axis]) for axis in axes
    )


def join_replicas(parts: Sequence[Part]) -> Part:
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
    return Part(variables, parts[0].provenance)
