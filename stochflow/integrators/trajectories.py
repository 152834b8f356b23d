"""One move of Hamiltonian Monte Carlo, in the stages of a `Staged` method.

The target is exp(−U), for U = coldness · energy − log prior. Each coordinate is measured in units
of its `scale`, in which the mass is one. The extras hold the `trial` position, its `momentum`, the
`stride` of a leapfrog step, and the `hamiltonian` at the start.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.integrators import gibbs
from stochflow.integrators.base import State
from stochflow.laws import Box, Measure, Space
from stochflow.numerics.noise import Noise

DIVERGENT = 1000.0
"""A rise of the Hamiltonian beyond which the trajectory counts as divergent."""

_SHORTEST = 0.2  # of the stride: what a few chains take, to get out of places where it is unstable


def require_mirrors(space: Space, method: str) -> None:
    """A trajectory must turn at a wall, and only a box says how."""
    if space.bounded and type(space).confine is not Box.confine:
        raise InputError(
            f"{method} must turn the momentum at a wall, and cannot in {type(space).__name__}; "
            "use a Box, or MALA()"
        )


def at_rest(model: gibbs.GibbsModel, mu: Measure) -> dict[str, Tensor]:
    """The extras before the first move."""
    x, terms = mu.points.detach(), gibbs.terms(model, mu)
    chains = x.new_zeros(terms["energy"].shape)
    return terms | {
        "trial": x,
        "momentum": torch.zeros_like(x),
        "scale": torch.ones_like(x[..., :1, :]),
        "coldness": x.new_ones(()),
        "repeats": torch.zeros_like(x[..., 0]),
        **dict.fromkeys(("stride", "hamiltonian", "allowance", "excess"), chains),
    }


def force(terms: Mapping[str, Tensor], coldness: Tensor) -> Tensor:
    """−∇U."""
    pull = -coldness * terms["slope"]
    return pull + terms["score"] if "score" in terms else pull


def _hamiltonian(terms: Mapping[str, Tensor], coldness: Tensor, momentum: Tensor) -> Tensor:
    energy, kinetic = coldness * terms["energy"], 0.5 * momentum.square().sum(-1)
    if energy.shape != kinetic.shape:  # particles that interact are one chain
        kinetic = kinetic.sum(-1, keepdim=True)
    return (energy + kinetic - terms.get("log_prior", 0.0)).to(momentum)


def launched(state: State, stride: Tensor, leaps: Tensor, noise: Noise) -> State:
    """Fresh momenta and half a kick, for so many `leaps` of about this `stride`."""
    old, x = state.extras, state.measure.points
    chains, momentum = old["energy"].shape[-1:], noise.normal("momentum")
    stride = stride * (1 - (1 - _SHORTEST) * noise.uniform("stride", chains) ** 4)
    kick = stride[..., None] * old["scale"] * force(old, old["coldness"])
    return state.updated(
        trial=x,
        momentum=momentum + kick / 2,
        stride=stride,
        repeats=(leaps - 1).expand(x.shape[:-1]),
        hamiltonian=_hamiltonian(old, old["coldness"], momentum),
        allowance=-noise.uniform("metropolis", chains).log(),
    )


def _flown(state: State, reach: Tensor) -> tuple[Measure, Tensor]:
    """The trial and its momentum after a free flight."""
    mu, momentum = state.measure, state.extras["momentum"]
    x = state.extras["trial"] + reach * momentum
    if isinstance(mu.space, Box):
        x, turned = mu.space.reflect(x)
        return mu.with_points(x), torch.where(turned, -momentum, momentum)
    return mu.moved(x), momentum


def leapt(model: gibbs.GibbsModel, state: State) -> State:
    """A flight and a whole kick, for the chains that have `repeats` left."""
    old = state.extras
    is_moving = old["repeats"] > 0
    reach = (old["stride"] * is_moving)[..., None] * old["scale"]
    trial, momentum = _flown(state, reach)
    return state.updated(
        trial=trial.points,
        momentum=momentum + reach * force(gibbs.slopes(model, trial), old["coldness"]),
        repeats=(old["repeats"] - 1).clamp(min=0),
    )


def landed(model: gibbs.GibbsModel, state: State) -> State:
    """The last flight, half a kick, and the Metropolis test of the `excess` in the Hamiltonian."""
    mu, old = state.measure, state.extras
    reach = old["stride"][..., None] * old["scale"]
    trial, momentum = _flown(state, reach)
    new = gibbs.terms(model, trial)
    momentum = momentum + reach * force(new, old["coldness"]) / 2
    excess = _hamiltonian(new, old["coldness"], momentum) - old["hamiltonian"]
    excess = torch.where(excess.isfinite(), excess, math.inf)
    accept = excess < old["allowance"]
    kept = {name: gibbs.pick(accept, value, old[name]) for name, value in new.items()}
    return State(
        mu.with_points(gibbs.pick(accept, trial.points, mu.points)),
        {**old, **kept, "trial": trial.points, "momentum": momentum, "excess": excess},
    )


def chance(excess: Tensor) -> Tensor:
    """The probability of acceptance."""
    return (-excess).clamp(-60, 0).exp()


def natural_scale(variance: Tensor, information: Tensor, otherwise: Tensor) -> Tensor:
    """A unit for each coordinate, from its variance and its mean squared force.

    It is the geometric mean of the two widths that they imply. For a normal law with independent
    coordinates that is exact from any cloud about the mean, however wide.
    """
    square = torch.minimum((variance / information).sqrt(), variance)
    return torch.where((square > 0) & square.isfinite(), square.sqrt(), otherwise)
