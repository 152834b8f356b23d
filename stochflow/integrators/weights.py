"""Weights that grow, systematic resampling, and the normalising constant with its variance.

The variance is read from the genealogy: particles with one ancestor form a `family`, and the more
the weight gathers in a few families, the noisier Z is. Once too
few families are left, their variance is set aside as `settled`, and each particle founds a new one.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from stochflow.errors import RunError
from stochflow.integrators.base import State
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

_FEWEST_FAMILIES = 12
_FEW, _FEW_SHARE = 8, 1 / 32  # a collapse leaves fewer particles than both of these

# Fitted to the tilted processes of tests/benchmarks/evidence.py, with 100 to 10,000 particles.
_RARITY_UNIT, _TOO_RARE = 35.0, 4.5
_LASTING = 8  # resamplings: in fewer, one lucky particle can look like a rate that is too strong


def founded(mu: Measure, extras: Mapping[str, Tensor]) -> State:
    """The state at time zero. Its weights count as unequal, since they are about to be."""
    zeros = mu.weights.new_zeros(mu.batch, dtype=torch.float64)
    own = dict.fromkeys(("log_normaliser", "settled", "resamplings"), zeros)
    own |= {"family": _indices(mu.weights), "least_ess": torch.ones_like(mu.weights[..., 0])}
    return State(Measure.unchecked(mu.points, mu.weights, mu.space), {**extras, **own})


def _indices(weights: Tensor) -> Tensor:
    return torch.arange(weights.shape[-1], device=weights.device).expand(weights.shape).contiguous()


def require_rate(rate: Tensor, mu: Measure, t: float, what: str) -> None:
    """Stop at a NaN or +∞. Where the points themselves are lost, the run says so instead."""
    if (wrong := ~(rate < math.inf) & mu.points.isfinite().all(-1)).any():
        raise RunError(
            f"{what} is {'NaN' if rate[wrong][0].isnan() else 'infinite'} at t = {t:g} and the "
            f"point {mu.points[wrong][0].tolist()!s:.80}; keep the argument of a root, logarithm "
            "or exponential in range"
        )


def tilted(mu: Measure, exponent: Tensor) -> tuple[Measure, Tensor]:
    """μ with its weights times exp(exponent), normalised, and the log of their total."""
    exponent = torch.where(mu.weights > 0, exponent, -math.inf)
    top = exponent.detach().amax(-1, keepdim=True)
    weights = mu.weights * (exponent - top).exp()
    total = weights.sum(-1, keepdim=True)
    return Measure.unchecked(mu.points, weights / total, mu.space), (top + total.log())[..., 0]


def grown(state: State, exponent: Tensor, t: float) -> State:
    """The state with `tilted` weights, and Z brought up to date."""
    old, (mu, gain) = state.extras, tilted(state.measure, exponent)
    is_dead = (exponent == -math.inf) | (state.measure.weights == 0)
    if is_dead.all(-1).any() and mu.points.isfinite().all():
        raise RunError(
            f"the weights collapsed at t = {t:g}: the rate killed every particle; use more "
            "particles or a shorter step, or start where the rate is finite"
        )
    extras = {
        "log_normaliser": old["log_normaliser"] + gain,
        "least_ess": torch.minimum(old["least_ess"], mu.effective_share().detach()),
    }
    return State(mu, {**old, **extras})


def systematic(weights: Tensor, offset: Tensor) -> Tensor:
    """`[..., N]` ancestors, at evenly spaced levels of the cumulative weights.

    For a uniform `offset` `[..., 1]`, a particle has N w children on average, and within one of it.
    """
    levels, size = weights.detach().double().cumsum(-1), weights.shape[-1]
    # Child j is at the level (j + offset) / N, and its ancestor is the count of particles below it.
    ends = (levels / levels[..., -1:] * size - offset).ceil().long()
    passed = torch.zeros_like(ends).scatter_add(-1, ends.clamp(0, size - 1), (ends < size).long())
    return passed.cumsum(-1).clamp(max=size - 1)


def descendants(state: State, ancestors: Tensor, weights: Tensor) -> State:
    """Copies of the `ancestors`, each with its share of the extras that have a particle axis."""
    mu, axis = state.measure, len(state.measure.batch)

    def inherited(x: Tensor) -> Tensor:
        if x.shape[: axis + 1] != ancestors.shape:
            return x
        rest = [1] * (x.ndim - axis - 1)
        return x.gather(axis, ancestors.reshape(*ancestors.shape, *rest).expand(x.shape))

    extras = {name: inherited(x) for name, x in state.extras.items()}
    return State(Measure.unchecked(inherited(mu.points), weights, mu.space), extras)


def resampled(state: State, threshold: float, noise: Noise) -> State:
    """The state with equal weights in each replica whose effective share is below `threshold`."""
    mu, old = state.measure, state.extras
    if not (due := mu.effective_share() < threshold).any():
        return state
    own, is_due = _indices(mu.weights), due[..., None]
    ancestors = torch.where(is_due, systematic(mu.weights, noise.uniform("resampling", (1,))), own)
    # This is 1 / N, with the derivative that keeps gradients of the weighted averages right.
    chosen = mu.weights.gather(-1, ancestors)
    after = descendants(state, ancestors, torch.where(is_due, _even(chosen), mu.weights))
    variance, families = _family_variance(state)
    anew = due & (families < _FEWEST_FAMILIES)
    return after.updated(
        family=torch.where(anew[..., None], own, after.extras["family"]),
        settled=old["settled"] + torch.where(anew, variance, 0),
        resamplings=old["resamplings"] + due,
    )


def _even(chosen: Tensor) -> Tensor:
    if not chosen.requires_grad:
        return torch.full_like(chosen, 1 / chosen.shape[-1])
    return chosen / chosen.detach().clamp(min=torch.finfo(chosen.dtype).tiny) / chosen.shape[-1]


def _family_variance(state: State) -> tuple[Tensor, Tensor]:
    """The variance of log Z since the families were founded, and their effective number."""
    weights = state.measure.weights.detach().double()
    shares = torch.zeros_like(weights).scatter_add(-1, state.extras["family"], weights)
    kinship = shares.square().sum(-1)
    apart = (1 - kinship).clamp(min=1e-4) / (1 - 1 / weights.shape[-1])
    return (-apart.log()).clamp(min=0), 1 / kinship


def summary(state: State, has_normaliser: bool) -> dict[str, Tensor]:
    """The number of resamplings and of families, and log Z with its variance."""
    old, (variance, families) = state.extras, _family_variance(state)
    counts = {"resamplings": old["resamplings"], "families": families}
    normaliser = {
        "log_normaliser": old["log_normaliser"],
        "log_normaliser_variance": old["settled"] + variance,
        "rarity": rarity(state),
    }
    return counts | normaliser if has_normaliser else counts


def rarity(state: State) -> Tensor:
    """How much Z rests on ancestors so rare that the run may have met too few of them.

    Each resampling adds 1 / L to the variance, as if Z came from L particles. If L is small, and
    much smaller than N, the tails are heavy and the variance itself is too low. About 1 is notable.
    """
    old = state.extras
    lineages = old["resamplings"].clamp(min=1) / (old["settled"] + _family_variance(state)[0])
    return _RARITY_UNIT * math.sqrt(state.measure.size) * lineages**-1.5


def collapse(state: State, has_normaliser: bool, remedy: str = "add noise") -> str | None:
    """How the weights have gathered on too few particles, if they have.

    A growth that has no normaliser restores the balance by itself, whoever the ancestors were.
    The `remedy` is for copies that stay together.
    """
    mu, old = state.measure, state.extras
    few = min(_FEW, _FEW_SHARE * mu.size)
    if (least := old["least_ess"].min().item() * mu.size) < few:
        return (
            f"the weights collapsed onto {least:.1f} of the {mu.size:,} particles within one step; "
            "take shorter steps, as until= does, or use more particles"
        )
    if old["settled"].any() or _family_variance(state)[1].min() < few:
        points, shares = mu.points.detach().reshape(-1, mu.size, mu.dimension), mu.weights.detach()
        if (distinct := min(map(_distinct, points, shares.reshape(-1, mu.size)))) < few:
            return (
                f"the weights collapsed: resampling has left copies of about {distinct:.1f} of the "
                f"{mu.size:,} particles, and nothing moves them apart; {remedy}, or use more "
                "particles"
            )
    is_lasting = few == _FEW and old["resamplings"].median() >= _LASTING
    if has_normaliser and is_lasting and rarity(state).median() > _TOO_RARE:
        return (
            f"the weights collapsed onto the descendants of a few of the {mu.size:,} particles, "
            "which lag behind the law: the rate favours paths that are too rare. Use far more "
            "particles or a weaker rate, or add a drift towards where the rate is high"
        )
    return None


def _distinct(points: Tensor, weights: Tensor) -> float:
    """The effective number of particles, if those that coincide count as one."""
    _, places = (points @ torch.linspace(1, 2, points.shape[-1]).to(points).sqrt()).unique(
        return_inverse=True
    )
    return 1 / torch.bincount(places, weights).square().sum().item()
