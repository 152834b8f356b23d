"""Sums of a Gaussian in up to three dimensions: on a grid, or on several for scattered points."""

import functools
import math
from collections.abc import Callable

import numba
import numpy as np
from torch import Tensor

from stochflow.jit import reduction
from stochflow.numerics.compiled import Loop, share
from stochflow.numerics.elementary import decay
from stochflow.sums import costs
from stochflow.sums.grid import MAX_CELLS, ORDER, Grid, Lattice, bounds, fft_size, grid_sum
from stochflow.sums.structures import GaussianProfile

REACH = 8.2
"""Beyond this many length scales, a Gaussian is below 3e-15. So is its spectrum."""


def gaussian_sum(
    term: GaussianProfile, gradient: bool, x: np.ndarray, y: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """The sum for one replica, as `[M, 1]` or `[M, d]`. Widely spread points are cut apart."""
    (n, d), m, box, lengths = y.shape, len(x), bounds(y, x), np.array(term.lengths)
    out = np.zeros((m, d if gradient else 1))
    spans = (box[1] - box[0]) / lengths
    if not np.isfinite(spans).all():
        return out + np.nan
    by_pairs, by_grid = costs.pairs(n, m, d), math.inf
    if math.prod((lattice := lattice_for(spans, lengths)).shape) <= MAX_CELLS:
        by_grid = costs.grid(lattice.shape, n + m)
    wasteful = min(by_pairs, by_grid) > 1e6 + (n + m) * 2 * ORDER**d
    if wasteful and spans.max() > 4 * REACH:
        axis = int(spans.argmax())
        margins = np.array([-REACH, REACH]) * lengths[axis]
        for side in _halves(x[:, axis], box[:, axis].mean()):
            low, high = bounds(targets := x[side], targets)[:, axis] + margins
            if (near := (low <= y[:, axis]) & (y[:, axis] <= high)).any():
                out[side] = gaussian_sum(term, gradient, targets, y[near], w[near])
        return out
    if by_grid < by_pairs:
        return grid_sum(y, w, x, box, lattice, _transfer(lattice, term), gradient)
    columns, rates = np.zeros((3, n)), np.ones(3)
    columns[:d], rates[:d] = y.T, 1 / lengths
    _over_pairs(by_pairs, columns, w * term.height, x, rates, gradient, out)
    return out


def gaussian_grid(
    term: GaussianProfile, extent: np.ndarray, _: float | None, pays: Callable[[Lattice], bool]
) -> Grid | None:
    """One grid for points that span `extent`, if it `pays`."""
    lattice = lattice_for(extent / term.lengths, np.array(term.lengths))
    if math.prod(lattice.shape) > MAX_CELLS or not pays(lattice):
        return None
    return lattice, _transfer(lattice, term)


def _halves(x: np.ndarray, middle: float) -> list[np.ndarray]:
    """Cutting next to the bulk sheds all the outliers on one side at once."""
    bulk = np.quantile(x[:: 1 + len(x) // 1000], [0.02, 0.98])
    right = x > np.clip(middle, *bulk)
    right = right if right.any() else x > middle
    return [side for side in (right, ~right) if side.any()]


def lattice_for(spans: np.ndarray, lengths: np.ndarray) -> Lattice:
    """The error falls as the spacing to the ninth, and the forces in a small cloud are small."""
    widths = spans.clip(1e-6, 1e15).tolist()
    cells_a_length = (8 if len(widths) == 1 else 4.5) * min(1, max(widths) / 2) ** (-1 / 9)
    fineness = math.ceil(2 * cells_a_length) / 2
    shape = [fft_size(max(width + REACH, 2 * REACH) * fineness + ORDER + 2) for width in widths]
    return Lattice(tuple(shape), tuple(lengths / fineness))


@functools.lru_cache(maxsize=8)
def _transfer(lattice: Lattice, term: GaussianProfile) -> Tensor:
    squares = ((lattice.offsets() / term.lengths) ** 2).sum(-1)
    return lattice.transfer(term.height * np.exp(-0.5 * squares))


@reduction
def _at_point(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, rates: np.ndarray
) -> tuple[float, float, float, float]:
    """The sum at one point, and its three slopes in scaled coordinates."""
    d = len(x)
    x0, x1, x2 = x[0], x[1] if d > 1 else 0.0, x[2] if d > 2 else 0.0
    value = first = second = third = 0.0
    for j in range(len(w)):
        a, b, c = (y[0, j] - x0) * rates[0], (y[1, j] - x1) * rates[1], (y[2, j] - x2) * rates[2]
        height = w[j] * decay(0.5 * (a * a + b * b + c * c))
        value += height
        first, second, third = first + height * a, second + height * b, third + height * c
    return value, first, second, third


@Loop
def _over_pairs(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    rates: np.ndarray,
    gradient: bool,
    out: np.ndarray,
) -> None:
    """Regions change size at every step, so this loop is not a generated one."""
    for thread in numba.prange(threads):
        first, last = share(len(x), thread, threads)
        for i in range(first, last):
            sums = _at_point(y, w, x[i], rates)
            for k in range(out.shape[1]):
                out[i, k] = sums[1 + k] * rates[k] if gradient else sums[0]
