"""Fluxes for a dynamics that has no noise in one coordinate.

There Scharfetter and Gummel's scheme is upwinding, of first order, and it adds more diffusion than
weak noise does in the other coordinate. So the drift is carried by upwind-biased differences of
third order, and the noise by central ones. No linear scheme of that order keeps the sign: where the
density is steep, some masses are slightly negative.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stochflow.density.grid import Grid
from stochflow.density.markov import rational
from stochflow.density.rates import Rates

CLOSED, PERIODIC, MIRROR = "closed", "periodic", "mirror"
"""What an end of an axis does. A mirror sends the mass back with the other coordinate reversed."""

# The weights of the four cells around a face in its flux: of drift × mass, of mass times the speed
# at the face, and of diffusivity × mass / spacing. The face next to a closed end has only two.
_INNER = np.array([[-1, 7, 7, -1], [-1, 3, -3, 1], [0, 12, -12, 0]]) / 12
_BESIDE_END = np.array([[0, 1, 1, 0], [0, 1, -1, 0], [0, 2, -2, 0]]) / 2

_SERIES_JUMPS = 4.0  # in one Taylor series, whose terms then stay small enough to add up
_MOST_SERIES = 3000  # beyond them, a factorisation is tried first
_ROUNDED_OFF = 1e-10  # share of the largest mass, around which the logarithm is rounded off


class Flow(NamedTuple):
    """The generator A, and the greatest rate at which mass leaves a cell."""

    rows: sparse.csr_array
    fastest: float

    def matrix(self) -> sparse.csr_array:
        """A as a sparse matrix."""
        return self.rows


class Transport(Rates):
    """The fluxes for one time and law, on a plane. `ends` has a pair for each axis."""

    pivoting = 0.01

    def __init__(
        self, grid: Grid, ends: tuple[tuple[str, str], ...], spread: np.ndarray, field: np.ndarray
    ) -> None:
        super().__init__(grid, False, spread, field)
        self.ends = ends

    def replaced(self, spread: np.ndarray, field: np.ndarray) -> "Transport":
        return Transport(self.grid, self.ends, spread, field)

    @functools.cached_property
    def generator(self) -> Flow:  # type: ignore[override]
        """A, with dm/dt = A m."""
        spread = np.broadcast_to(self.spread, self.field.shape)
        axes = (
            self._along(k, (self.field[k] * spread[k]).ravel(), spread[k].ravel()) for k in (0, 1)
        )
        columns, values = (np.concatenate(parts, -1) for parts in zip(*axes, strict=True))
        starts = np.arange(0, values.size + 1, values.shape[-1])
        rows = sparse.csr_array((values.ravel(), columns.ravel(), starts), (self.grid.size,) * 2)
        return Flow(rows, abs(values).sum(-1).max() / 2)

    def _along(self, axis: int, drift: np.ndarray, spread: np.ndarray) -> list[np.ndarray]:
        """The five cells that feed each cell along this axis, and their rates, `[*cells, 5]`."""
        cells, signs, weights = _stencil(self.grid.cells, axis, self.ends[axis])
        h, faces = self.grid.spacing[axis], self.grid.cells[axis] + 1
        drift, spread = drift[cells] * signs, spread[cells] / h
        speed = abs(drift[1:-2] + drift[2:-1]) / 2
        rates = np.zeros((5, faces - 1, cells.shape[1]))
        for k, (carried, damped, spreads) in enumerate(weights):
            near = slice(k, k + faces)
            flux = (carried * drift[near] + damped * speed + spreads * spread[near]) / h
            rates[k] += flux[:-1]
            rates[k + 1] -= flux[1:]
        feeding = np.stack([cells[k : k + faces - 1] for k in range(5)])
        return [part.transpose(1 + axis, 2 - axis, 0) for part in (feeding, rates)]

    def propagate(self, masses: np.ndarray, time: float) -> np.ndarray:
        """exp(time · A) masses, by Taylor's series. The spectrum of A is far from the real line."""
        matrix, fastest = self.generator
        count = math.ceil(fastest * time / _SERIES_JUMPS)
        if count > _MOST_SERIES:
            if np.isfinite(later := rational(self.generator, masses, time)).all():
                return later / later.sum()
            return self.propagate(self.propagate(masses, time / 2), time / 2)
        for _ in range(count):
            term, masses, power = masses, masses.copy(), 0
            while abs(term).sum() > 1e-13:
                power += 1
                masses += (term := matrix @ term * (time / count / power))
        return masses

    def log_equilibrium(self) -> np.ndarray:
        masses = self._kept_masses()
        masses = masses + np.hypot(masses, _ROUNDED_OFF * masses.max())
        return np.log((masses / masses.sum()).clip(1e-300))


@functools.lru_cache(maxsize=8)
def _stencil(shape: tuple[int, ...], axis: int, ends: tuple[str, str]) -> tuple[np.ndarray, ...]:
    """The cells along an axis with two more past each end, and the sign that their drift has there.

    Also the weights, `[cell around the face, kind of flux, face, 1]`.
    """
    n, inner = shape[axis], np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axis, 0)
    cells = np.pad(inner, [(2, 2), (0, 0)], "wrap" if PERIODIC in ends else "symmetric")
    signs, weights = np.ones((n + 4, 1)), np.tile(_INNER.T[..., None, None], (1, 1, n + 1, 1))
    for end, beyond, (last, beside) in zip(
        ends, (slice(2), slice(-2, None)), ((0, 1), (n, n - 1)), strict=True
    ):
        if end == MIRROR:
            cells[beyond], signs[beyond] = cells[beyond, ::-1], -1
        elif end == CLOSED:
            weights[:, :, last], weights[:, :, beside, 0] = 0, _BESIDE_END.T
    return cells, signs, weights
