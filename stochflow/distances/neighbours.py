"""Densities estimated from nearest neighbours."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.special import digamma

from stochflow.distances import line
from stochflow.distances.loops.nearest import nearest
from stochflow.errors import InputError
from stochflow.jit import reduction
from stochflow.laws import Measure
from stochflow.numerics.compiled import array
from stochflow.numerics.elementary import any_log, log

_NEIGHBOURS = 4
FEW_COORDINATES = 3  # Up to here the bias is of the size of the noise, and is not looked for.
_POINTS_PER_AXIS = 1.9  # With fewer, a uniform law's bias of 2 nats hides in the noise.
_OTHER_DISTANCES = "compare laws by MMD, KSD or the sliced Wasserstein distance"
_SLANT = 0.1  # The mutual information of the coordinates, in nats, from which they are rotated.
_MANY_NEIGHBOURS, _COMPARED = 32, 1000  # of the second estimate, and the points that it is made at
_SHAPED, _STRETCHES = 512, 12  # the points that show a neighbourhood's shape, and the most looks
_ROUND = 0.85  # The least variance of the directions to neighbours, as a share of the mean.
RESOLUTION = 1e-12  # an atom counts as this wide, relative to its size: large, but finite


def support(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The points that have weight, and their weights."""
    x = array(mu.points, mu.size, -1)
    if mu.equal_weights:
        return x, np.full(len(x), 1 / len(x))
    w = array(mu.weights, -1)
    return x[w > 0], w[w > 0]


class LogDensity(NamedTuple):
    """An estimate of a mean log density, and how much bias the sample itself shows in it."""

    value: float
    bias: float = 0.0

    def within(self, tolerance: float, what: str, mu: Measure) -> float:
        """The value, unless the bias is over the tolerance."""
        if self.bias > tolerance:
            raise InputError(
                f"{what} cannot be estimated from these {mu.size} points in {mu.dimension} "
                f"dimensions: the bias is {self.bias:.2g} nats or more; use more points, or "
                f"{_OTHER_DISTANCES}"
            )
        return self.value


def _require_dense(size: float, d: int) -> None:
    if d > FEW_COORDINATES and size ** (1 / d) < _POINTS_PER_AXIS:
        raise InputError(
            f"KL and the entropy cannot be estimated from {size:.0f} points in {d} dimensions, "
            f"where no point has near neighbours; use {_POINTS_PER_AXIS}^{d} points or more, or "
            f"{_OTHER_DISTANCES}"
        )


def mean_log_density(source: Measure, at: Measure) -> LogDensity:
    """The mean over `at` of the log density of `source`, from the ball that holds k neighbours.

    In many dimensions that ball is nearly as wide as the cloud. The error that this causes for a
    normal law is taken off, and the rest shows in how the estimate changes with k.
    """
    own, period = source is at, at.space.period
    x, w = support(at)
    y, v = (x, w) if own else support(source)
    # Unequal weights make the mass of a small ball noisy, and its logarithm biased.
    extra = 0 if source.equal_weights else round(25 * (len(v) * (v @ v) - 1))
    d, k = x.shape[1], min(_NEIGHBOURS + extra, 128, len(y) - own)
    _require_dense(1 / (v @ v), d)
    x, scale, floor = _standardised(x, w, period is not None)
    if k == 0:
        return LogDensity(-d * math.log(floor))
    y = x if own else y / scale
    if period is None and (axes := _principal_axes(x, w)):
        directions, spreads = axes
        x, scale = x @ directions / spreads, scale * spreads
        y = x if own else y @ directions / spreads
    for directions, spreads in _local_axes(x[:: 1 + len(x) // _SHAPED]) if period is None else ():
        x, scale = x @ directions / spreads, scale * spreads
        y = x if own else y @ directions / spreads
    squares, found = nearest(y, x, k, period)
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    others = len(y) - own
    mass = digamma(k) - digamma(others + 1)
    if not source.equal_weights:
        mass += w @ np.log(v[found].mean(1) * len(y))
    value = float(mass - ball - _mean_log_volume(squares, w, scale, floor))
    if d <= FEW_COORDINATES:
        return LogDensity(value)
    normal = 0.0 if period else max(_normal_bias(others, d, k), 0.0)
    if not (own and source.equal_weights):
        return LogDensity(value + normal)
    return LogDensity(value + normal, _remaining_bias(x, squares, period))


def _principal_axes(x: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The directions and spreads of a slanted cloud, which balls fit no better than a stretched."""
    n, d = x.shape
    if d == 1 or n < 4 * d:
        return None
    centred = x - w @ x
    correlation = (centred.T * w) @ centred
    if not abs(correlation.trace() - d) < 0.5:  # a constant coordinate, or NaN
        return None
    by_chance = d * d / 2 * (w @ w)
    if np.linalg.det(correlation) >= math.exp(-2 * (_SLANT + by_chance)):
        return None
    variances, directions = np.linalg.eigh(correlation)
    return directions, np.sqrt(variances.clip(1e-15))


def _local_axes(x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Directions and spreads that, one after the other, make flat neighbourhoods round.

    Narrow wells that lie far apart are flat in units of the whole cloud's spread.
    """
    n, d = x.shape
    if d == 1 or n < 40 * d or not np.isfinite(x).all():
        return
    by_chance = (1 - math.sqrt(d / n)) ** 2
    for _ in range(_STRETCHES):
        x = np.ascontiguousarray(x)
        offsets = (x[nearest(x, x, 2 * _NEIGHBOURS)[1]] - x[:, None]).reshape(-1, d)
        lengths = np.linalg.norm(offsets, axis=1)
        if lengths.min() < RESOLUTION:  # atoms have no shape
            return
        units = offsets / lengths[:, None]
        variances, directions = np.linalg.eigh(d * units.T @ units / len(units))
        if not RESOLUTION**2 < variances.min() < _ROUND * by_chance:
            return
        yield directions, (spreads := np.sqrt(variances))
        x = x @ directions / spreads


@functools.lru_cache(maxsize=256)
def _normal_bias(others: int, d: int, k: int) -> float:
    """By how much the estimate exceeds the entropy of a normal law, on average.

    The mass of the ball has a beta law. About a point x, the mass within a radius is a noncentral
    χ² distribution function, so the mean log radius is a double integral.
    """
    nodes, weights = np.polynomial.legendre.leggauss(24)
    # Levels that crowd towards both ends, where the quantiles are singular.
    angles = np.pi * (nodes + 1) / 2
    levels, weights = (1 - np.cos(angles)) / 2, weights * np.sin(angles) * np.pi / 4
    masses = special.betaincinv(k, others + 1 - k, levels)
    squares = special.chndtrix(masses[:, None], d, special.chdtri(d, levels))
    log_volume = d / 2 * (weights @ np.log(np.pi * squares) @ weights) - math.lgamma(d / 2 + 1)
    return log_volume + digamma(others + 1) - digamma(k) - d / 2 * math.log(2 * math.pi * math.e)


def _remaining_bias(x: np.ndarray, squares: np.ndarray, period: float | None) -> float:
    """The bias that shows in a second estimate, from many more neighbours, beyond its noise.

    Where the density has an edge, the bias grows as the ball's radius, so as k^(1/d).
    """
    (n, d), few = x.shape, _NEIGHBOURS
    many, rows = min(_MANY_NEIGHBOURS, n // 4), slice(None, None, 1 + n // _COMPARED)
    # Coincident points have a density as large as the estimate says.
    if many < 2 * few or squares[rows].min() < RESOLUTION**2:
        return 0.0
    wider, _ = nearest(x, x[rows].copy(), many + 1, period)  # each point finds itself
    rises = d / 2 * np.log(wider / squares[rows]) - digamma(many) + digamma(few)
    expected = 0.0 if period else _normal_bias(n - 1, d, many) - _normal_bias(n - 1, d, few)
    excess = rises.mean() - expected - 2 * rises.std() / math.sqrt(len(rises))
    return max(excess, 0.0) / ((many / few) ** (1 / d) - 1)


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
