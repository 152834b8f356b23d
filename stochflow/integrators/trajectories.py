"""One move of Hamiltonian Monte Carlo, in the stages of a `Staged` method.

The target is exp(−U), for U = coldness · energy − log prior. Momenta are in the round units of
`mass`, in which the mass is one. The extras hold the `trial` position, its `momentum`, the `stride`
of a leapfrog step, and the `hamiltonian` at the start.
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
            f"{method} flies in straight lines and turns only at the walls of a Box, so it cannot "
            f"keep to {type(space).__name__}; use MeanFieldLangevin with another integrator"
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


def _push(old: Mapping[str, Tensor], terms: Mapping[str, Tensor]) -> Tensor:
    """The force of these terms, in the round units."""
    scaled = old["scale"] * force(terms, old["coldness"])
    return scaled @ old["root"].mT if "root" in old else scaled


def _hamiltonian(terms: Mapping[str, Tensor], coldness: Tensor, momentum: Tensor) -> Tensor:
    energy, kinetic = coldness * terms["energy"], 0.5 * momentum.square().sum(-1)
    if energy.shape != kinetic.shape:  # particles that interact are one chain
        kinetic = kinetic.sum(-1, keepdim=True)
    return (energy + kinetic - terms.get("log_prior", 0.0)).to(momentum)


def launched(state: State, stride: Tensor, leaps: Tensor, noise: Noise) -> State:
    """Fresh momenta and half a kick, for so many `leaps` of about this `stride`."""
    old, x = state.extras, state.measure.points
    chains, momentum = old["energy"].shape[-1:], noise.normal("momentum")
    stride = stride * (1 - (1 - _SHORTEST) * noise.uniform("stride", chains) ** 8)
    kick = stride[..., None] * _push(old, old)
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
    mu, old, momentum = state.measure, state.extras, state.extras["momentum"]
    x = old["trial"] + reach * old["scale"] * (
        momentum @ old["root"] if "root" in old else momentum
    )
    if isinstance(mu.space, Box):
        x, turned = mu.space.reflect(x)
        return mu.with_points(x), torch.where(turned, -momentum, momentum)
    return mu.moved(x), momentum


def leapt(model: gibbs.GibbsModel, state: State) -> State:
    """A flight and a whole kick, for the chains that have `repeats` left."""
    old = state.extras
    is_moving = old["repeats"] > 0
    reach = (old["stride"] * is_moving)[..., None]
    trial, momentum = _flown(state, reach)
    return state.updated(
        trial=trial.points,
        momentum=momentum + reach * _push(old, gibbs.slopes(model, trial)),
        repeats=(old["repeats"] - 1).clamp(min=0),
    )


def landed(model: gibbs.GibbsModel, state: State) -> State:
    """The last flight, half a kick, and the Metropolis test of the `excess` in the Hamiltonian."""
    mu, old = state.measure, state.extras
    reach = old["stride"][..., None]
    trial, momentum = _flown(state, reach)
    new = gibbs.terms(model, trial)
    momentum = momentum + reach * _push(old, new) / 2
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
