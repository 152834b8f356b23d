"""The stationary law of a mean field that acts through a few moments.

For a pair energy of finite rank, as Kuramoto's or Desai and Zwanzig's, the log Gibbs law is affine
in the masses: g(m) = g(m₀) + Σ_k strength_k u_k ⟨u_k, m − m₀⟩. Each evaluation of the model reveals
one of the functions u_k, by a symmetric update of rank one. The fixed point and its stability are
then problems in as many unknowns. Nothing is assumed of the model: the answer counts only once the
formula has foretold the model's value at a random law near it, in every cell.
"""

import math
from typing import NamedTuple

import numpy as np

from stochflow.density.grid import Grid
from stochflow.density.scheme import Scheme
from stochflow.jit import reduction
from stochflow.numerics.elementary import decay

NEUTRAL = 2e-5
"""A gain that exceeds one by less is that of a free symmetry, and no instability."""

_MAX_RANK, _MAX_STEPS, _TILE = 6, 60, 512
_BLOCKS = 16  # along each axis, over which a random law is raised or lowered together


class _Field(NamedTuple):
    """The `base` g(m₀), the functions `[rank, cells]`, and their means under m₀."""

    base: np.ndarray
    functions: np.ndarray
    strengths: np.ndarray
    origin: np.ndarray


def low_rank_point(
    scheme: Scheme, start: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Stable masses near `start`, or `None` if the model has no such form or none were found.

    The problem is solved first on some evenly spread `cells`, and their masses come second.
    """
    if (base := scheme.rates(0.0, start).gibbs) is None:
        return None
    rng, base = np.random.default_rng(0), base.ravel()
    functions, (strengths, origin) = np.empty((_MAX_RANK + 1, len(base))), np.empty((2, _MAX_RANK))
    masses, few = np.empty(len(base)), np.empty(len(cells))
    for rank in range(_MAX_RANK + 1):
        field = _Field(base, functions[:rank], strengths[:rank], origin[:rank])
        thin = field._replace(base=base[cells], functions=field.functions.take(cells, 1))
        levels = _stable_levels(thin, np.zeros(rank), few)
        levels = None if levels is None else _stable_levels(field, levels, masses)
        # While a function is missing there may be no fixed point, but any law will reveal it.
        probe = _shaken(start if levels is None else masses, scheme.grid, rng)
        moments = np.einsum("kn,n", field.functions, probe) - field.origin
        found, miss = scheme.rates(0.0, probe).gibbs, functions[rank]
        if found is None:
            return None
        if _foretells(field, field.strengths * moments, found.ravel(), probe, miss):
            return None if levels is None else (masses, few)
        if rank == _MAX_RANK or not (overlap := np.einsum("n,n", miss, start)):
            return None
        origin[rank], strengths[rank] = overlap, -1 / overlap  # its mean under the probe is zero
    return None


def _shaken(masses: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """The masses times random factors, which vary from cell to cell and also by blocks."""
    shaken = masses.reshape(grid.cells)
    for axis, n in enumerate(grid.cells):
        factors = rng.random(n) + rng.uniform(0.5, 3, _BLOCKS).repeat(-(-n // _BLOCKS))[:n]
        shaken = shaken * (factors[:, None] if axis < grid.dimension - 1 else factors)
    shaken /= shaken.sum()
    return shaken.ravel()


def _stable_levels(field: _Field, levels: np.ndarray, masses: np.ndarray) -> np.ndarray | None:
    """The coefficients of the functions at a stable fixed point, whose `masses` are filled in.

    Newton's steps are damped so that they lead away from an unstable point, as time does.
    """
    for _ in range(_MAX_STEPS):
        mean, covariance = _gibbs(field, levels, masses)
        if not len(levels):
            return levels
        gap = field.strengths * (mean - field.origin) - levels
        slopes = field.strengths[:, None] * covariance
        if not np.isfinite(slopes).all():
            return None
        gains, modes = (slopes[0], np.ones((1, 1))) if len(gap) == 1 else np.linalg.eig(slopes)
        gain, size = gains.real.max(), _deviation(gap, covariance)
        if size > 1e-11:
            shift = max(1, 2 * gain - 1) + min(size, 1) / 4
            step = np.linalg.solve(shift * np.eye(len(gap)) - slopes, gap)
            levels = levels + step / max(1, _deviation(step, covariance))
        elif gain < 1 + NEUTRAL:
            return levels
        else:  # leave towards the start, or else towards the last cells
            mode = modes[:, gains.real.argmax()].real
            mode = mode / _deviation(mode, covariance)
            side = (field.origin - mean) @ mode
            if abs(side) < 1e-6:
                side = (mode @ field.functions - mode @ mean) @ (masses * np.arange(len(masses)))
            levels = levels + math.copysign(0.2, side) * mode
    return None


def _deviation(coefficients: np.ndarray, covariance: np.ndarray) -> float:
    return math.sqrt(abs(coefficients @ covariance @ coefficients))


@reduction
def _gibbs(field: _Field, levels: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the Gibbs law at these levels, and give the functions' mean and covariance."""
    rank, n, u = len(levels), len(masses), field.functions
    top, total, mean, covariance = -math.inf, 0.0, np.zeros(rank), np.zeros((rank, rank))
    for first in range(0, n, _TILE):
        tile = range(np.uint64(first), np.uint64(min(first + _TILE, n)))
        for i in tile:
            masses[i] = field.base[i]
        for k in range(rank):
            level = levels[k]
            for i in tile:
                masses[i] += level * u[k, i]
        for i in tile:
            top = masses[i] if masses[i] > top else top
    for i in range(n):
        masses[i] = decay(top - masses[i])
        total += masses[i]
    for i in range(n):
        masses[i] *= 1 / total
    for k in range(rank):
        total = 0.0
        for i in range(n):
            total += masses[i] * u[k, i]
        mean[k] = total
        for j in range(k + 1):
            total, a, b = 0.0, mean[k], mean[j]
            for i in range(n):
                total += masses[i] * (u[k, i] - a) * (u[j, i] - b)
            covariance[k, j] = covariance[j, k] = total
    return mean, covariance


@reduction
def _foretells(
    field: _Field, levels: np.ndarray, found: np.ndarray, masses: np.ndarray, miss: np.ndarray
) -> bool:
    """Whether the formula gives what was `found`, up to a constant and to rounding.

    What it misses is left in `miss`, with mean zero under the masses.
    """
    n, mean, wrong = len(miss), 0.0, 0
    for i in range(n):
        miss[i] = found[i] - field.base[i]
    for k in range(len(levels)):
        level = levels[k]
        for i in range(n):
            miss[i] -= level * field.functions[k, i]
    for i in range(n):
        mean += masses[i] * miss[i]
    for i in range(n):
        miss[i] -= mean
        wrong += abs(miss[i]) > 1e-10 + 1e-13 * abs(found[i])
    return wrong == 0
