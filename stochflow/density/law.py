"""A law that is constant on each cell of a grid."""

import functools
import math
from typing import TYPE_CHECKING

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.density.grid import Grid
from stochflow.dynamics import Dynamics
from stochflow.dynamics.langevin import overdamped
from stochflow.laws import Atoms, Euclidean, Law, Measure, Space
from stochflow.laws.families import floats
from stochflow.numerics.compiled import tensor
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@attrs.frozen(eq=False, repr=False)
class Density(Law):
    """`masses` has the shape of the grid and sums to one. `time` is `None` for a stationary law."""

    grid: Grid
    masses: np.ndarray
    space: Space
    time: float | None = None

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.grid.dimension

    @property
    def values(self) -> np.ndarray:
        """The density in each cell."""
        return self.masses / self.grid.spacing.prod()

    @functools.cached_property
    def measure(self) -> Measure:
        """The cells, as weighted points."""
        return self.grid.measure(self.masses, self.space)

    def mean(self) -> Tensor:
        """As `Measure.mean`."""
        return self.measure.mean()

    def variance(self) -> Tensor:
        """As `Measure.variance`."""
        return self.measure.variance()

    def free_energy(self, dynamics: Dynamics) -> float:
        """F(m) + τ ∫ m log(m / prior), which `evolve` never raises at a constant temperature."""
        model, mu = overdamped(dynamics, "the free energy"), self.measure
        excess = torch.xlogy(mu.weights, torch.from_numpy(self.values.ravel())).sum()
        if (prior := model.prior_for(mu)) is not None:
            excess = excess - mu.integrate(prior.log_density)
        return (model.functional.value(mu) + model.temperature_at(self.time or 0.0) * excess).item()

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        centres = Atoms(self.grid.measure(self.masses, Euclidean())).draw(noise, n, stream)
        offsets = noise.uniform(f"{stream} within", (n, self.dimension)) - 0.5
        return self.space.confine(centres + offsets * tensor(self.grid.spacing, centres))

    def _levels(self) -> np.ndarray:
        if self.dimension > 1:
            raise NotImplementedError("a density in two dimensions has no distribution function")
        return np.r_[0, self.masses.cumsum() / self.masses.sum()]

    def cdf(self, x: Tensor) -> Tensor:
        return tensor(
            np.interp((x := floats(x)).numpy(force=True), self.grid.edges[0], self._levels()), x
        )

    def quantile(self, u: Tensor) -> Tensor:
        return tensor(
            np.interp((u := floats(u)).numpy(force=True), self._levels(), self.grid.edges[0]), u
        )

    def log_density(self, x: Tensor) -> Tensor:
        x = floats(x)
        offsets = x.numpy(force=True) - np.array(self.grid.bounds)[:, 0]
        position = (
            offsets % self.space.period if self.space.period else offsets
        ) / self.grid.spacing
        inside = ((position >= 0) & (position <= np.array(self.grid.cells) + 1e-6)).all(-1)
        index = position.clip(0, np.array(self.grid.cells) - 1).astype(int)
        logs = np.log(self.values[tuple(np.moveaxis(index, -1, 0))].clip(1e-300))
        return tensor(np.where(inside, logs, -math.inf), x)

    def plot(self) -> "Figure":
        """A curve, or a map in two dimensions."""
        from stochflow.io.figures import panels

        figure, ((ax,),) = panels()
        if self.dimension == 1:
            ax.plot(self.grid.centres[0], self.values)
            ax.set(xlabel="$x$", ylabel="density")
        else:
            mesh = ax.pcolormesh(*self.grid.edges, self.values.T, cmap="Oranges", rasterized=True)
            figure.colorbar(mesh, label="density")
            ax.set(xlabel="$x_1$", ylabel="$x_2$")
        return figure

    def __repr__(self) -> str:
        mean, variance = (
            np.array2string(x.numpy(), precision=5) for x in (self.mean(), self.variance())
        )
        when = "stationary" if self.time is None else f"t={self.time:g}"
        return f"Density({when}, mean={mean}, variance={variance}, {self.grid})"
