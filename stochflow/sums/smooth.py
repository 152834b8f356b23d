"""Sums of a smooth function of x − y, on the coarsest grid that is shown to reproduce it."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.memo import per_run
from stochflow.sums import costs
from stochflow.sums.grid import MAX_CELLS, ORDER, Grid, Lattice, bounds, fft_size, grid_sum
from stochflow.sums.structures import SmoothProfile
from stochflow.sums.tiles import tiled_sum

TOLERANCE = 2e-9
"""The error that a grid may have, relative to the largest value and to the largest slope."""

_MARGIN = 56  # cells over which the splines' inverse filter forgets the edge of the samples
_LEVELS, _STENCIL = np.arange(5, 24), np.arange(ORDER + 1) - ORDER // 2


def smooth_sum(
    term: SmoothProfile,
    gradient: bool,
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    period: float | None = None,
) -> np.ndarray | None:
    """The sum for one replica, or `None` if no grid is both fine enough and cheap enough."""
    (n, d), m, box = y.shape, len(x), bounds(y, x)
    budget = costs.pairs(n, m, d) * (4 if period else 1)  # a torus has images to sum as well
    grid = smooth_grid(
        term, box[1] - box[0], period, lambda g: costs.grid(g.shape, n + m) <= budget
    )
    return None if grid is None else grid_sum(y, w, x, box, *grid, gradient)


def smooth_grid(
    term: SmoothProfile, extent: np.ndarray, period: float | None, pays: Callable[[Lattice], bool]
) -> Grid | None:
    """The coarsest grid that is fine enough for points that span `extent`, if it `pays`."""
    for lattice in _lattices(term, extent, period):
        if math.prod(lattice.shape) > MAX_CELLS or not pays(lattice):
            break
        if (transfer := _transfer(term, *lattice)) is not None:
            return lattice, transfer
    return None


def _lattices(term: SmoothProfile, extent: np.ndarray, period: float | None) -> Iterator[Lattice]:
    """Finer and finer lattices for points that span `extent`, if they may be fine enough."""
    if np.isfinite(extent).all():
        width = period or 2.0 ** math.ceil(math.log2(extent.max() or 1))
        for level in _smooth_levels(term, width, len(extent)):
            h = width / 2**level
            cells = [
                2**level if period else fft_size(2 * (e / h + _MARGIN + ORDER + 2)) for e in extent
            ]
            yield Lattice(tuple(cells), (h,) * len(extent), period is not None)


@per_run
@torch.no_grad()
def _smooth_levels(term: SmoothProfile, width: float, dimension: int) -> list[int]:
    """At a kink at zero, a difference of high order stays as large as one of the first."""
    spacings = width / 2.0**_LEVELS
    nodes = spacings[:, None, None] * _STENCIL[:, None] * np.ones(dimension)
    samples = term.profile(torch.from_numpy(nodes)).numpy(force=True)
    with np.errstate(invalid="ignore"):
        steepest = (np.ptp(samples, 1) / spacings).max()
        return _LEVELS[abs(np.diff(samples, ORDER)[:, 0]) <= 0.01 * steepest * spacings].tolist()


@per_run
@torch.no_grad()
def _transfer(
    term: SmoothProfile, shape: tuple[int, ...], spacing: tuple[float, ...], periodic: bool
) -> Tensor | None:
    """The profile's spectrum, if the lattice is fine enough."""
    lattice = Lattice(shape, spacing, periodic)
    offsets = lattice.offsets()
    samples = term.profile(torch.from_numpy(offsets)).numpy(force=True)
    if not np.isfinite(samples).all():
        return None
    transfer, ascending = lattice.transfer(samples), np.fft.fftshift(offsets, range(len(shape)))
    return (
        transfer if _reproduces(term, lattice, transfer) and term.resolved_by(ascending) else None
    )


def _reproduces(term: SmoothProfile, lattice: Lattice, transfer: Tensor) -> bool:
    """Compare with the exact sum, between the corners and a point in every cell."""
    cells = [n if lattice.periodic else n // 2 - _MARGIN - ORDER for n in lattice.shape]
    axes = [
        (np.arange(n) + 0.618 * np.arange(n) % 1) * h
        for n, h in zip(cells, lattice.spacing, strict=True)
    ]
    x = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(cells))
    corners = np.array(list(itertools.product(*((a[0], a[-1]) for a in axes))))
    y, w = corners + 0.3 * np.array(lattice.spacing), np.ones(len(corners))

    def pairs(a: Tensor, b: Tensor) -> Tensor:
        return term.profile(a[:, None] - b)

    for gradient in (False, True):
        exact = tiled_sum(pairs, gradient, *map(torch.from_numpy, (x, y, w))).numpy(force=True)
        fast = grid_sum(y, w, x, bounds(y, x), lattice, transfer, gradient).reshape(exact.shape)
        if not abs(fast - exact).max() <= TOLERANCE * abs(exact).max():
            return False
    return True
