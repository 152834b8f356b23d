"""What a run or a sweep leaves: labelled records, the final particles, and where they came from.

Figures and statistics are imported on first use, since matplotlib and SciPy are slow to load.
"""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stochflow.errors import InputError, NameTaken
from stochflow.experiment.results import storage
from stochflow.experiment.results.contents import Contents
from stochflow.experiment.results.stacking import Part
from stochflow.experiment.results.summary import summary
from stochflow.io import files
from stochflow.laws import Law

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.animation import Animation
    from matplotlib.figure import Figure

    from stochflow.experiment.results.diagnostics import Diagnostics
    from stochflow.experiment.results.statistics import Average
    from stochflow.transforms import Estimate


class Result(Contents):
    """`result[name]` is a metric as an `xarray.DataArray` over (sweep axes,) (replica,) time.

    `provenance` holds the seed, the parameters, the package versions and the status.
    """

    def average(self, name: str, burn_in: float | None = None) -> "Average":
        """A metric's mean over replicas and times from `burn_in` on: the last half by default.

        It is refused if the replicas, or the chains of independent particles, disagree. Its error
        includes the `step_error`.
        """
        from stochflow.experiment.results.statistics import time_average

        self._require_single("average")
        return time_average(self, name, burn_in, self.step_error)

    def step_error(self, name: str) -> "xr.DataArray":
        """The estimated bias of a metric's records that is due to the time step.

        Where the run did not measure it, a pilot now repeats the run with halved steps. The answer
        is kept, and saved with the result.
        """
        self._require_single("step_error")
        records, key = self[name], f"bias__{name}"
        if key not in self.variables:
            if not any(self.bias_meters):
                raise InputError(
                    f"the step error of {name!r} was not measured, and a loaded result has no "
                    "model to measure it on; call step_error before save"
                )
            by_replica = records.values if "replica" in records.dims else records.values[None]
            bias = self.bias_meters[0](name, self.seed, records.time.values, by_replica)
            self.variables = {**self.variables, key: (records.dims, bias.reshape(records.shape))}  # type: ignore[dict-item]
        return records.copy(data=self.variables[key][1])

    @property
    def log_normaliser(self) -> "Estimate":
        """log Z of a weighted run, from all its replicas.

        For `Tempering` it is the log evidence if the run ended at t = 1, and warns otherwise.
        The error covers the sampling noise, also of one replica, and the bias from the time step.
        """
        from stochflow.experiment.results.evidence import log_normaliser

        return log_normaliser(self)

    def diagnostics(self, name: str | None = None, burn_in: float | None = None) -> "Diagnostics":
        """Whether the chains have mixed: R-hat, effective sizes and divergences.

        It judges the draws that `HMC` keeps, or the records of a metric from `burn_in` on: the
        last half by default. What looks wrong is in `problems`, and in an `AccuracyWarning`.
        """
        from stochflow.experiment.results.diagnostics import diagnose
        from stochflow.experiment.results.posterior import posterior

        self._require_single("diagnostics")
        return diagnose(posterior(self, name, burn_in))

    def to_arviz(self, name: str | None = None, burn_in: float | None = None) -> Any:
        """The chains that `diagnostics` judges, for ArviZ. The positions are called "x"."""
        from stochflow.experiment.results.posterior import for_arviz, posterior

        self._require_single("to_arviz")
        return for_arviz(posterior(self, name, burn_in))

    def rate(self, name: str, limit: float = 0.0) -> "Estimate":
        """The λ in |metric − limit| ≈ C exp(−λt), fitted above the sampling floor."""
        from stochflow.experiment.results.statistics import decay_rate

        return decay_rate(self[name], limit, self.floor(name))

    def plot(self, *names: str) -> "Figure":
        """The metrics over time, with 95% bands for the mean over replicas."""
        from stochflow.experiment.plots.curves import curves, drawable

        shown = names or drawable(self)
        return curves(self, shown) if shown else self.plot_final()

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
        path = place = Path(path).expanduser()
        while True:
            try:
                storage.write(place, Part(self.variables, self.provenance), overwrite)
                break
            except NameTaken:  # the next name too may be taken, by another process
                place = files.unused(path.with_suffix(""), path.suffix)
        if place != path:
            raise NameTaken(
                f"{path} exists, so this result was saved as {place}; pass overwrite=True to "
                "replace a file"
            )

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def load(path: files.PathLike) -> Result:
    """The result in a file from `Result.save`, or the records so far in a checkpoint."""
    variables, provenance = storage.read(path)
    if provenance.pop("resume", None):
        variables = {name: v for name, v in variables.items() if not name.startswith("state__")}
    return Result(variables, provenance)
