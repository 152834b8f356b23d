"""Wasserstein distances: by sorting on the line and the circle, by linear programming elsewhere."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stochflow.distances import line
from stochflow.distances.circle import best_turn, followed_cost
from stochflow.distances.loops.transport import LIGHT, plain_cost, row_costs
from stochflow.distances.pairs import each_replica, followed, pair, per_replica
from stochflow.distances.programme import programme_cost
from stochflow.errors import InputError
from stochflow.laws import Law, Measure, Normal
from stochflow.laws.convert import LawLike, as_measure
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.memo import during_call, per_run
from stochflow.validation import finite, whole

_RANGE = 1e100  # A cost within this factor of 1 has derivatives that float64 can hold.
_PROJECTED = 2**24  # The most projections of points that are held at once, or kept.


def order(name: str, p: float) -> float:
    """The order of a Wasserstein distance."""
    if not 1 <= finite(name, p) <= 20:
        raise InputError(f"{name} must be from 1 to 20, got {p}")
    return float(p)


@during_call
def wasserstein(mu: LawLike, nu: LawLike, p: float = 2) -> Tensor:
    """W_p, the root and not the cost, for each replica.

    On the line and the circle, one argument may be an exact law. In more dimensions both are
    points, and the cost grows about as N³: see `sliced_wasserstein` and `sinkhorn`.
    """
    mu, nu = pair(mu, nu)
    p = order("p", p)
    if mu.dimension == 1:
        return _on_line(mu, nu, p)
    nu = as_measure(nu, f"nu, for W_p in {mu.dimension} dimensions,")
    return _distance(programme_cost, mu, nu, p)


def sliced_wasserstein(
    mu: LawLike, nu: LawLike, p: float = 2, projections: int = 128, seed: int = 0
) -> Tensor:
    """The p-mean of W_p between the projections on random directions, which the seed fixes."""
    mu, nu = pair(mu, nu)
    nu, p = as_measure(nu, "nu, for the sliced distance,"), order("p", p)
    if mu.space.period:
        raise InputError("a torus has no straight projections; use wasserstein or sinkhorn")
    count, seed = whole("projections", projections), whole("seed", seed, least=0)
    if mu.dimension == 1:
        return _on_line(mu, nu, p)
    directions = _directions(mu.dimension, count, seed)

    def cost(a: Measure, b: Measure, p: float, unit: float) -> Tensor | float:
        if followed(a) or followed(b):
            costs = (_line_cost(_projected(a, e), _projected(b, e), p, unit) for e in directions)
            return sum(costs) / count
        total, step = 0.0, max(_PROJECTED // max(a.size, b.size), 1)
        for first in range(0, count, step):
            block = directions[first : first + step]
            project = functools.partial(_projected_table, b, block)
            kept = count * b.size <= _PROJECTED
            theirs = b.remember((count, seed, first, step), project) if kept else project()
            total += _row_costs(*_in_order(a, block), theirs, p, unit).sum()
        return total / count

    return _distance(cost, mu, nu, p)


def _distance(
    cost: Callable[..., Tensor | float], mu: Measure, nu: Measure | Law, p: float
) -> Tensor:
    """W_p for each replica, from `cost(mu, nu, p, unit)` = (W_p / unit)^p."""

    def one(a: Measure, b: Measure | Law) -> Tensor | float:
        value = cost(a, b, p, 1.0)
        if p <= 2 or 1 / _RANGE < value < _RANGE:
            return _root(value, p)
        # A high power has left the range of float64. In units of W_2 it is of moderate size.
        with torch.no_grad():
            unit = 2.0 ** math.frexp(math.sqrt(cost(a, b, 2.0, 1.0)))[1]
        return unit * _root(cost(a, b, p, unit), p)

    return each_replica(one, mu, nu)


def _on_line(mu: Measure, nu: Measure | Law, p: float) -> Tensor:
    """All replicas in one call, unless they lie on a circle or need a gradient or a unit."""
    pieces, period = line.table(nu), mu.space.period
    if not isinstance(nu, Measure):
        if not period:
            _require_moment(nu, p)
    elif nu.batch and nu.batch != mu.batch:
        return each_replica(lambda a, b: _on_line(a, b, p), mu, nu)
    if not (period or followed(mu) or followed(nu)):
        costs = row_costs(*line.rows(mu), *pieces, p)
        if p <= 2 or 1 / _RANGE < costs.min() <= costs.max() < _RANGE:
            return per_replica(costs ** (1 / p), mu)
    return _distance(_line_cost, mu, nu, p)


def _row_costs(
    levels: np.ndarray, x: np.ndarray, pieces: line.Table, p: float, unit: float
) -> np.ndarray:
    if unit != 1:
        x, pieces = x.astype(float) / unit, _in_units(pieces, unit)
    return row_costs(levels, x, *pieces, p)


def _in_units(pieces: line.Table, unit: float) -> line.Table:
    ends, starts, slopes = pieces
    return ends, starts / unit, slopes / unit


@functools.lru_cache(maxsize=4)
@torch.inference_mode(False)
def _directions(dimension: int, count: int, seed: int) -> Tensor:
    return torch.nn.functional.normalize(Normal(torch.zeros(dimension)).sample(count, seed), dim=-1)


def _projected(mu: Measure, direction: Tensor) -> Measure:
    return mu.with_points(mu.points @ direction[:, None].to(mu.points))


def _in_order(mu: Measure, directions: Tensor) -> tuple[np.ndarray, np.ndarray]:
    projections = directions.to(mu.points) @ mu.points.T
    return line.in_order(projections.numpy(force=True), line.row_weights(mu))


def _projected_table(mu: Measure, directions: Tensor) -> line.Table:
    return line.staircases(*_in_order(mu, directions))


def _root(cost: Tensor | float, p: float) -> Tensor | float:
    return safe_sqrt(cost) ** (2 / p) if isinstance(cost, Tensor) and p > 1 else cost ** (1 / p)


def _line_cost(mu: Measure, nu: Measure | Law, p: float, unit: float) -> Tensor | float:
    """(W_p / unit)^p for one replica."""
    period, plain = (mu.space.period or 0) / unit, not (followed(mu) or followed(nu))
    if period and not plain and isinstance(nu, Measure) and _has_empty_atom(mu, nu):
        # One that lies at the best turn could go either way, which only the potentials decide.
        return programme_cost(mu, nu, p, unit)
    if period:
        (levels,), (x,) = line.ordered(mu)
        (ends,), (starts,), slopes = _in_units(line.table(nu), unit)
        turn, cost = best_turn(levels, x / unit, (ends, starts, slopes), period, p)
        if plain:
            return cost
    elif plain:
        return _row_costs(*line.rows(mu), line.table(nu), p, unit).item()
    mine = line.quantiles(mu).in_units(unit, mu.points.device)
    theirs = line.quantiles(nu).in_units(unit, mu.points.device)
    return followed_cost(mine, theirs, turn, period, p) if period else plain_cost(mine, theirs, p)


def _has_empty_atom(*measures: Measure) -> bool:
    return any(m.weights.min() < LIGHT for m in measures)


@per_run
def _require_moment(nu: Law, p: float) -> None:
    """The table stops near 1e-13, so what lies beyond must not matter."""
    (levels,), (starts,), _ = line.table(nu)
    reach = abs(starts - starts[len(starts) // 2])
    shares = np.diff(levels, prepend=0) * (reach / (reach.max() or 1)) ** p
    # The root divides the relative error of the cost by p.
    if shares[(levels < 1e-11) | (levels > 1 - 1e-11)].sum() > 5e-4 * max(p, 2) * shares.sum():
        raise InputError(
            f"the tails of {nu!r} are too heavy for W_{p:g}; lower p, or use KL or MMD"
        )
