"""A lower bound on KL between two samples, from the mass of one that the other does not cover.

Beyond the edge of a sample, nearest neighbours see a density that falls only as a power, so their
estimate of KL can read zero for a cloud that is far too wide. But KL is at least the divergence of
any statistic, and the distance to ν's points is one that tells the two apart.
"""

import numpy as np
from scipy.special import xlogy

from stochflow.distances.loops.nearest import nearest
from stochflow.distances.neighbours import support
from stochflow.laws import Measure

_NEIGHBOURS, _PROBES = 16, 1000
_MARGIN = 1.3  # The balls about a lattice's own points and about others differ less in volume.
_CHANCE = 4.0  # times 1/N + 1/M: what the bins may show between equal laws


def least_divergence(mu: Measure, nu: Measure) -> float:
    """A value that KL(μ ‖ ν) exceeds, or a negative number if the samples show none."""
    from scipy.optimize import isotonic_regression

    points, weights = support(nu)
    neighbours = min(_NEIGHBOURS, len(points) // 4)
    if neighbours < 2:
        return -np.inf
    period, spread = nu.space.period, points.std(0)
    scale = spread if period is None and spread.all() else 1.0

    def radii(x: np.ndarray, w: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The squared distances of some points to their k-th neighbour in ν, and their weights."""
        rows = np.random.default_rng(0).permutation(len(x))[:_PROBES]
        return nearest(points / scale, x[rows] / scale, k, period)[0], w[rows] / w[rows].sum()

    mine, v = radii(*support(mu), neighbours)
    theirs, w = radii(points, weights, neighbours + 1)  # each point finds itself
    limits = np.sort(theirs)[-np.unique(np.geomspace(1, len(theirs) / 2, 12).astype(int))]
    p = ((mine > _MARGIN ** (2 / mu.dimension) * limits[:, None]) @ v).clip(max=1)
    q = ((theirs >= limits[:, None]) @ w + w @ w).clip(max=1)
    p, q = (np.diff(tails, prepend=0, append=1) for tails in (p, q))
    # The tails of μ are at least these, so only a ratio that falls towards ν's points is proved.
    ratios = isotonic_regression(p / q.clip(1e-12), weights=q.clip(1e-12), increasing=False).x
    return float(q @ xlogy(ratios, ratios) - _CHANCE * (v @ v + w @ w))
