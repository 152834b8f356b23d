"""Derivatives of the entropic transport cost, to any order, by the implicit function theorem.

With potentials f and g, the plan is a_i b_j K_ij for K = exp((f ⊕ g − cost) / ε). The first
derivatives of the optimal value are the plan, f and g. Higher ones follow from how the potentials
must move to keep the marginals at a and b.
"""

from typing import Any

import torch
from torch import Tensor

# Where ε is small the plan falls into blocks, each with a constant that nothing depends on.
_RIDGE = 1e-12


def optimal_value(cost: Tensor, a: Tensor, b: Tensor, g: Tensor, epsilon: float) -> Tensor:
    """OT(a, b) with its graph, given the optimal potential g. The weights must sum to one."""
    with torch.no_grad():
        # The iteration neglects atoms of no weight, whose potentials give the first variation.
        f = -epsilon * (b.log() + (g - cost) / epsilon).logsumexp(1)
        g = -epsilon * (a.log()[:, None] + (f[:, None] - cost) / epsilon).logsumexp(0)
    return _Value.apply(cost, a, b, f, g, epsilon)


def _density(cost: Tensor, f: Tensor, g: Tensor, epsilon: float) -> Tensor:
    return ((f[:, None] + g - cost) / epsilon).clamp(max=600).exp()


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, cost: Tensor, a: Tensor, b: Tensor, f: Tensor, g: Tensor, epsilon: float
    ) -> Tensor:
        ctx.save_for_backward(cost, a, b, f, g)
        ctx.epsilon = epsilon
        return a @ f + b @ g

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        cost, a, b, *_ = ctx.saved_tensors
        f, g = _Potentials.apply(*ctx.saved_tensors, ctx.epsilon)
        plan = a[:, None] * _density(cost, f, g, ctx.epsilon) * b
        return slope * plan, slope * f, slope * g, None, None, None


class _Potentials(torch.autograd.Function):
    """The optimal f and g, as functions of the cost and the weights."""

    @staticmethod
    def forward(
        ctx: Any, cost: Tensor, a: Tensor, b: Tensor, f: Tensor, g: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        f, g = f.clone(), g.clone()
        ctx.save_for_backward(cost, a, b, f, g)
        ctx.epsilon = epsilon
        return f, g

    @staticmethod
    def backward(ctx: Any, f_slope: Tensor, g_slope: Tensor) -> tuple[Tensor | None, ...]:
        cost, a, b, f, g = ctx.saved_tensors
        density = _density(cost, f, g, ctx.epsilon)
        by_row, by_column = density / (density @ b)[:, None], density / (a @ density)
        rows, columns = by_row * b, a[:, None] * by_column
        # The adjoint of the conditions on the marginals: u + columns v = f̄, rowsᵀ u + v = ḡ.
        if len(b) <= len(a):
            u, v = _adjoint(columns, rows.T, f_slope, g_slope, b)
        else:
            v, u = _adjoint(rows.T, columns, g_slope, f_slope, a)
        cost_slope = u[:, None] * rows + columns * v
        a_slope, b_slope = -ctx.epsilon * by_column @ v, -ctx.epsilon * u @ by_row
        return cost_slope, a_slope, b_slope, None, None, None


def _adjoint(
    upper: Tensor, lower: Tensor, first: Tensor, second: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The u and v with u + upper v = first and lower u + v = second, for which Σ v = 0."""
    identity = torch.eye(len(second)).to(second)
    system = (1 + _RIDGE) * identity - lower @ upper + weights[:, None]
    v = torch.linalg.solve(system, second - lower @ first)
    return first - upper @ v, v
