"""What a run or a sweep leaves: labelled records, the final particles, and where they came from."""

import functools
import html
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError, StochflowError, unknown
from stochflow.io import files
from stochflow.laws import Box, Euclidean, Law, Measure, Space, Torus

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.animation import Animation
    from matplotlib.figure import Figure

    from stochflow.experiment.results.statistics import Average
    from stochflow.transforms import Estimate

Variable = tuple[tuple[str, ...], np.ndarray]

FORMAT, VERSION = "stochflow result", 1


class UnknownMetric(StochflowError, KeyError):
    """No metric of that name was recorded."""

    __str__ = StochflowError.__str__


class Result:
    """`result[name]` is a metric as an `xarray.DataArray` over (sweep axes,) (replica,) time.

    `provenance` holds the seed, the parameters, the package versions and the status.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        provenance: dict[str, Any],
        *,
        final: Measure | None = None,
        graphs: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.variables, self.provenance = dict(variables), provenance
        self._final, self._graphs = final, graphs or {}

    @functools.cached_property
    def dataset(self) -> "xr.Dataset":
        """Everything, as it is stored."""
        import xarray as xr

        return xr.Dataset(self.variables)

    def __getitem__(self, name: str) -> "xr.DataArray":
        if name not in self:
            raise UnknownMetric(str(unknown("metric", name, self)))
        return self.dataset[name]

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
        return {name: self.variables[name][1].tolist() for name in self.provenance.get("axes", [])}

    @property
    def seed(self) -> int | None:
        """The seed of a single run."""
        return self.provenance.get("seed")

    @property
    def status(self) -> str:
        """ "finished", or what stopped the run."""
        return self.provenance["status"]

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
        """The particles at the last step. A sweep's axes lead, if its runs have one shape."""
        if self._final is None:
            if (
                "final__points" not in self.variables
                or np.isnan(self.variables["final__points"][1]).any()
            ):
                raise InputError(
                    "the runs differ in size or have failed; pick one, as in "
                    "result.sel(name=value).final"
                )
            points, weights = (
                torch.tensor(self.variables[f"final__{part}"][1]) for part in ("points", "weights")
            )
            equal = bool((weights == weights[..., :1]).all())
            self._final = Measure.unchecked(
                points, weights, _space(self.provenance["space"]), equal
            )
        return self._final

    def tensor(self, name: str) -> Tensor:
        """A metric's records as a tensor. After `run(differentiable=True)` it has a graph."""
        return self._graphs[name] if name in self._graphs else torch.tensor(self[name].values)

    def sel(self, labels: Mapping[str, Any] | None = None, /, **named: Any) -> "Result":
        """The part of a sweep at these labels. With all axes given, it is that run's own result."""
        from stochflow.experiment.results.stacking import select

        return select(self, {**(labels or {}), **named})

    def points(self) -> Iterator[tuple[dict[str, Any], "Result"]]:
        """Each point of a sweep with its run's result. A single run is its own only point."""
        from stochflow.experiment.results.stacking import grid

        return ((point, self.sel(point)) for point in grid(self.axes))

    def average(self, name: str, burn_in: float | None = None) -> "Average":
        """A metric's mean over replicas and times from `burn_in` on: the last half by default."""
        from stochflow.experiment.results.statistics import time_average

        self._require_single("average")
        return time_average(self[name], burn_in)

    def rate(self, name: str, limit: float = 0.0) -> "Estimate":
        """The λ in |metric − limit| ≈ C exp(−λt), fitted above the sampling floor."""
        from stochflow.experiment.results.statistics import decay_rate

        return decay_rate(self[name], limit, self.floor(name))

    def plot(self, *names: str) -> "Figure":
        """The metrics over time, with 95% bands for the mean over replicas."""
        from stochflow.experiment.plots.curves import curves

        return curves(self, names)

    def plot_final(self, density: Law | None = None) -> "Figure":
        """The final particles, over the target or over a `density` from `stochflow.density`."""
        from stochflow.experiment.plots.clouds import final_clouds

        return final_clouds(self, density)

    def animate(self, name: str, densities: "list[Law] | None" = None) -> "Animation":
        """A film of a `metrics.Particles` record, over one density for each of its times."""
        from stochflow.experiment.plots.clouds import film

        self._require_single("animate")
        return film(self[name], densities)

    def save(self, path: files.PathLike, *, overwrite: bool = False) -> None:
        """Write a netCDF file.

        If `path` exists, the result goes beside it, and an error says where.
        """
        path = Path(path).expanduser()
        taken = path.is_file() and not overwrite
        place = files.unused(path.with_suffix(""), path.suffix) if taken else path
        files.write_dataset(
            place, self.dataset, self.provenance, kind=FORMAT, version=VERSION, overwrite=overwrite
        )
        if taken:
            raise InputError(
                f"{path} exists, so this result was saved as {place}; pass overwrite=True to "
                "replace a file"
            )

    def _require_single(self, method: str) -> None:
        if self.axes:
            raise InputError(
                f"{method} needs one run; pick it with result.sel({'=..., '.join(self.axes)}=...)"
            )

    def __repr__(self) -> str:
        from stochflow.experiment.results.summary import summary

        return summary(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.variables, self.provenance)


def _space(described: dict[str, Any] | None) -> Space:
    match described:
        case {"type": "Torus", "period": period}:
            return Torus(period)
        case {"type": "Box", "low": low, "high": high}:
            return Box(low, high)
        case None:
            raise InputError(
                "the runs live in different spaces; pick one, as in result.sel(name=value).final"
            )
    return Euclidean()


def read(path: files.PathLike) -> tuple[dict[str, Variable], dict[str, Any]]:
    """The variables and the provenance in a file."""
    data, provenance = files.read_dataset(path, kind=FORMAT, version=VERSION)
    return {
        str(name): (tuple(map(str, v.dims)), v.values) for name, v in data.variables.items()
    }, provenance


def load(path: files.PathLike) -> Result:
    """The result in a file from `Result.save`, or the records so far in a checkpoint."""
    variables, provenance = read(path)
    provenance.pop("resume", None)
    return Result(
        {name: v for name, v in variables.items() if not name.startswith("state__")}, provenance
    )
