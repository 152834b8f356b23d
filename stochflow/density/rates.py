"""The rates of jumps between cells, by the scheme of Scharfetter and Gummel (1969).

They are non-negative, so mass keeps its sum and its sign. For a Langevin dynamics they are in
detailed balance with the Gibbs law of the cells.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from stochflow.density.grid import Grid
from stochflow.density.markov import Generator, propagate
from stochflow.errors import InputError
from stochflow.jit import inline, serial
from stochflow.numerics.elementary import decay, horner

_BERNOULLI = (1.0, 1 / 12, -1 / 720, 1 / 30240, -1 / 1209600)


def normalised(logs: np.ndarray) -> np.ndarray:
    """Log masses, shifted so that the masses sum to one."""
    logs = logs - logs.max()
    logs -= np.log(np.exp(logs).sum())
    return logs


def ahead(values: np.ndarray, axis: int) -> np.ndarray:
    """The value of the next cell along an axis. The first cell follows the last."""
    before = (slice(None),) * axis
    return np.concatenate([values[*before, 1:], values[*before, :1]], axis)


class Rates:
    """The jumps for one time and law.

    `spread` is the diffusivity, `[d, *cells]` or one number for each axis. `field` is the drift
    over the diffusivity, `[d, *cells]`, or else the log masses of a Gibbs law, `[*cells]`.
    """

    pivoting = 0.0
    """Rates that are not negative need none, and keep their tiny masses best without."""

    def __init__(self, grid: Grid, periodic: bool, spread: np.ndarray, field: np.ndarray) -> None:
        self.grid, self.periodic, self.spread, self.field = grid, periodic, spread, field
        self.gibbs = field if field.ndim == grid.dimension else None

    def equals(self, other: "Rates") -> bool:
        """Whether the coefficients are the same to the last bit."""
        return np.array_equal(self.field, other.field) and np.array_equal(self.spread, other.spread)

    def is_like(self, other: "Rates") -> bool:
        """Whether they are of one kind, so that they can be blended."""
        shapes = [(rates.field.shape, rates.spread.shape) for rates in (self, other)]
        return type(self) is type(other) and shapes[0] == shapes[1]

    def sample(self, cells: np.ndarray) -> np.ndarray:
        """The drift and the diffusivity in some cells, in one row."""
        spread, field = (
            self.spread.reshape(len(self.spread), -1),
            self.field.reshape(-1, self.grid.size),
        )
        spread = spread.take(cells, 1, mode="clip")
        return np.r_[spread[: len(field)] * field.take(cells, 1, mode="clip"), spread].ravel()

    @staticmethod
    def blend(parts: Sequence["Rates"], weights: np.ndarray) -> "Rates":
        """The rates whose drift and diffusivity are this combination. The weights sum to one."""

        def mixed(arrays: list[np.ndarray]) -> np.ndarray:
            total = arrays[-1].copy()
            for array, weight in zip(arrays[:-1], weights[:-1], strict=True):
                _add_change(weight, array.ravel(), arrays[-1].ravel(), total.ravel())
            return total

        last = parts[-1]
        if all(np.array_equal(part.spread, last.spread) for part in parts):
            return last.replaced(last.spread, mixed([part.field for part in parts]))
        spread = np.maximum(mixed([part.spread for part in parts]), last.spread / 10)
        axes = 0 if last.gibbs is not None else slice(None)
        drift = mixed([part.field * part.spread[axes] for part in parts])
        return last.replaced(spread, drift / spread[axes])

    def replaced(self, spread: np.ndarray, field: np.ndarray) -> "Rates":
        """Rates of this kind with other coefficients."""
        return Rates(self.grid, self.periodic, spread, field)

    @functools.cached_property
    def peclet(self) -> list[np.ndarray]:
        """For each axis, ∫ drift / diffusivity to the next cell."""
        if self.gibbs is not None:
            return [ahead(self.gibbs, axis) - self.gibbs for axis in range(self.gibbs.ndim)]
        slopes = enumerate(zip(self.field, self.grid.spacing, strict=True))
        return [(s + ahead(s, axis)) * (h / 2) for axis, (s, h) in slopes]

    @functools.cached_property
    def generator(self) -> Generator:
        """A, with dm/dt = A m. It is the adjoint of `Dynamics.generator` up to O(spacing²)."""
        grid, offsets = self.grid, [0]
        diagonals = np.zeros(
            (1 + grid.dimension * (4 if self.periodic else 2), self.peclet[0].size)
        )
        for axis, (n, h) in enumerate(zip(grid.cells, grid.spacing, strict=True)):
            stride, first = grid.cells[-1] if axis < grid.dimension - 1 else 1, len(offsets)
            offsets += [stride, -stride] + [stride * (n - 1), -stride * (n - 1)] * self.periodic
            coefficients = self.peclet[axis].ravel(), self.spread[axis].ravel() / (h * h)
            _jumps(*coefficients, n, stride, diagonals[first : len(offsets)], diagonals[0])
        return Generator(diagonals, np.array(offsets), -diagonals[0].min())

    def propagate(self, masses: np.ndarray, time: float) -> np.ndarray:
        """The masses after `time` at these rates."""
        return propagate(self.generator, masses, time)

    def log_equilibrium(self) -> np.ndarray:
        """The log masses that these rates would keep. Logarithms resolve any barrier."""
        logs = self.gibbs if self.gibbs is not None else self._balanced()
        logs = np.log(self._kept_masses().clip(1e-300)) if logs is None else logs.ravel()
        return normalised(logs)

    def _balanced(self) -> np.ndarray | None:
        """The solution with no flux, if there is one."""
        rises = [
            p + np.log(s / ahead(s, axis))
            for axis, (p, s) in enumerate(zip(self.peclet, self.spread, strict=True))
        ]
        logs = np.cumsum(rises[-1], -1) - rises[-1]
        if len(rises) == 2:
            logs = logs + (np.cumsum(rises[0][:, :1], 0) - rises[0][:, :1])
        for axis, rise in enumerate(rises):
            gaps = abs(ahead(logs, axis) - logs - rise)
            if (gaps if self.periodic else np.delete(gaps, -1, axis)).max() > 1e-9 + 1e-13 * abs(
                logs
            ).max():
                return None
        return logs

    def _kept_masses(self) -> np.ndarray:
        """Inverse iteration. Two starts end apart if rounding hides the rates across a barrier."""
        generator = self.generator.matrix()
        shift, n = -1e-13 * np.median(generator.diagonal()), generator.shape[0]
        solve = splu(
            (shift * sparse.eye_array(n) - generator).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=self.pivoting,
        ).solve
        masses = np.stack(
            [
                np.ones(n),
                np.arange(n) ** 3.0 + np.arange(n) % self.grid.cells[-1] * n**3 / 50,
            ],
            1,
        )
        for _ in range(3):
            masses = solve(masses)
            masses /= masses.sum(0)
        if abs(masses[:, 0] - masses[:, 1]).sum() > 1e-7:
            raise InputError(
                "the wells exchange mass too slowly to be weighed on a grid; if the drift is a "
                "gradient, write the model as MeanFieldLangevin, or raise the noise"
            )
        return masses[:, 0]


@serial
def _add_change(weight: float, values: np.ndarray, base: np.ndarray, total: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += weight * (values[i] - base[i])


@inline
def _bernoulli(x: float) -> float:
    """x / (eˣ − 1) for x ≥ 0."""
    return horner(x * x, _BERNOULLI) - 0.5 * x if x < 0.1 else x * decay(x) / (1 - decay(x))


@serial
def _jumps(
    peclet: np.ndarray, rates: np.ndarray, n: int, stride: int, out: np.ndarray, main: np.ndarray
) -> None:
    """The jumps along an axis of n cells: back and forth, and then across a periodic seam."""
    size, varying, rate = len(peclet), len(rates) > 1, rates[0]
    back, forth, returns = out[0], out[1], np.empty(len(peclet))
    for i in range(size):
        slower = _bernoulli(abs(peclet[i]))
        forth[i] = (slower + max(peclet[i], 0.0)) * (rates[i] if varying else rate)
        returns[i] = slower + max(-peclet[i], 0.0)
    later, theirs = back[stride:], rates[stride:]
    for i in range(size - stride):
        later[i] = returns[i] * (theirs[i] if varying else rate)
    for line in range(0, size, n * stride):
        for first in range(line, line + stride):
            last = first + (n - 1) * stride
            if len(out) > 2:
                out[2, last] = forth[last]
                out[3, first] = returns[last] * (rates[first] if varying else rate)
            back[first] = forth[last] = 0.0
    for row in out:
        for i in range(size):
            main[i] -= row[i]
