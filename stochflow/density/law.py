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
from stochflow.errors import InputError
from stochflow.laws import Atoms, Box, Euclidean, Law, Measure, Space
from stochflow.laws.families import floats
from stochflow.laws.spaces import PhaseSpace
from stochflow.numerics.compiled import tensor
from stochflow.numerics.noise import Noise
from stochflow.validation import whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@attrs.frozen(eq=False, repr=False)
class Density(Law):
    """`masses` has the shape of the grid. `time` is `None` for a stationary law.

    The masses sum to one, less what absorbing walls have taken. As a law, it is the survivors'.
    """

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

    @property
    def survival(self) -> float:
        """The mass that no absorbing wall has taken."""
        return self.masses.sum().item() if self.space.absorbs else 1.0

    @functools.cached_property
    def measure(self) -> Measure:
        """The cells, as weighted points."""
        return self.grid.measure(self.masses / self.survival, self.space)

    def mean(self) -> Tensor:
        """As `Measure.mean`."""
        return self.measure.mean()

    def variance(self) -> Tensor:
        """As `Measure.variance`."""
        return self.measure.variance()

    def marginal(self, axis: int) -> "Density":
        """The law of one coordinate. In phase space, 0 is the position and 1 the velocity."""
        if whole("axis", axis, least=0) >= self.dimension:
            raise InputError(f"axis must be below {self.dimension}, got {axis}")
        space = self.space
        if isinstance(space, PhaseSpace):
            space = Euclidean() if axis else space.positions
        elif isinstance(space, Box):
            low, high = (wall[axis].item() for wall in space.walls(self.grid.points))
            space = Box(low, high, space.absorbs)
        masses = self.masses.sum(1 - axis) if self.dimension > 1 else self.masses
        return Density(self.grid.axis(axis), masses, space, self.time)

    def free_energy(self, dynamics: Dynamics) -> float:
        """F(m) + τ ∫ m log(m / prior), which `evolve` never raises at a constant temperature.

        In phase space it counts the kinetic energy too.
        """
        model, mu, kinetic = overdamped(dynamics, "the free energy"), self.measure, 0.0
        excess = torch.xlogy(
            mu.weights, torch.from_numpy(self.values.ravel() / self.survival)
        ).sum()
        if isinstance(self.space, PhaseSpace):
            mu, kinetic = self.marginal(0).measure, mu.integrate(mu.points[:, 1] ** 2).item() / 2
        if (prior := model.prior_for(mu)) is not None:
            excess = excess - mu.integrate(prior.log_density)
        entropic = model.temperature_at(self.time or 0.0) * excess
        return (model.functional.value(mu) + entropic).item() + kinetic

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        centres = Atoms(self.grid.measure(self.masses / self.survival, Euclidean())).draw(
            noise, n, stream
        )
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
        logs = np.log((self.values[tuple(np.moveaxis(index, -1, 0))] / self.survival).clip(1e-300))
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
            names = ("$x$", "$v$") if isinstance(self.space, PhaseSpace) else ("$x_1$", "$x_2$")
            ax.set(xlabel=names[0], ylabel=names[1])
        return figure

    def __repr__(self) -> str:
        mean, variance = (
            np.array2string(x.numpy(), precision=5) for x in (self.mean(), self.variance())
        )
        when = "stationary" if self.time is None else f"t={self.time:g}"
        return f"Density({when}, mean={mean}, variance={variance}, {self.grid})"
