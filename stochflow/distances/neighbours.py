"""Densities estimated from nearest neighbours."""

import math

import numpy as np
from scipy.special import digamma

from stochflow.distances import line
from stochflow.laws import Measure
from stochflow.numerics.compiled import array, reduction
from stochflow.numerics.elementary import log
from stochflow.numerics.nearest import nearest

_NEIGHBOURS = 4
RESOLUTION = 1e-12  # an atom counts as this wide, relative to its size: large, but finite


def support(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The points that have weight, and their weights."""
    x, w = array(mu.points, mu.size, -1), array(mu.weights, -1)
    return (x, w / w.sum()) if mu.equal_weights else (x[w > 0], w[w > 0])


def mean_log_density(source: Measure, at: Measure) -> float:
    """The mean over `at` of the log density of `source`, from the ball that holds k neighbours."""
    own, period = source is at, at.space.period
    x, w = support(at)
    y, v = (x, w) if own else support(source)
    # Unequal weights make the mass of a small ball noisy, and its logarithm biased.
    wanted = min(_NEIGHBOURS + round(25 * (len(v) * (v @ v) - 1)), 128)
    d, k = x.shape[1], min(wanted, len(y) - own)
    # One scale for each coordinate, or the balls would not fit a stretched cloud.
    spread = np.sqrt(array(at.variance(), d))
    scale = np.ones(d) if period or not spread.all() else spread
    x = x / scale
    floor = RESOLUTION * (max(x.max(), -x.min()) or 1)
    if k == 0:
        return -d * math.log(floor)
    squares, found = nearest(x if own else y / scale, x, k, period)
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1) + np.log(scale).sum()
    mass = digamma(k) - digamma(len(y) + 1 - own)
    if not source.equal_weights:
        mass += w @ np.log(v[found].mean(1) * len(y))
    return float(mass - ball - d * (w @ np.log(np.maximum(np.sqrt(squares), floor))))


def is_sortable(mu: Measure) -> bool:
    """Whether `line_entropies` applies."""
    return mu.dimension == 1 and mu.equal_weights and mu.size > 2 * _NEIGHBOURS


def line_entropies(mu: Measure) -> np.ndarray:
    """−`mean_log_density` for all replicas at once: on the line, a sort finds the neighbours."""
    radii = _mean_log_radii(line.rows(mu)[1], mu.space.period or math.inf)
    return radii + (math.log(2) + digamma(mu.size) - digamma(_NEIGHBOURS))


@reduction
def _mean_log_radii(rows: np.ndarray, period: float) -> np.ndarray:
    """A point and its k nearest neighbours make the run of k + 1 that reaches least far from it."""
    (replicas, n), k = rows.shape, _NEIGHBOURS
    out, z = np.empty(replicas), np.empty(n + 2 * k)
    for r in range(replicas):
        x, total = rows[r], 0.0
        for i in range(k):
            z[i], z[n + k + i] = x[n - k + i] - period, x[i] + period
        for i in range(n):
            z[k + i] = x[i]
        floor = max(RESOLUTION * (max(-x[0], x[-1]) or 1.0), 1e-300)
        for i in range(n):
            radius = math.inf
            for j in range(_NEIGHBOURS + 1):
                radius = min(radius, max(z[i + k] - z[i + j], z[i + j + k] - z[i + k]))
            total += log(max(radius, floor))
        out[r] = total / n if math.isfinite(x[0] + x[-1]) else math.nan
    return out
