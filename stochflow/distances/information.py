"""Entropy and Kullback–Leibler divergence from points."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from stochflow.distances import line
from stochflow.distances.neighbours import RESOLUTION, mean_log_density, support
from stochflow.distances.pairs import each_replica, pair
from stochflow.errors import InputError
from stochflow.laws import Atoms, Law, Measure
from stochflow.laws.convert import LawLike, as_measure
from stochflow.numerics.compiled import array, serial


def kl(mu: LawLike, nu: LawLike) -> Tensor:
    """An estimate of KL(μ ‖ ν) from the points of μ, for each replica. It is never negative.

    On the line it is the exact divergence on about 2 N^⅓ bins between the quantiles of μ. In
    more dimensions it uses nearest neighbours. Mass outside the support of a law gives ∞.
    """
    own = _own_density(mu)
    mu, nu = pair(mu, nu, symmetric=False)
    if own is not None and not isinstance(nu, Measure):
        x, w = support(mu)
        return (own - torch.from_numpy(w) @ _log_density(nu, x)).clamp(min=0)
    _refuse_gradients(mu, "KL")
    return each_replica(_binned if mu.dimension == 1 else _by_neighbours, mu, nu)


def entropy(mu: LawLike) -> Tensor:
    """An estimate of −∫ m log m from the points of μ (Kozachenko and Leonenko, 1987)."""
    if (own := _own_density(mu)) is not None:
        return -own
    mu = as_measure(mu, "mu")
    _refuse_gradients(mu, "the entropy")
    return each_replica(lambda m: -mean_log_density(m, m), mu)


def _own_density(given: LawLike) -> Tensor | None:
    """∫ m log m for a density on a grid, which needs no estimate."""
    if isinstance(given, Law) and not isinstance(given, Atoms) and hasattr(given, "measure"):
        return given.measure.integrate(given.log_density)
    return None


def _refuse_gradients(mu: Measure, what: str) -> None:
    if torch.is_grad_enabled() and (mu.points.requires_grad or mu.weights.requires_grad):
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
    levels: np.ndarray, x: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Edges halfway between distinct points near the `cuts`, and the mass below each edge."""
    edges, below, count = np.empty(len(cuts)), np.empty(len(cuts)), 0
    for k, cut in enumerate(cuts):
        i = k if len(cuts) == len(x) - 1 else min(np.searchsorted(levels, cut - 1e-14), len(x) - 1)
        i = np.searchsorted(x, x[i], side="right")
        if i < len(x) and (count == 0 or levels[i - 1] > below[count - 1]):
            edges[count], below[count] = 0.5 * (x[i - 1] + x[i]), levels[i - 1]
            count += 1
    return edges[:count], below[:count]


@serial
def _masses(below: np.ndarray) -> np.ndarray:
    return np.append(below, 1.0) - np.append(0.0, below)


@serial
def _divergence(below: np.ndarray, their_below: np.ndarray) -> float:
    """Σ p log(p / q) over the bins, or NaN if rounding has swallowed some q."""
    p, q = _masses(below), _masses(their_below)
    return max(np.sum(p * np.log(p / q)), 0.0) if q.min() > 1e-11 else np.nan


def _binned(mu: Measure, nu: Measure | Law) -> float:
    levels, x = line.ordered(mu)
    edges, below = _partition(levels, x, _cuts(len(x)))
    if isinstance(nu, Measure):
        return _against_sample(x, edges, below, nu)
    try:
        their_below = array(nu.cdf(torch.from_numpy(edges)), -1)
    except NotImplementedError:
        return _by_neighbours(mu, nu)
    value = _divergence(below, their_below) if len(edges) else math.nan
    if math.isnan(value):
        # Far in a tail, or for a single atom, the density resolves what the cdf cannot.
        p, q, ends = _masses(below), _masses(their_below), np.r_[x[0], edges, x[-1]]
        widths = np.maximum(np.diff(ends), RESOLUTION * (abs(x).max() or 1))
        nodes = ends[:-1, None] + np.diff(ends)[:, None] * (np.arange(8) + 0.5) / 8
        logs = _log_density(nu, nodes[..., None]).logsumexp(-1).numpy() + np.log(widths / 8)
        logs = np.where((q > 1e-11) & (len(q) > 1), np.log(q.clip(1e-300)), logs)
        value = max(float(p @ (np.log(p) - logs)), 0.0)
    return value + _outside_support(nu, x)


def _outside_support(nu: Law, x: np.ndarray) -> float:
    """∞ if an extreme point has density zero, which a wide outer bin would hide."""
    inside = vars(nu).setdefault("_inside", [math.inf, -math.inf])
    if x[0] < inside[0] or x[-1] > inside[1]:
        try:
            if nu.log_density(torch.tensor([[x[0]], [x[-1]]])).min() == -math.inf:
                return math.inf
        except NotImplementedError:
            return 0.0
        inside[:] = min(x[0], inside[0]), max(x[-1], inside[1])
    return 0.0


def _against_sample(x: np.ndarray, edges: np.ndarray, below: np.ndarray, nu: Measure) -> float:
    """A bin that the sample of ν misses gets half an atom, so the estimate is at most log 2M."""
    levels, y = line.ordered(nu)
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
        cross = mean_log_density(nu, mu)
    else:
        x, w = support(mu)
        cross = float(w @ _log_density(nu, x).numpy())
    return max(mean_log_density(mu, mu) - cross, 0.0)
