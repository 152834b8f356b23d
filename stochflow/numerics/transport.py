"""∫ |F⁻¹(u) − G⁻¹(u)|^p du between a staircase and a piecewise linear quantile function."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.compiled import inline, serial

_GAUSS = 12**-0.5


class Quantiles(NamedTuple):
    """Piece j ends at the level `levels[j]`, and rises from `starts[j]` with `slopes[j]`."""

    levels: Tensor
    starts: Tensor
    slopes: Tensor | None = None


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
            u, i = levels[i], i + np.uint64(1)
        z = x[i] - y
        total += (end - u) * _mean_power(z - slope * (u - origin), z - slope * (end - origin), p)
        u = end
    return total


def plain_cost(mine: Quantiles, theirs: Quantiles, p: float) -> Tensor:
    """`merged_cost` in torch, which autograd can follow."""
    ends = torch.cat([mine.levels, theirs.levels]).sort().values
    begins = torch.nn.functional.pad(ends[:-1], (1, 0))
    i, j = (torch.searchsorted(q.levels, ends).clamp(max=len(q.levels) - 1) for q in (mine, theirs))
    z = mine.starts[i] - theirs.starts[j]
    if theirs.slopes is None:
        return ((ends - begins) * z.abs() ** p).sum()
    origin = torch.nn.functional.pad(theirs.levels, (1, 0))[j]
    a, b = (z - theirs.slopes[j] * (u - origin) for u in (begins, ends))
    wide = (b - a).abs() > 1e-3 * (a + b).abs()
    exact = (b * b.abs() ** p - a * a.abs() ** p) / ((p + 1) * torch.where(wide, b - a, 1))
    gauss = sum(((a + b) / 2 + sign * _GAUSS * (b - a)).abs() ** p for sign in (-1, 1)) / 2
    return ((ends - begins) * torch.where(wide, exact, gauss)).sum()
