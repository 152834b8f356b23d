"""Exact transport between points in any dimension, by linear programming."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.distances.loops.transport import LIGHT
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.compiled import array
from stochflow.numerics.memory import require_memory

MAX_PAIRS = 2 * 10**8
_OPTIMAL, _ITERATIONS = 1, 10**10  # POT's result code, and its patience


def require_few_pairs(mu: Measure, nu: Measure) -> None:
    """Refuse a matrix of costs that would not fit in memory."""
    if mu.size * nu.size > MAX_PAIRS:
        raise InputError(
            f"transport between {mu.size} and {nu.size} points is over the limit of "
            f"{MAX_PAIRS:.0e} pairs; use sliced_wasserstein, or fewer points"
        )
    require_memory("the matrix of costs", 8 * mu.size * nu.size, "use sliced_wasserstein")


def ground_cost(mu: Measure, nu: Measure, p: float, unit: float = 1.0) -> Tensor:
    """(‖x − y‖ / unit)^p for all pairs, from differences: nothing cancels far from the origin."""
    require_few_pairs(mu, nu)
    x, y = mu.points.double(), nu.points.to(mu.points.device).double()
    if mu.space.period is None and not (x.requires_grad or y.requires_grad):
        return torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").div_(unit).pow_(p)
    squares = (mu.space.difference(a[:, None], b).square() for a, b in zip(x.T, y.T, strict=True))
    squared = functools.reduce(torch.add, squares) / unit**2
    return squared if p == 2 else safe_sqrt(squared) ** p


def programme_cost(mu: Measure, nu: Measure, p: float, unit: float) -> Tensor:
    """(W_p / unit)^p for one replica, with its derivatives in the points and the weights."""
    cost = ground_cost(mu, nu, p, unit).clamp(max=1e300)
    a, b = ((w := m.weights.to(cost)) / w.sum() for m in (mu, nu))
    if not (cost.requires_grad or a.requires_grad or b.requires_grad):
        plan = _solve(array(cost, *cost.shape), array(a, -1), array(b, -1))[0]
        return (cost.new_tensor(plan) * cost).sum()
    rows, columns = a > LIGHT, b > LIGHT
    total, u, v = _followed(cost[rows][:, columns], a[rows], b[columns])
    # An atom too light for the simplex goes where its cost, less the potential there, is least.
    total = total + a[~rows] @ (cost[~rows][:, columns] - v).amin(1)
    return total + b[~columns] @ (cost[rows][:, ~columns] - u[:, None]).amin(0)


def _solve(cost: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The optimal plan, and the potentials of the rows followed by those of the columns."""
    import ot

    # The simplex cannot tell costs apart below 1e-16 of the largest. A plan that avoids every
    # capped entry is optimal for the true costs too, so the cap shrinks to the plan's own scale.
    cap = cost.max() or 1.0
    while True:
        plan, log = ot.emd(
            a / a.sum(), b / b.sum(), np.minimum(cost, cap) / cap, numItermax=_ITERATIONS, log=True
        )
        if log["result_code"] != _OPTIMAL:
            raise InputError(
                f"exact transport found no optimal plan ({log['warning']}); use fewer points, "
                "sinkhorn or sliced_wasserstein"
            )
        plan[plan <= 1e-15] = 0
        largest = cost[plan > 0].max()
        if not 0 < 1e6 * largest < cap:
            return plan, cap * np.concatenate([log["u"], log["v"]])
        cap = 1e4 * largest


def _followed(cost: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The optimal value and both potentials. Near the optimum, it is linear in each argument."""
    plan, duals = _solve(array(cost, *cost.shape), array(a, -1), array(b, -1))
    i, j = plan.nonzero()
    used, weights = cost[i, j], torch.cat([a, b])
    total, potentials = cost.new_tensor(plan[i, j]) @ used, cost.new_tensor(duals)
    if weights.requires_grad:
        changes = torch.nn.functional.pad(used - used.detach(), (0, len(duals) - len(used)))
        potentials = potentials + _Solve.apply(changes, _forest(i, j + len(a), len(duals)), "N")
        total = total + (weights - weights.detach()) @ potentials
    return total, potentials[: len(a)], potentials[len(a) :]


def _forest(i: np.ndarray, j: np.ndarray, nodes: int) -> Any:
    """The factorised equations u_i + v_j = cost_ij on a plan's edges, and one for each tree."""
    from scipy import sparse
    from scipy.sparse import csgraph, linalg

    graph = sparse.coo_array((np.ones(len(i)), (i, j)), (nodes, nodes))
    roots = np.unique(csgraph.connected_components(graph, directed=False)[1], return_index=True)[1]
    equations = np.r_[np.arange(len(i)), np.arange(nodes)]
    return linalg.splu(sparse.csc_array((np.ones(len(equations)), (equations, np.r_[i, j, roots]))))


class _Solve(torch.autograd.Function):
    """A sparse system's solution, or that of its transpose, as a function of the right side."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, factors: Any, transposed: str) -> Tensor:
        ctx.factors, ctx.adjoint = factors, "T" if transposed == "N" else "N"
        return right.new_tensor(factors.solve(array(right, -1), transposed))

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return _Solve.apply(slope, ctx.factors, ctx.adjoint), None, None
