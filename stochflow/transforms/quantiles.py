"""Inverts a probability that is known with error bars, in a few rounds of many times each.

An inverter shares its evaluations among nearby times, so a round costs hardly more than a point.
"""

from collections.abc import Callable

import numpy as np

from stochflow.transforms.estimate import Estimate

_ROUND = np.linspace(0, 1, 30)  # As many times as `_EVEN` and `_CLUSTER` have together.
_EVEN = np.linspace(0, 1, 14)[1:-1]
_CLUSTER = np.concatenate([-(4.0 ** np.arange(9)), 4.0 ** np.arange(9)])
_LARGEST = 1e260


def lower_bound(s: np.ndarray, laplace: np.ndarray, q: np.ndarray) -> np.ndarray:
    """A time before each quantile, by Chernoff's bound P(X ≤ t) ≤ exp(st) E exp(−sX)."""
    exponent = np.log(q)[:, None] - np.log(laplace.clip(1e-300))
    return np.maximum(0.9 * (exponent / s).max(-1), 1 / s[-1])


def solve(
    probability: Callable[[np.ndarray, float], Estimate],
    target: np.ndarray,
    sign: int,
    start: np.ndarray,
    rtol: float,
) -> Estimate:
    """The first t after `start` at which `probability(t, rtol)` reaches each `target`.

    It increases if `sign` is 1 and decreases if it is −1. The error bar reaches from the last
    time that is surely too early to the first that is surely late enough.
    """
    low, high = np.zeros(len(target)), np.full(len(target), np.inf)
    # The first round spans less than a factor of four, which one line of an inverter serves.
    value, todo, reach = start.copy(), np.arange(len(target)), 3.99
    t, tolerance = start[:, None] * reach**_ROUND, max(rtol, 1e-3)
    for _ in range(60):
        found, width = probability(t, tolerance), high[todo] - low[todo]
        excess = sign * (found.value - target[todo, None])
        low[todo] = np.maximum(low[todo], np.where(excess < -found.error, t, 0).max(-1))
        high[todo] = np.minimum(high[todo], np.where(excess > found.error, t, np.inf).min(-1))
        guess = _crossing(t, sign * np.log(found.value.clip(1e-300) / target[todo, None]))
        value[todo] = guess.clip(low[todo], high[todo])

        # Search further out while the bracket is open, and within it while that still helps.
        lost = (found.error[:, -1] > abs(excess[:, -1])) & (tolerance < 1e-3)
        unbounded = np.isinf(high[todo]) & (t[:, -1] < _LARGEST) & ~lost
        narrower = high[todo] - low[todo] < 0.7 * width
        wide = high[todo] - low[todo] > rtol * value[todo]
        keep = unbounded | (narrower & wide)
        if not keep.any():
            break
        todo, last, tolerance = todo[keep], t[keep, -1], min(rtol, 1e-4)
        further = last[:, None] * reach**_ROUND
        closed = ~unbounded[keep]
        rows = todo[closed], None
        further[closed] = _within(low[rows], value[rows], high[rows], rtol)
        t, reach = further, min(reach**2, 1e20)
    return Estimate(value, np.maximum(value - low, high - value))


def _within(low: np.ndarray, guess: np.ndarray, high: np.ndarray, rtol: float) -> np.ndarray:
    """Times spread over a bracket, and ever closer on both sides of the guess."""
    nearest = np.maximum(0.4 * rtol * guess, 1e-7 * (high - low))
    low = np.maximum(low, 1e-3 * high)
    times = np.hstack([low + (high - low) * _EVEN, guess + nearest * _CLUSTER])
    return np.sort(times.clip(low, high))


def _crossing(t: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Where each increasing row of `gap` passes zero, by the secant."""
    after = (gap < 0).sum(-1, keepdims=True).clip(1, t.shape[-1] - 1)
    t0, t1, g0, g1 = (np.take_along_axis(x, after + j, -1)[:, 0] for x in (t, gap) for j in (-1, 0))
    return t0 + (t1 - t0) * (-g0 / np.maximum(g1 - g0, 1e-300)).clip(0, 1)
