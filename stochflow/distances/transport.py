"""Wasserstein distances: by sorting on the line and the circle, by linear programming elsewhere."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from stochflow.distances import line
from stochflow.distances.pairs import each_replica, followed, pair, per_replica
from stochflow.errors import InputError
from stochflow.laws import Law, Measure, Normal
from stochflow.laws.convert import LawLike, as_measure
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.compiled import array, room
from stochflow.numerics.transport import Quantiles, merged_cost, plain_cost, row_costs
from stochflow.validation import finite, whole

MAX_PAIRS = 2 * 10**8
_PROJECTED = 2**24  # The most projections of points that are held at once, or kept.


def order(name: str, p: float) -> float:
    """The order of a Wasserstein distance."""
    if not 1 <= finite(name, p) <= 20:  # beyond that, the powers leave the range of float64
        raise InputError(f"{name} must be from 1 to 20, got {p}")
    return float(p)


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
    return each_replica(lambda a, b: _root(_programme_cost(a, b, p), p), mu, nu)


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

    def sliced(a: Measure, b: Measure) -> Tensor | float:
        if followed(a) or followed(b):
            costs = (_line_cost(_projected(a, e), _projected(b, e), p) for e in directions)
            return _root(sum(costs) / count, p)
        total, step = 0.0, max(_PROJECTED // max(a.size, b.size), 1)
        for first in range(0, count, step):
            block = directions[first : first + step]
            project = functools.partial(_projected_table, b, block)
            kept = count * b.size <= _PROJECTED
            theirs = b.remember((count, seed, first, step), project) if kept else project()
            total += row_costs(*_in_order(a, block), *theirs, p).sum()
        return (total / count) ** (1 / p)

    return each_replica(sliced, mu, nu)


def _on_line(mu: Measure, nu: Measure | Law, p: float) -> Tensor:
    """All replicas in one call, unless they lie on a circle or need a gradient."""
    pieces, period = line.table(nu), mu.space.period
    if not isinstance(nu, Measure):
        if not period:
            _require_moment(nu, pieces, p)
    elif nu.batch and nu.batch != mu.batch:
        return each_replica(lambda a, b: _on_line(a, b, p), mu, nu)
    if period or followed(mu) or followed(nu):
        return each_replica(lambda a, b: _root(_line_cost(a, b, p), p), mu, nu)
    return per_replica(row_costs(*line.rows(mu), *pieces, p) ** (1 / p), mu)


@functools.lru_cache(maxsize=4)
@torch.inference_mode(False)
def _directions(dimension: int, count: int, seed: int) -> Tensor:
    return torch.nn.functional.normalize(Normal(torch.zeros(dimension)).sample(count, seed), dim=-1)


def _projected(mu: Measure, direction: Tensor) -> Measure:
    return mu.with_points(mu.points @ direction[:, None].to(mu.points))


def _in_order(mu: Measure, directions: Tensor) -> tuple[np.ndarray, np.ndarray]:
    x, shape = mu.points, (len(directions), mu.size)
    out = room(x[:, 0].expand(shape)) if mu.size > 2**14 else None
    projections = torch.mm(directions.to(x), x.T, out=out)
    return line.in_order(projections.numpy(force=True), line.row_weights(mu))


def _projected_table(mu: Measure, directions: Tensor) -> line.Table:
    return line.staircases(*_in_order(mu, directions))


def _root(cost: Tensor | float, p: float) -> Tensor | float:
    return safe_sqrt(cost) ** (2 / p) if isinstance(cost, Tensor) and p > 1 else cost ** (1 / p)


def _line_cost(mu: Measure, nu: Measure | Law, p: float) -> Tensor | float:
    """W_p^p for one replica, on a circle or with a gradient."""
    if period := mu.space.period:
        ((levels,), (x,)), ((ends,), (starts,), slopes) = line.ordered(mu), line.table(nu)
        turn, cost = _best_turn(levels, x, (ends, starts, slopes), period, p)
        if not (followed(mu) or followed(nu)):
            return cost
    mine, theirs = line.quantiles(mu), line.quantiles(nu)
    if period:
        index, laps = _turned(mine.levels.numpy(force=True), turn)
        shift = mine.levels.new_tensor(laps)
        mine = Quantiles(
            (mine.levels[index] + shift - turn).clamp(max=1), mine.starts[index] + period * shift
        )
    return plain_cost(mine, Quantiles(*(q if q is None else q.to(mine.levels) for q in theirs)), p)  # type: ignore[arg-type]


def _require_moment(nu: Law, pieces: line.Table, p: float) -> None:
    """The table stops near 1e-13, so what lies beyond must not matter."""
    known = vars(nu).setdefault("_moments", set())
    if p not in known:
        (levels,), (starts,), _ = pieces
        shares = np.diff(levels, prepend=0) * abs(starts - starts[len(starts) // 2]) ** p
        if shares[(levels < 1e-11) | (levels > 1 - 1e-11)].sum() > 1e-3 * shares.sum():
            raise InputError(
                f"the tails of {nu!r} are too heavy for W_{p:g}; lower p, or use KL or MMD"
            )
        known.add(p)


def _turned(levels: np.ndarray, turn: float) -> tuple[np.ndarray, np.ndarray]:
    """The atoms met in one lap of the circle from the level `turn`, and the laps they lie in."""
    first = np.searchsorted(levels, turn % 1, side="right")
    laps, index = np.divmod(np.arange(first, first + len(levels) + 1), len(levels))
    return index, laps + math.floor(turn)


def _best_turn(
    levels: np.ndarray, x: np.ndarray, pieces: line.Table, period: float, p: float
) -> tuple[float, float]:
    """The cost is convex in where the circle is cut (Delon, Salomon and Sobolevski, 2010)."""
    n = len(x)
    unrolled = np.concatenate([levels + lap for lap in range(-1, 3)])
    positions = np.concatenate([x + lap * period for lap in range(-1, 3)])

    @functools.cache
    def cost(turn: float) -> float:
        lap = slice(first := np.searchsorted(unrolled, turn, side="right"), first + n + 1)
        return merged_cost(unrolled[lap] - turn, positions[lap], *pieces, p)

    ratio, low, high = (math.sqrt(5) - 1) / 2, -1.0, 1.0
    left, right = high - ratio * 2, low + ratio * 2
    while high - low > 1e-14:
        if cost(left) < cost(right):
            high, right, left = right, left, right - ratio * (right - low)
        else:
            low, left, right = left, right, left + ratio * (high - left)
    # Between staircases the least cost lies at a kink, where two levels meet exactly.
    gaps = (
        unrolled[np.searchsorted(unrolled, pieces[0] + left - 1e-13).clip(max=4 * n - 1)]
        - pieces[0]
    )
    best = min(left, float(gaps[abs(gaps - left).argmin()].clip(-1, 1)), key=cost)
    return best, cost(best)


def require_few_pairs(mu: Measure, nu: Measure) -> None:
    """Refuse a matrix of costs that would not fit in memory."""
    if mu.size * nu.size > MAX_PAIRS:
        raise InputError(
            f"transport between {mu.size} and {nu.size} points is over the limit of "
            f"{MAX_PAIRS:.0e} pairs; use sliced_wasserstein, or fewer points"
        )


def ground_cost(mu: Measure, nu: Measure, p: float) -> Tensor:
    """‖x − y‖^p for all pairs, from differences, so that nothing cancels far from the origin."""
    require_few_pairs(mu, nu)
    x, y = mu.points.double(), nu.points.to(mu.points.device).double()
    if mu.space.period is None and not (x.requires_grad or y.requires_grad):
        return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").pow_(p)
    squares = (mu.space.difference(a[:, None], b).square() for a, b in zip(x.T, y.T, strict=True))
    squared = functools.reduce(torch.add, squares)
    return squared if p == 2 else safe_sqrt(squared) ** p


def _programme_cost(mu: Measure, nu: Measure, p: float) -> Tensor:
    import ot

    cost = ground_cost(mu, nu, p)
    a, b = (array(m.weights, -1) for m in (mu, nu))
    c = array(cost, *cost.shape)
    # The simplex cannot tell costs apart below 1e-16 of the largest. A plan that avoids every
    # capped entry is optimal for the true costs too, so the cap shrinks to the plan's own scale.
    cap = c.max() or 1.0
    for _ in range(8):
        plan, log = ot.emd(
            a / a.sum(), b / b.sum(), np.minimum(c, cap) / cap, numItermax=10**10, log=True
        )
        largest = c[plan > 1e-15].max()
        if not 0 < 1e6 * largest < cap:
            break
        cap = 1e4 * largest
    plan[plan <= 1e-15] = 0
    total = (cost.new_tensor(plan) * cost).sum()
    for m, potential in ((mu, log["u"]), (nu, log["v"])):
        if m.weights.requires_grad:
            total = total + (m.weights - m.weights.detach()).to(cost) @ cost.new_tensor(
                potential * cap
            )
    return total
