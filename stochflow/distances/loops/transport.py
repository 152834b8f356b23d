"""∫ |F⁻¹(u) − G⁻¹(u)|^p du between a staircase and a piecewise linear quantile function."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.jit import inline, reduction, serial

_GAUSS, _STRIDE = 12**-0.5, np.uint64(16)

LIGHT = 1e-12
"""A weight below this is lost in a sum of weights. Such atoms probe a first variation."""


class Quantiles(NamedTuple):
    """Piece j ends at the level `levels[j]`, and rises from `starts[j]` with `slopes[j]`.

    A staircase has the `masses` of its atoms, which its levels hold only up to rounding.
    """

    levels: Tensor
    starts: Tensor
    slopes: Tensor | None = None
    masses: Tensor | None = None

    def in_units(self, unit: float, device: torch.device) -> "Quantiles":
        """The quantiles of X / unit, on a device."""
        return Quantiles(
            self.levels.to(device),
            self.starts.to(device) / unit,
            None if self.slopes is None else self.slopes.to(device) / unit,
            None if self.masses is None else self.masses.to(device),
        )


@inline
def _mean_power(a: float, b: float, p: float) -> float:
    """The mean of |z|^p as z runs from a to b."""
    if p == 2:
        return (a * a + a * b + b * b) * (1 / 3)
    if p == 1:
        return 0.5 * abs(a + b) if a * b >= 0 else 0.5 * (a * a + b * b) / abs(a - b)
    if abs(b - a) > 1e-3 * abs(a + b):
        return (b * abs(b) ** p - a * abs(a) ** p) / ((p + 1) * (b - a))
    middle, offset = 0.5 * (a + b), _GAUSS * (b - a)
    return 0.5 * (abs(middle - offset) ** p + abs(middle + offset) ** p)


@reduction
def _whole_atoms(
    levels: np.ndarray, x: np.ndarray, y: float, slope: float, origin: float, p: float
) -> float:
    """The integral over the atoms after the first, all within one piece."""

    def term(i: int, power: float) -> float:
        z, low, high = x[i + 1] - y, levels[i] - origin, levels[i + 1] - origin
        return (levels[i + 1] - levels[i]) * _mean_power(z - slope * low, z - slope * high, power)

    total = 0.0
    if p == 2:  # a loop vectorises only once the power is known
        for i in range(len(x) - 1):
            total += term(i, 2.0)
    elif p == 1:
        for i in range(len(x) - 1):
            total += term(i, 1.0)
    else:
        for i in range(len(x) - 1):
            total += term(i, p)
    return total


@serial
def merged_cost(
    levels: np.ndarray,
    x: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    slopes: np.ndarray,
    p: float,
) -> float:
    """The integral, by one pass over both sets of levels. Empty `slopes` mean a staircase."""
    total, u, i = 0.0, 0.0, np.uint64(0)
    last = np.uint64(len(x) - 1)
    for j in range(len(starts)):
        slope, y, end = slopes[j] if len(slopes) else 0.0, starts[j], ends[j]
        origin = u
        while i < last and levels[i] <= end:
            z = x[i] - y
            total += (levels[i] - u) * _mean_power(
                z - slope * (u - origin), z - slope * (levels[i] - origin), p
            )
            run = i
            while run + _STRIDE < last and levels[run + _STRIDE] <= end:
                run += _STRIDE
            if run > i:
                atoms = slice(np.int64(i), np.int64(run) + 1)
                total += _whole_atoms(levels[atoms], x[atoms], y, slope, origin, p)
            u, i = levels[run], run + np.uint64(1)
        z = x[i] - y
        total += (end - u) * _mean_power(z - slope * (u - origin), z - slope * (end - origin), p)
        u = end
    return total


@reduction
def row_costs(
    levels: np.ndarray,
    x: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    slopes: np.ndarray,
    p: float,
) -> np.ndarray:
    """`merged_cost` for each row. A matrix of one row serves for all, as do the `slopes`."""
    out = np.empty(max(len(x), len(starts)))
    for r in range(len(out)):
        mine, a = levels[r % len(levels)], x[r % len(x)]
        theirs, b = ends[r % len(ends)], starts[r % len(starts)]
        apart = len(a) != len(b) or len(slopes) > 0 or (p != 1 and p != 2)
        total = mine[0] * abs(a[0] - b[0]) ** p
        for i in range(0 if apart else len(a) - 1):  # equal levels pair the atoms off
            gap = abs(a[i + 1] - b[i + 1])
            total += (mine[i + 1] - mine[i]) * (gap * gap if p == 2 else gap)
            apart |= mine[i] != theirs[i]
        out[r] = merged_cost(mine, a, theirs, b, slopes, p) if apart else total
    return out


def plain_cost(mine: Quantiles, theirs: Quantiles, p: float) -> Tensor:
    """`merged_cost` in torch, which autograd can follow."""
    ends, source = torch.cat([mine.levels, theirs.levels]).sort(stable=True)
    begins = torch.nn.functional.pad(ends[:-1], (1, 0))
    # Counting breaks ties between levels as the sort did, so pieces of no length are right too.
    ends_mine = source < len(mine.levels)
    i = (ends_mine.cumsum(0) - ends_mine.long()).clamp(max=len(mine.levels) - 1)
    j = ((~ends_mine).cumsum(0) - (~ends_mine).long()).clamp(max=len(theirs.levels) - 1)
    lengths = ends - begins
    for masses, index, own in ((mine.masses, i, ends_mine), (theirs.masses, j, ~ends_mine)):
        if masses is not None:
            lengths = torch.where(own & (masses[index] < LIGHT), masses[index], lengths)
    z = mine.starts[i] - theirs.starts[j]
    if theirs.slopes is None:
        return (lengths * _power(z, p)).sum()
    origin = torch.nn.functional.pad(theirs.levels, (1, 0))[j]
    a, b = (z - theirs.slopes[j] * (u - origin) for u in (begins, ends))
    wide = (b - a).abs() > 1e-3 * (a + b).abs()
    exact = (b * _power(b, p) - a * _power(a, p)) / ((p + 1) * torch.where(wide, b - a, 1))
    gauss = sum(_power((a + b) / 2 + sign * _GAUSS * (b - a), p) for sign in (-1, 1)) / 2
    return (lengths * torch.where(wide, exact, gauss)).sum()


def _power(z: Tensor, p: float) -> Tensor:
    """|z|^p. `abs` would hide the square's curvature at zero."""
    return z * z if p == 2 else z.abs() ** p
