"""Moments as derivatives at zero of the characteristic function, which exists for every law."""

import math

import numpy as np
from numpy.polynomial import chebyshev

from stochflow.transforms.base import Transform
from stochflow.transforms.estimate import Estimate

HIGHEST = 8

_COUNT = 24
_NODES = chebyshev.chebpts1(_COUNT)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _COUNT - 1))
_DERIVATIVES = np.array(
    [chebyshev.chebval(0, chebyshev.chebder(np.eye(_COUNT), k)) for k in range(HIGHEST + 1)]
)


def from_transform(laplace: Transform, scale: float) -> Estimate:
    """E X^k for k = 1 to `HIGHEST`. At s = `scale`, the transform has fallen about halfway.

    A Chebyshev series on the segment from −ir to ir gives them all, with an error from its last
    coefficients. Of many radii r, the most accurate one counts that agrees with all smaller ones:
    a rare large value of X shows only at a small radius.
    """
    order, radii = np.arange(HIGHEST + 1), scale * 2.0 ** np.arange(1, -23, -1)[:, None]
    upper = laplace(1j * radii * _NODES[_COUNT // 2 :])
    with np.errstate(all="ignore"):
        series = np.hstack([upper[:, ::-1].conj(), upper]) @ _TO_SERIES.T
        value = (series @ _DERIVATIVES.T * 1j**order).real / radii**order
        rest = abs(series[:, -6:]).max(-1, keepdims=True) + 2e-16
        error = np.nan_to_num(8 * rest * abs(_DERIVATIVES).sum(-1) / radii**order, nan=math.inf)

        # A heavy tail leaves a power of r, which shows as a drift from one radius to the next.
        gap = abs(value[:, None] - value)
        smaller = np.triu(np.ones((len(radii), len(radii)), bool), 1)[..., None]
        drift = np.where(smaller & (gap > error), gap, 0).max(1)
        total = error + 10 * drift

        # Mass that a radius misses at s = 0 lies far out, and counts only once a radius finds it.
        deficit = abs(value[:, 0] - 1)
        missing = deficit[deficit > 10 * error[:, 0]].max(initial=0)
        if missing:
            total[deficit > 0.1 * missing] = math.inf
    best = total.argmin(0), order
    value, total = value[best][1:], total[best][1:]
    total = np.where(total < 0.1 * value, total, math.inf)
    return Estimate(
        np.nan_to_num(value).clip(0), np.where(np.isinf(total).cumsum(), math.inf, total)
    )
