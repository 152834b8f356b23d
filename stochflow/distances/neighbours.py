"""Densities estimated from nearest neighbours."""

import math

import numpy as np
from scipy.special import digamma

from stochflow.distances import line
from stochflow.jit import reduction
from stochflow.laws import Measure
from stochflow.numerics.compiled import array
from stochflow.numerics.elementary import any_log, log
from stochflow.numerics.nearest import nearest

_NEIGHBOURS = 4
RESOLUTION = 1e-12  # an atom counts as this wide, relative to its size: large, but finite


def support(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The points that have weight, and their weights."""
    x = array(mu.points, mu.size, -1)
    if mu.equal_weights:
        return x, np.full(len(x), 1 / len(x))
    w = array(mu.weights, -1)
    return x[w > 0], w[w > 0]


def mean_log_density(source: Measure, at: Measure) -> float:
    """The mean over `at` of the log density of `source`, from the ball that holds k neighbours."""
    own, period = source is at, at.space.period
    x, w = support(at)
    y, v = (x, w) if own else support(source)
    # Unequal weights make the mass of a small ball noisy, and its logarithm biased.
    extra = 0 if source.equal_weights else round(25 * (len(v) * (v @ v) - 1))
    d, k = x.shape[1], min(_NEIGHBOURS + extra, 128, len(y) - own)
    x, scale, floor = _standardised(x, w, period is not None)
    if k == 0:
        return -d * math.log(floor)
    squares, found = nearest(x if own else y / scale, x, k, period)
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    mass = digamma(k) - digamma(len(y) + 1 - own)
    if not source.equal_weights:
        mass += w @ np.log(v[found].mean(1) * len(y))
    return float(mass - ball - _mean_log_volume(squares, w, scale, floor))


@reduction
def _standardised(
    x: np.ndarray, w: np.ndarray, periodic: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """The points in units of each coordinate's spread; those units; and the least radius.

    With one unit for all coordinates, the balls would not fit a stretched cloud.
    """
    (n, d), out = x.shape, np.empty_like(x)
    mean, scale, largest, varied = np.zeros(d), np.zeros(d), np.zeros(d), not periodic
    for i in range(n):
        for k in range(d):
            mean[k] += w[i] * x[i, k]
            largest[k] = max(largest[k], abs(x[i, k]))
    for i in range(n):
        for k in range(d):
            scale[k] += w[i] * (x[i, k] - mean[k]) * (x[i, k] - mean[k])
    for k in range(d):
        varied &= scale[k] != 0
    reach = 0.0
    for k in range(d):
        scale[k] = math.sqrt(scale[k]) if varied else 1.0
        reach = max(reach, largest[k] / scale[k])
    for i in range(n):
        for k in range(d):
            out[i, k] = x[i, k] / scale[k]
    return out, scale, RESOLUTION * (reach or 1.0)


@reduction
def _mean_log_volume(squares: np.ndarray, w: np.ndarray, scale: np.ndarray, floor: float) -> float:
    total, least = 0.0, 2 * any_log(floor)
    for i in range(len(w)):
        total += w[i] * max(any_log(squares[i]), least)
    total *= len(scale) / 2
    for unit in scale:
        total += any_log(unit)
    return total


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
