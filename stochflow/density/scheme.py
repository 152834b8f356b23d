"""The Fokker–Planck operator on a grid, by the scheme of Scharfetter and Gummel (1969).

Mass jumps between neighbouring cells at non-negative rates, so it keeps its sum and its sign.
For a Langevin dynamics the rates are in detailed balance with the Gibbs law of the cells.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import exprel, logsumexp

from stochflow.density.grid import Grid
from stochflow.dynamics import Dynamics, MeanFieldLangevin
from stochflow.dynamics.calculus import has_potential, require_weighted
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.numerics.inputs import of_type
from stochflow.numerics.noise import Noise

_LIGHTEST = 1e-100


class Scheme:
    """A dynamics on a grid."""

    def __init__(self, dynamics: Dynamics, grid: Grid) -> None:
        self.dynamics, self.grid = (
            of_type("dynamics", dynamics, base=Dynamics),
            of_type("grid", grid, base=Grid),
        )
        self.open_ends, self.periodic = (
            grid.room(dynamics.space) > 0,
            dynamics.space.period is not None,
        )
        if dynamics.dimension not in (None, grid.dimension):
            raise InputError(
                f"the dynamics has {dynamics.dimension} coordinates, but the grid has "
                f"{grid.dimension}"
            )
        point = grid.measure(np.ones(1), dynamics.space).with_points(grid.points[:1])
        if dynamics.lift(point, Noise(0, point.points)).dimension != grid.dimension:
            raise InputError(
                f"the grid scheme cannot represent {type(dynamics).__name__}, which has hidden "
                "coordinates such as velocities; run particles instead"
            )
        self._gradient_flow = has_potential(dynamics, point)
        if type(dynamics) is not MeanFieldLangevin:  # whose functional has a check of its own
            some = grid.points[:: len(grid.points) // 4]
            require_weighted(dynamics, Measure(some, range(1, len(some) + 1), dynamics.space))

    @torch.no_grad()
    def rates(self, t: float, masses: np.ndarray) -> "Rates":
        """The jumps at time t, when the law has these masses."""
        grid, mu = self.grid, self.grid.measure(np.maximum(masses, _LIGHTEST), self.dynamics.space)
        spread = self._diffusivity(t, mu)
        potential = (
            self.dynamics.potential(t, mu) if spread.size == 1 and self._gradient_flow else None
        )
        field = (self.dynamics.drift(t, mu) if potential is None else potential).numpy(force=True)
        if not (np.isfinite(field).all() and np.isfinite(spread).all()):
            raise InputError(
                f"the drift or diffusion is not finite on the grid {grid.bounds} at t = {t:g}"
            )
        if potential is None and field.shape != mu.points.shape:
            raise InputError(
                f"the drift must have the points' shape {list(mu.points.shape)}, got "
                f"{list(field.shape)}"
            )
        # With no noise, the scheme becomes upwinding.
        spread = np.maximum(spread, max(1e-14 * spread.max(), 1e-150))
        spread = np.broadcast_to(spread, mu.points.shape).T.reshape(-1, *grid.cells)
        if potential is not None:
            logs = -field.reshape(grid.cells) / spread[0]
            return Rates(
                self,
                spread,
                [np.roll(logs, -1, axis) - logs for axis in range(grid.dimension)],
                logs,
            )
        slopes = field.T.reshape(spread.shape) / spread
        peclet = [
            h * (s + np.roll(s, -1, axis)) / 2
            for axis, (s, h) in enumerate(zip(slopes, grid.spacing, strict=True))
        ]
        return Rates(self, spread, peclet, None)

    def _diffusivity(self, t: float, mu: Measure) -> np.ndarray:
        """The diagonal of σσᵀ/2, as one number or `[cells, d]`."""
        sigma = self.dynamics.diffusion(t, mu)
        if np.ndim(sigma) == 0 and (self.dynamics.noise == "diagonal" or mu.dimension == 1):
            return np.array(float(sigma) ** 2 / 2)
        matrix = self.dynamics.diffusion_matrix(t, mu).numpy(force=True)
        diagonal = (matrix**2).sum(-1)
        if (
            mu.dimension == 2
            and (abs((matrix[:, 0] * matrix[:, 1]).sum(-1)) > 1e-12 * diagonal.sum(-1)).any()
        ):
            raise InputError(
                "the grid scheme cannot represent noise that is correlated between "
                "coordinates; run particles instead"
            )
        return diagonal / 2


class Rates:
    """The jumps for one time and law. `peclet[axis]` is ∫ drift / diffusivity to the next cell."""

    def __init__(
        self, scheme: Scheme, spread: np.ndarray, peclet: list[np.ndarray], logs: np.ndarray | None
    ) -> None:
        self.scheme, self.spread, self.peclet, self.gibbs = scheme, spread, peclet, logs

    def generator(self) -> sparse.dia_array:
        """A, with dm/dt = A m. It is the adjoint of `Dynamics.generator` up to O(spacing²)."""
        grid = self.scheme.grid
        diagonals, offsets = [np.zeros(grid.cells)], [0]
        for axis, (spread, peclet, h) in enumerate(
            zip(self.spread, self.peclet, grid.spacing, strict=True)
        ):
            forward = spread / (h * h * exprel(-peclet))
            backward = spread / (h * h * exprel(np.roll(peclet, 1, axis)))
            stride, n = (grid.cells[-1] if axis < grid.dimension - 1 else 1), grid.cells[axis]
            index = np.arange(n).reshape(-1, *[1] * (grid.dimension - 1 - axis))
            diagonals += [backward * (index > 0), forward * (index < n - 1)]
            offsets += [stride, -stride]
            if self.scheme.periodic:
                diagonals += [forward * (index == n - 1), backward * (index == 0)]
                offsets += [stride * (n - 1), -stride * (n - 1)]
        data = np.stack(diagonals).reshape(len(offsets), -1)
        data[0] = -data.sum(0)
        return sparse.dia_array((data, offsets), shape=(data.shape[1],) * 2)

    def log_equilibrium(self) -> np.ndarray:
        """The log masses that these rates would keep. Logarithms resolve any barrier."""
        logs = self.gibbs if self.gibbs is not None else self._balanced()
        logs = self._solved() if logs is None else logs.ravel()
        return logs - logsumexp(logs)

    def _balanced(self) -> np.ndarray | None:
        """The solution with no flux, if there is one."""
        rises = [
            p + np.log(s / np.roll(s, -1, axis))
            for axis, (p, s) in enumerate(zip(self.peclet, self.spread, strict=True))
        ]
        logs = np.cumsum(rises[-1], -1) - rises[-1]
        if len(rises) == 2:
            logs = logs + (np.cumsum(rises[0][:, :1], 0) - rises[0][:, :1])
        for axis, rise in enumerate(rises):
            gaps = abs(np.roll(logs, -1, axis) - logs - rise)
            if (
                gaps if self.scheme.periodic else np.delete(gaps, -1, axis)
            ).max() > 1e-9 + 1e-13 * abs(logs).max():
                return None
        return logs

    def _solved(self) -> np.ndarray:
        """Inverse iteration. Two starts end apart if rounding hides the rates across a barrier."""
        generator = self.generator()
        shift, n = -1e-13 * np.median(generator.data[0]), generator.shape[0]
        solve = splu(
            (shift * sparse.eye_array(n) - generator).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
        ).solve
        masses = np.stack(
            [
                np.ones(n),
                np.arange(n) ** 3.0 + np.arange(n) % self.scheme.grid.cells[-1] * n**3 / 50,
            ],
            1,
        )
        for _ in range(3):
            masses = abs(solve(masses))
            masses /= masses.sum(0)
        if abs(masses[:, 0] - masses[:, 1]).sum() > 1e-7:
            raise InputError(
                "the wells exchange mass too slowly to be weighed on a grid; if the drift is a "
                "gradient, write the model as MeanFieldLangevin, or raise the noise"
            )
        return np.log(masses[:, 0].clip(1e-300))
