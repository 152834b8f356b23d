"""Entropy and Kullback–Leibler divergence from points."""

import contextlib
import functools
import math

import numpy as np
import torch
from torch import Tensor

from stochflow.distances import line
from stochflow.distances.neighbours import (
    FEW_COORDINATES,
    RESOLUTION,
    is_sortable,
    line_entropies,
    mean_log_density,
    support,
)
from stochflow.distances.overlap import least_divergence
from stochflow.distances.pairs import each_replica, followed, pair, per_replica
from stochflow.errors import InputError
from stochflow.jit import serial
from stochflow.laws import Atoms, Law, Measure, Normal
from stochflow.laws.convert import LawLike, as_measure
from stochflow.numerics.compiled import array

_BIAS = 0.5  # The most bias that an estimate may show, in nats. A large KL may have a quarter.
_VECTOR = 16  # numbers that torch works on at once


def kl(mu: LawLike, nu: LawLike) -> Tensor:
    """An estimate of KL(μ ‖ ν) from the points of μ, for each replica. It is never negative.

    On the line it is the exact divergence on about 2 N^⅓ bins between the quantiles of μ. In
    more dimensions it uses nearest neighbours. Mass outside the support of a law gives ∞.
    An estimate that is mostly bias, as in many dimensions, is refused.
    """
    own = _own_density(mu)
    mu, nu = pair(mu, nu, symmetric=False)
    _require_volume(mu, "KL")
    if own is not None and not isinstance(nu, Measure):
        x, w = support(mu)
        value = own - torch.from_numpy(w) @ _log_density(nu, x)
        _require_nonnegative(value.item(), _BIAS / 2, mu)
        return value.clamp(min=0)
    _refuse_gradients(mu, "KL")
    if mu.dimension > 1:
        return each_replica(_by_neighbours, mu, nu)
    if mu.equal_weights and not isinstance(nu, Measure):
        with contextlib.suppress(NotImplementedError):
            levels, x = line.rows(mu)
            edges, below, counts, least, most = _partition(levels[0], x, _cuts(mu.size))
            values = _divergences(below, _cdf(nu, edges), counts)
            if not (math.isnan(values.sum()) or _outside_support(nu, least, most)):
                return per_replica(values, mu)
    return each_replica(_binned, mu, nu)


def entropy(mu: LawLike) -> Tensor:
    """An estimate of −∫ m log m from the points of μ (Kozachenko and Leonenko, 1987)."""
    if (own := _own_density(mu)) is not None:
        return -own
    mu = as_measure(mu, "mu")
    _require_volume(mu, "the entropy")
    _refuse_gradients(mu, "the entropy")
    if is_sortable(mu):
        return per_replica(line_entropies(mu), mu)
    return each_replica(lambda m: -mean_log_density(m, m).within(_BIAS, "the entropy", m), mu)


def _own_density(given: LawLike) -> Tensor | None:
    """∫ m log m for a density on a grid, which needs no estimate."""
    if isinstance(given, Law) and not isinstance(given, Atoms) and hasattr(given, "measure"):
        return given.measure.integrate(given.log_density)
    return None


def _require_volume(mu: Measure, what: str) -> None:
    if mu.space.is_surface:
        raise InputError(
            f"{what} is estimated by volume, and {mu.space} has none; use MMD or Wasserstein"
        )


def _refuse_gradients(mu: Measure, what: str) -> None:
    if followed(mu):
        raise InputError(
            f"the estimate of {what} has no useful gradient; pass mu.detach(), or use MMD"
        )


@functools.cache
def _cuts(n: int) -> np.ndarray:
    """Levels that lie closer in the tails, where a ratio of densities changes fastest."""
    bins = n if n <= 8 else max(8, round(2 * n ** (1 / 3)))
    levels = np.arange(1, bins) / bins
    return levels if n <= 8 else (1 - np.cos(np.pi * levels)) / 2


@serial
def _partition(
    levels: np.ndarray, rows: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """For each row: edges halfway between distinct points near the `cuts`, the mass below each
    edge, and how many edges there are. Then the least and the greatest of all points.
    """
    shape, least, most = (len(rows), len(cuts)), math.inf, -math.inf
    edges, below, counts = np.empty(shape), np.empty(shape), np.empty(len(rows), np.int64)
    places = np.arange(len(cuts))
    for k in range(0 if len(cuts) == len(levels) - 1 else len(cuts)):
        places[k] = min(np.searchsorted(levels, cuts[k] - 1e-14), len(levels) - 1)
    for r, x in enumerate(rows):
        count = i = 0
        for k in range(len(places)):
            place = int(places[k])
            edges[r, k], i = x[0], max(i, place + 1)
            while i < len(x) and x[i] == x[place]:
                i += 1
            if i < len(x) and (count == 0 or levels[i - 1] > below[r, count - 1]):
                edges[r, count], below[r, count] = 0.5 * x[i - 1] + 0.5 * x[i], levels[i - 1]
                count += 1
        counts[r], least, most = count, min(least, x[0]), max(most, x[-1])
    return edges, below, counts, least, most


def _masses(below: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], below, [1]]))


@serial
def _divergences(below: np.ndarray, their_below: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Σ p log(p / q) for each row, or NaN if there is one bin or rounding has swallowed some q."""
    out = np.empty(len(counts))
    for r, count in enumerate(counts):
        total = 0.0 if count else math.nan
        for k in range(count + 1):
            p = (below[r, k] if k < count else 1) - (below[r, k - 1] if k else 0)
            q = (their_below[r, k] if k < count else 1) - (their_below[r, k - 1] if k else 0)
            total += p * math.log(p / q) if q > 1e-11 else math.nan
        out[r] = 0.0 if total < 0 else total
    return out


def _cdf(nu: Law, edges: np.ndarray) -> np.ndarray:
    """torch rounds the last few of an array otherwise, so a row would depend on those beside it."""
    flat = edges.ravel()
    padded = np.concatenate([flat, flat[-1:].repeat(-len(flat) % _VECTOR)])
    return array(nu.cdf(torch.from_numpy(padded)), -1)[: len(flat)].reshape(edges.shape)


def _binned(mu: Measure, nu: Measure | Law) -> float:
    (levels,), (x,) = line.ordered(mu)
    (edges,), (below,), counts, _, _ = _partition(levels, x[None], _cuts(len(x)))
    edges, below = edges[: counts[0]], below[: counts[0]]
    if isinstance(nu, Measure):
        return _against_sample(x, edges, below, nu)
    try:
        their_below = _cdf(nu, edges)
    except NotImplementedError:
        return _by_neighbours(mu, nu)
    value = _divergences(below[None], their_below[None], counts)[0]
    if math.isnan(value):
        # Far in a tail, or for a single atom, the density resolves what the cdf cannot.
        p, q, ends = _masses(below), _masses(their_below), np.r_[x[0], edges, x[-1]]
        widths = np.maximum(np.diff(ends), RESOLUTION * (abs(x).max() or 1))
        nodes = ends[:-1, None] + np.diff(ends)[:, None] * (np.arange(8) + 0.5) / 8
        logs = _log_density(nu, nodes[..., None]).logsumexp(-1).numpy() + np.log(widths / 8)
        logs = np.where((q > 1e-11) & (len(q) > 1), np.log(q.clip(1e-300)), logs)
        value = max(float(p @ (np.log(p) - logs)), 0.0)
    return value + _outside_support(nu, x[0], x[-1])


def _outside_support(nu: Law, least: float, most: float) -> float:
    """∞ if an extreme point has density zero, which a wide outer bin would hide."""
    if type(nu) is not Normal:
        with contextlib.suppress(NotImplementedError):
            ends = torch.tensor([[least], [most]], dtype=torch.float64)
            return math.inf if nu.log_density(ends).min() == -math.inf else 0.0
    return 0.0


def _against_sample(x: np.ndarray, edges: np.ndarray, below: np.ndarray, nu: Measure) -> float:
    """A bin that the sample of ν misses gets half an atom, so the estimate is at most log 2M."""
    (levels,), (y,) = line.ordered(nu)
    # The outer bins end where μ does, give or take the gap to the next edge.
    gaps = (edges[0] - x[0], x[-1] - edges[-1]) if len(edges) else (0.0, 0.0)
    ends = np.r_[np.nextafter(x[0] - gaps[0], -np.inf), edges, x[-1] + gaps[1]]
    q = np.diff(np.r_[0, levels][np.searchsorted(y, ends, side="right")])
    q = np.where(q > 0, q, 0.5 / len(y))
    p = _masses(below)
    return max(float(p @ np.log(p * max(q.sum(), 1) / q)), 0.0)


def _log_density(nu: Law, x: np.ndarray) -> Tensor:
    try:
        return nu.log_density(torch.from_numpy(x)).detach()
    except NotImplementedError as error:
        raise InputError(f"KL needs a target with a density or a sample, not {nu!r}") from error


def _by_neighbours(mu: Measure, nu: Measure | Law) -> float:
    if isinstance(nu, Measure):
        cross = mean_log_density(nu, mu).value
    else:
        x, w = support(mu)
        cross = float(w @ _log_density(nu, x).numpy())
    own = mean_log_density(mu, mu)
    value = own.within(max(_BIAS, (own.value - cross) / 4), "KL", mu) - cross
    if isinstance(nu, Measure) and (least := least_divergence(mu, nu)) > max(value, 0):
        if mu.dimension > FEW_COORDINATES and least - value > max(_BIAS, least / 4):
            raise InputError(
                f"KL is over {least:.2g} and cannot be estimated, since many points lie where the "
                f"target's {nu.size} points in {nu.dimension} dimensions do not reach; give the "
                "target as a law with a density, or use MMD or the sliced Wasserstein distance"
            )
        return least
    sizes = [
        m.size if m.equal_weights else 1 / m.weights.square().sum().item()
        for m in (mu, nu)
        if isinstance(m, Measure)
    ]
    _require_nonnegative(value, _BIAS / 2 + 4 / math.sqrt(min(sizes)), mu)
    return max(value, 0.0)


def _require_nonnegative(value: float, noise: float, mu: Measure) -> None:
    """An estimate within its noise of zero may read as zero. One further below is wrong."""
    if value < -noise:
        raise InputError(
            f"the estimate of KL from {mu.size} points in {mu.dimension} dimensions is "
            f"{value:.2g}, which no divergence is; check that the target's density is normalised, "
            "use more points, or use MMD or KSD"
        )
