"""The parts of a Gibbs law that Metropolis methods keep for each particle."""

from collections.abc import Mapping

import torch
from torch import Tensor

from stochflow.dynamics import Dynamics, MeanFieldLangevin
from stochflow.dynamics.calculus import has_potential, is_plain
from stochflow.dynamics.tempering import Annealed
from stochflow.errors import InputError
from stochflow.laws import Measure
from stochflow.numerics.inputs import Number

GibbsModel = MeanFieldLangevin | Annealed
"""What has a `functional` and may have a prior."""


def langevin(dynamics: Dynamics, method: str) -> MeanFieldLangevin:
    """The dynamics, if its stationary law is the Gibbs law of its functional."""
    if not is_plain(dynamics, MeanFieldLangevin):
        raise InputError(f"{method} needs a plain MeanFieldLangevin, not {type(dynamics).__name__}")
    return dynamics


def require_gibbs_law(model: MeanFieldLangevin, mu: Measure, method: str) -> None:
    """Refuse particles that have no joint density to accept their moves by."""
    if model.functional.interacts and not mu.equal_weights:
        raise InputError(f"{method} needs equal weights for particles that interact")
    if not has_potential(model, mu):
        raise InputError(f"{method} needs a functional that is periodic on {mu.space}")


def positive_temperature(model: MeanFieldLangevin, t: float, method: str) -> Number:
    """τ at time t."""
    tau = model.temperature_at(t)
    if not tau > 0:
        raise InputError(f"{method} needs a positive temperature, but it is {tau} at t = {t:g}")
    return tau


def refuse_gradients(mu: Measure, terms: Mapping[str, Tensor], method: str) -> None:
    """To accept or reject is not differentiable."""
    if torch.is_grad_enabled() and (mu.points.requires_grad or terms["slope"].requires_grad):
        raise InputError(f"gradients cannot pass through {method}'s decisions; use EulerMaruyama()")


def slopes(model: GibbsModel, mu: Measure) -> dict[str, Tensor]:
    """The gradients of the `terms` alone."""
    prior, slope = model.prior_for(mu), model.functional.gradient(mu)
    return {"slope": slope} if prior is None else {"slope": slope, "score": prior.score(mu.points)}


def terms(model: GibbsModel, mu: Measure) -> dict[str, Tensor]:
    """The parts of the Gibbs energy that do not depend on the temperature, and their gradients.

    Each particle has its own `energy` and `log_prior`, but particles that interact share one.
    """
    functional, prior, together = model.functional, model.prior_for(mu), model.functional.interacts
    energy = (
        mu.size * functional.value(mu)[..., None]
        if together
        else functional.first_variation(mu, mu.points)
    )
    found = {"energy": energy, **slopes(model, mu)}
    if prior is not None:
        logs = prior.log_density(mu.points)
        found["log_prior"] = logs.sum(-1, keepdim=True) if together else logs
    return found


def pick(accept: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """One of two values for each chain, with or without an axis for the coordinates."""
    return torch.where(accept if yes.ndim == accept.ndim else accept[..., None], yes, no)
