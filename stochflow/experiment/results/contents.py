"""The labelled arrays of a run or a sweep, and the ways to pick from them."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError, StochflowError, unknown
from stochflow.experiment.results.labels import grid, position
from stochflow.experiment.results.stacking import Part, Stack, Variable, stack
from stochflow.laws import Box, Euclidean, Measure, Space, Sphere, Torus

if TYPE_CHECKING:
    import xarray as xr


class UnknownMetric(StochflowError, KeyError):
    """No metric of that name was recorded."""

    __str__ = StochflowError.__str__


class Contents:
    """The data of a `Result`, for figures and tables. A sweep's `variables` are a `Stack`."""

    def __init__(
        self,
        variables: Mapping[str, Variable],
        provenance: dict[str, Any],
        *,
        final: Measure | dict[str, Measure] | None = None,
        graphs: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.variables, self.provenance = variables, provenance
        self._final: Any = final
        self._graphs = graphs or {}
        self.bias_meters: list[Any] = []
        """For each run, what can measure the bias from its steps. Files and workers keep none."""

    @functools.cached_property
    def dataset(self) -> "xr.Dataset":
        """Everything, with the runs of a sweep padded to one shape."""
        import xarray as xr

        return xr.Dataset(dict(self.variables))

    def __getitem__(self, name: str) -> "xr.DataArray":
        if name not in self:
            raise UnknownMetric(str(unknown("metric", name, self)))
        return self._labelled(name)

    def _labelled(self, name: str) -> "xr.DataArray":
        import xarray as xr

        axes, values = self.variables[name]
        coordinates = {axis: self.variables[axis] for axis in axes if axis in self.variables}
        return xr.DataArray(values, coordinates, axes, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.provenance["metrics"])

    def __contains__(self, name: object) -> bool:
        return name in self.provenance["metrics"]

    def keys(self) -> list[str]:
        """The names of the metrics."""
        return list(self)

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The labels on each axis of a sweep. Empty for a single run."""
        return dict(self.variables.labels) if isinstance(self.variables, Stack) else {}

    @property
    def seed(self) -> int | None:
        """The seed of a single run."""
        return self.provenance.get("seed")

    @property
    def status(self) -> str:
        """ "finished", or what stopped the run."""
        return self.provenance["status"]

    @property
    def routes(self) -> dict[str, str]:
        """How a single run took its "step", each kernel sum and each metric, and why if slowly."""
        self._require_single("routes")
        return dict(self.provenance.get("routes", {}))

    @property
    def failures(self) -> list[tuple[dict[str, Any], str]]:
        """The points of a sweep that failed, each with its error."""
        return [
            (point, part.provenance["error"])
            for point, part in self.points()
            if "error" in part.provenance
        ]

    def floor(self, name: str) -> float | None:
        """What a perfect sample of the target would show for a metric of a single run."""
        self._require_single("floor")
        stored = self.variables.get(f"floor__{self[name].name}")
        return None if stored is None or np.isnan(stored[1]) else float(stored[1])

    @property
    def final(self) -> Measure:
        """The particles at the last step. A sweep's axes lead, if its runs have one shape.

        For `Populations` it is a dict, with a measure for each name.
        """
        if self._final is None:
            self._final = self._populations() or self._cloud()
        return self._final

    def _cloud(self) -> Measure:
        points, weights = self._last("points"), self._last("weights")
        equal = bool((weights == weights[..., :1]).all())
        return Measure.unchecked(points, weights, _space(self.provenance["space"]), equal)

    def _populations(self) -> dict[str, Measure]:
        measures = {}
        for name, space in self._parts[0].provenance.get("populations", {}).items():
            points = self._last(f"{name}__points")
            weights = torch.full_like(points[..., 0], 1 / points.shape[-2])
            measures[name] = Measure.unchecked(points, weights, _space(space), True)
        return measures

    @property
    def velocities(self) -> Tensor:
        """Those of the `final` particles, for a kinetic dynamics."""
        if "final__velocity__points" not in self.variables:
            raise InputError("this result has no velocities; a run of Underdamped keeps them")
        return self._last("velocity__points")

    @property
    def exit_times(self) -> "xr.DataArray":
        """When each particle reached an absorbing wall. Those still inside have `inf`."""
        if "final__exit_times" not in self.variables:
            raise InputError('no particle could leave; use sf.Box(low, high, walls="absorbing")')
        return self._labelled("final__exit_times").rename("exit_times")

    def _last(self, name: str) -> Tensor:
        if (key := f"final__{name}") in self._graphs:
            return self._graphs[key]
        if key not in self.variables or (self.axes and _is_padded(key, self.variables)):
            raise InputError(
                "the runs differ in size or have failed; pick one, as in "
                "result.sel(name=value).final"
            )
        return torch.tensor(self.variables[key][1])

    def tensor(self, name: str) -> Tensor:
        """A metric's records as a tensor. After `run(differentiable=True)` it has a graph."""
        return self._graphs[name] if name in self._graphs else torch.tensor(self[name].values)

    def sel(self, labels: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """The part of a sweep at these labels. With all axes given, it is that run's own result."""
        chosen, axes = {**(labels or {}), **named}, self.axes
        if not chosen:
            return self
        picks: dict[str, Any] = dict.fromkeys(axes, slice(None))
        for name, label in chosen.items():
            if name not in axes:
                raise unknown("axis", name, axes)
            picks[name] = position(name, axes[name], label)
        numbers = np.arange(len(self._parts)).reshape([len(labels) for labels in axes.values()])
        rest = {name: labels for name, labels in axes.items() if name not in chosen}
        return self._subset(rest, np.ravel(numbers[*picks.values()]).tolist())

    def _subset(self, axes: dict[str, list[Any]], numbers: list[int]) -> Self:
        subset = type(self)(*stack(axes, [self._parts[k] for k in numbers]))
        subset.bias_meters = [self.bias_meters[k] for k in numbers if self.bias_meters]
        return subset

    def points(self) -> Iterator[tuple[dict[str, Any], Self]]:
        """Each point of a sweep with its run's result. A single run is its own only point."""
        runs = (self._subset({}, [k]) for k in range(len(self._parts))) if self.axes else [self]
        return zip(grid(self.axes), runs, strict=True)

    @property
    def _parts(self) -> list[Part]:
        if isinstance(self.variables, Stack):
            return self.variables.parts
        return [Part(self.variables, self.provenance)]

    def _require_single(self, method: str) -> None:
        if self.axes:
            raise InputError(
                f"{method} needs one run; pick it with result.sel({'=..., '.join(self.axes)}=...)"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.variables, self.provenance)


def _is_padded(key: str, variables: Mapping[str, Variable]) -> bool:
    """Weights are also NaN where no particle has survived."""
    return key != "final__weights" and bool(np.isnan(variables[key][1]).any())


def _space(described: dict[str, Any] | None) -> Space:
    match described:
        case {"type": "Torus", "period": period}:
            return Torus(period)
        case {"type": "Box", "low": low, "high": high, **rest}:
            return Box(low, high, bool(rest.get("absorbs")))
        case {"type": "Sphere"}:
            return Sphere()
        case None:
            raise InputError(
                "the runs live in different spaces; pick one, as in result.sel(name=value).final"
            )
    return Euclidean()
