"""Transport on the circle: that on the line, after the best turn of one measure's levels."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from stochflow.distances import line
from stochflow.distances.loops.transport import Quantiles, merged_cost, plain_cost


def best_turn(
    levels: np.ndarray, x: np.ndarray, pieces: line.Table, period: float, p: float
) -> tuple[float, float]:
    """The cost is convex in where the circle is cut (Delon, Salomon and Sobolevski, 2010)."""
    n = len(x)
    unrolled = np.concatenate([levels + lap for lap in range(-1, 3)])
    positions = np.concatenate([x + lap * period for lap in range(-1, 3)])

    @functools.cache
    def cost(turn: float) -> float:
        lap = slice(first := np.searchsorted(unrolled, turn, side="right"), first + n + 1)
        return merged_cost(unrolled[lap] - turn, positions[lap], *pieces, p)

    ratio, low, high = (math.sqrt(5) - 1) / 2, -1.0, 1.0
    left, right = high - ratio * 2, low + ratio * 2
    while high - low > 1e-14:
        if cost(left) < cost(right):
            high, right, left = right, left, right - ratio * (right - low)
        else:
            low, left, right = left, right, left + ratio * (high - left)
    # Between staircases the least cost lies at a kink, where two levels meet exactly.
    gaps = (
        unrolled[np.searchsorted(unrolled, pieces[0] + left - 1e-13).clip(max=4 * n - 1)]
        - pieces[0]
    )
    best = min(left, float(gaps[abs(gaps - left).argmin()].clip(-1, 1)), key=cost)
    return best, cost(best)


def followed_cost(
    mine: Quantiles, theirs: Quantiles, turn: float, period: float, p: float
) -> Tensor:
    """The cost at the best `turn`, with derivatives that allow for how that turn moves."""
    levels = mine.levels.numpy(force=True)
    first = np.searchsorted(levels, turn % 1, side="right")
    laps, index = np.divmod(np.arange(first, first + len(levels) + 1), len(levels))
    shift = mine.levels.new_tensor(laps + math.floor(turn))
    unrolled, starts = mine.levels[index] + shift, mine.starts[index] + period * shift
    masses = None if mine.masses is None else mine.masses[index]

    def cost(at: Tensor | float) -> Tensor:
        return plain_cost(Quantiles((unrolled - at).clamp(max=1), starts, None, masses), theirs, p)

    if theirs.slopes is None:
        # Between staircases the best turn lies where two levels meet, and moves with them.
        ends = torch.nn.functional.pad(theirs.levels, (1, 0))
        nearest = torch.searchsorted(ends, unrolled - turn - 1e-12).clamp(max=len(ends) - 1)
        gaps = unrolled - ends[nearest]
        kink = gaps[(gaps - turn).abs().argmin()]
        return cost(turn + (kink - kink.detach()))
    # Against a density it is a smooth minimum, which one Newton step follows to second order.
    at = shift.new_tensor(turn).requires_grad_()
    (slope,) = torch.autograd.grad(cost(at), at, create_graph=True)
    (curvature,) = torch.autograd.grad(slope, at, retain_graph=True)
    return (
        cost(turn) - (slope - slope.detach()) ** 2 / (2 * curvature)
        if curvature > 0
        else cost(turn)
    )
