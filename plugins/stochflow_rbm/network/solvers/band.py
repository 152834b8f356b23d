"""A tail function with a band that holds the truth."""

from typing import NamedTuple

import numpy as np

from stochflow.transforms import Estimate

DEEPEST = 690.0


def depth(tail: np.ndarray) -> np.ndarray:
    """−log of a probability, finite at zero. An exponential tail is a straight line in it."""
    return -np.log(np.clip(tail, np.exp(-DEEPEST), 1.0))


class Band(NamedTuple):
    """P(X > x) at increasing `x` from zero: `middle`, between `low` and `high`. No curve rises."""

    x: np.ndarray
    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray

    def tail(self, x: np.ndarray) -> Estimate:
        """P(X > x)."""
        low, tail, high = (np.exp(-np.interp(x, self.x, depth(p), left=0.0)) for p in self[1:])
        return Estimate(tail * (tail > 1e-200), np.maximum(high - tail, tail - low))

    def inverses(self, depths: np.ndarray) -> list[np.ndarray]:
        """The x at which each of the three curves reaches `depths`."""
        return [np.interp(depths, depth(p), self.x, right=np.inf) for p in self[1:]]

    def quantile(self, q: np.ndarray) -> Estimate:
        """The x with P(X ≤ x) = q."""
        low, x, high = self.inverses(-np.log1p(-q))
        x = np.minimum(x, self.x[-1])
        return Estimate(x, np.maximum(high - x, x - np.minimum(low, x)))
