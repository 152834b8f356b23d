"""The Sinkhorn divergence (Feydy et al., 2019)."""

import torch
from torch import Tensor

from stochflow.distances.pairs import each_replica, pair, points_only
from stochflow.distances.transport import ground_cost, order
from stochflow.errors import InputError, positive
from stochflow.laws import Measure
from stochflow.laws.convert import LawLike

_ROUNDS, _SWEEPS, _TOLERANCE = 2000, 20, 1e-6


def sinkhorn(mu: LawLike, nu: LawLike, regularisation: float, p: float = 2) -> Tensor:
    """OT(μ, ν) − ½ OT(μ, μ) − ½ OT(ν, ν), which tends to W_p^p as ε = `regularisation` → 0.

    OT is the least ∫ ‖x − y‖^p dπ + ε KL(π ‖ μ ⊗ ν) over couplings π.
    """
    mu, nu = pair(mu, nu)
    nu = points_only(nu, "the Sinkhorn divergence")
    epsilon, p = positive("regularisation", regularisation), order("p", p)

    def own(m: Measure) -> Tensor:
        return m.remember(("sinkhorn", epsilon, p), lambda: _transport(m, m, epsilon, p))

    def divergence(a: Measure, b: Measure) -> Tensor:
        return (_transport(a, b, epsilon, p) - (own(a) + own(b)) / 2).clamp(min=0)

    return each_replica(divergence, mu, nu)


def _transport(mu: Measure, nu: Measure, epsilon: float, p: float) -> Tensor:
    cost = ground_cost(mu, nu, p)
    a, b = (w / w.sum() for w in (mu.weights.to(cost), nu.weights.to(cost)))
    with torch.no_grad():
        f, g = _potentials(cost, a, b, epsilon, symmetric=mu is nu)
    if not (torch.is_grad_enabled() and (cost.requires_grad or a.requires_grad or b.requires_grad)):
        return a @ f + b @ g
    # At the optimum, the dual objective has the right derivatives with the potentials held fixed.
    return (
        a @ f
        + b @ g
        - epsilon * (a @ ((f[:, None] + g - cost) / epsilon).clamp(max=600).exp() @ b - 1)
    )


def _potentials(
    cost: Tensor, a: Tensor, b: Tensor, target: float, symmetric: bool
) -> tuple[Tensor, Tensor]:
    """Cool ε down to the target.

    Each round rebuilds the kernel in logarithms, so none underflows.
    """
    epsilon, g = max(target, cost.max().item() / 50), torch.zeros_like(b)
    values: list[float] = []
    for _ in range(_ROUNDS):
        f = -epsilon * ((g - cost) / epsilon + b.log()).logsumexp(1)
        g = -epsilon * ((f[:, None] - cost) / epsilon + a.log()[:, None]).logsumexp(0)
        if symmetric:
            f = g = (f + g) / 2
        kernel = ((f[:, None] + g - cost) / epsilon).clamp_(-200, 200).exp_()
        u, v = torch.ones_like(a), torch.ones_like(b)
        for _ in range(_SWEEPS if epsilon > target else 5 * _SWEEPS):
            u = 1 / (kernel @ (b * v))
            u, v = ((u * v).sqrt(),) * 2 if symmetric else (u, 1 / ((a * u) @ kernel))
        f, g = f + epsilon * u.log(), g + epsilon * v.log()
        if epsilon == target:
            values.append((a @ f + b @ g).item())
            misplaced = a @ (u * (kernel @ (b * v)) - 1).abs()
            # The dual value rises like 1/rounds at worst, so the last half bounds what is left.
            rise = values[-1] - values[len(values) // 2 - 1]
            if misplaced < _TOLERANCE or (
                len(values) > 3 and misplaced < 1e-3 and rise < _TOLERANCE * values[-1]
            ):
                return f, g
        epsilon = max(target, epsilon / 3)
    raise InputError(
        f"Sinkhorn's iteration did not converge at regularisation {target:g}; raise it, or use "
        "wasserstein"
    )
