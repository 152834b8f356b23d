"""The Sinkhorn divergence (Feydy et al., 2019)."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.distances.entropic_derivatives import optimal_value
from stochflow.distances.loops.sinkhorn import RANGE, SINGLE_RANGE, Plan
from stochflow.distances.pairs import each_replica, followed, pair
from stochflow.distances.programme import ground_cost, require_few_pairs
from stochflow.distances.transport import order
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.laws.convert import LawLike, as_measure
from stochflow.numerics.compiled import array
from stochflow.validation import positive

_ROUNDS, _SWEEPS, _TOLERANCE = 2000, 20, 1e-6


def sinkhorn(mu: LawLike, nu: LawLike, regularisation: float, p: float = 2) -> Tensor:
    """OT(μ, ν) − ½ OT(μ, μ) − ½ OT(ν, ν), which tends to W_p^p as ε = `regularisation` → 0.

    OT is the least ∫ ‖x − y‖^p dπ + ε KL(π ‖ μ ⊗ ν) over couplings π.
    """
    mu, nu = pair(mu, nu)
    nu = as_measure(nu, "nu, for the Sinkhorn divergence,")
    epsilon, p = positive("regularisation", regularisation), order("p", p)

    def own(m: Measure) -> Tensor | float:
        return m.remember(("sinkhorn", epsilon, p), lambda: _transport(m, m, epsilon, p))

    def divergence(a: Measure, b: Measure) -> Tensor | float:
        value = _transport(a, b, epsilon, p) - (own(a) + own(b)) / 2
        # The iteration's tolerance can take a zero below zero. The derivatives are left alone.
        if isinstance(value, Tensor):
            return value - value.detach().clamp(max=0)
        return max(value, 0.0)

    return each_replica(divergence, mu, nu)


def _transport(mu: Measure, nu: Measure, epsilon: float, p: float) -> Tensor | float:
    require_few_pairs(mu, nu)
    first, second, slopes = _cloud(mu), _cloud(nu), followed(mu) or followed(nu)
    apart = math.dist(first.centre, second.centre)
    if (reach := first.radius + apart + second.radius) > 1e300 ** (1 / p):
        raise InputError(
            f"distances of {reach:.3g} to the power p = {p:g} overflow; rescale the points, or "
            "use wasserstein"
        )
    usual = (first.spread + apart + second.spread) ** p
    dearest = reach**p
    if mu is nu and mu.equal_weights:  # the diagonal keeps every row alive, with no cooling
        dearest = min(dearest, SINGLE_RANGE * epsilon)
    # A symmetric dual is strongly concave, so its value errs by the square of the misplaced mass.
    tolerance = 100 * _TOLERANCE if mu is nu and not slopes else _TOLERANCE
    # Where ε is far above the costs, even the first plan misplaces little.
    tolerance = max(tolerance * min(1, usual / epsilon), 1e-12)
    if mu.points.is_cpu:
        # Rounding the plan moves each cost by ε times that rounding.
        single = mu.points.dtype is torch.float32 and epsilon <= usual
        single = single and dearest <= SINGLE_RANGE * epsilon
        (x, a), (y, b) = first[:2], (first if mu is nu else second)[:2]
        plan: Plan | _TorchPlan = Plan(x, y, a, b, p, mu.space.period or 0.0, single)
    else:
        plan = _TorchPlan(mu, nu, p)
    value = _cool(plan, dearest, epsilon, tolerance)
    if not slopes:
        return value
    cost = ground_cost(mu, nu, p)
    v, w = _weights(mu, cost), _weights(nu, cost)
    return optimal_value(cost, v, w, torch.as_tensor(plan.g).to(cost), epsilon)


class _Cloud(NamedTuple):
    points: np.ndarray
    weights: np.ndarray  # They sum to one in float64.
    centre: list[float]
    spread: float  # The root mean square of the distances from the centre.
    radius: float  # The greatest of them.


def _cloud(mu: Measure) -> _Cloud:
    def measure() -> _Cloud:
        x, w = array(mu.points, mu.size, -1), array(mu.weights, -1)
        offsets = x - (centre := (w := w / w.sum()) @ x)
        squares = np.vecdot(offsets, offsets)
        return _Cloud(x, w, centre.tolist(), math.sqrt(w @ squares), math.sqrt(squares.max()))

    return mu.remember("cloud", measure)


def _weights(mu: Measure, like: Tensor) -> Tensor:
    return (w := mu.weights.to(like)) / w.sum()


class _TorchPlan:
    """`Plan` for other devices, with plain steps."""

    @torch.no_grad()
    def __init__(self, mu: Measure, nu: Measure, p: float) -> None:
        self.cost, self.own = ground_cost(mu, nu, p), mu is nu
        self.a, self.b = _weights(mu, self.cost), _weights(nu, self.cost)
        self.f, self.g = torch.zeros_like(self.a), torch.zeros_like(self.b)

    def relax(self, epsilon: float, sweeps: int, tolerance: float) -> tuple[float, float]:
        """As `Plan.relax`. It takes all the sweeps, since a test would stall the device."""
        a, b = self.a, self.b
        kernel = ((self.f[:, None] + self.g - self.cost) / epsilon).clamp_(-RANGE, RANGE).exp_()
        u, v = torch.ones_like(a), torch.ones_like(b)
        for _ in range(sweeps):
            u = 1 / (kernel @ (b * v))
            u, v = ((u * v).sqrt(),) * 2 if self.own else (u, 1 / ((a * u) @ kernel))
        self.f, self.g = self.f + epsilon * u.log(), self.g + epsilon * v.log()
        misplaced = a @ (u * (kernel @ (b * v)) - 1).abs()
        return (a @ self.f + b @ self.g).item(), misplaced.item()


def _cool(plan: Plan | _TorchPlan, dearest: float, target: float, tolerance: float) -> float:
    """Lower ε to the target, from where no entry of the plan is out of range."""
    epsilon, values = max(target, dearest / RANGE), []
    for _ in range(_ROUNDS):
        if epsilon > target:
            plan.relax(epsilon, _SWEEPS, 1e-3)
            epsilon = max(target, epsilon / 3)
            continue
        value, misplaced = plan.relax(target, 5 * _SWEEPS, tolerance)
        values.append(value)
        # The dual value rises like 1/rounds at worst, so the last half bounds what is left.
        rise = value - values[len(values) // 2 - 1]
        settled = len(values) > 3 and misplaced < 1e-3 and rise < _TOLERANCE * value
        if misplaced < tolerance or settled or math.isnan(value):
            return value
    raise InputError(
        f"Sinkhorn's iteration did not converge at regularisation {target:g}; raise it, or use "
        "wasserstein"
    )
