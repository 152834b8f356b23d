"""Metrics of the minimisation that a Langevin dynamics performs."""

import math

import attrs
import torch
from torch import Tensor

from stochflow import distances
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.kernels.features import feature_mean
from stochflow.laws import Box, Measure, Normal
from stochflow.metrics.base import Metric, Snapshot

_WAVES = 32


@attrs.frozen
class Objective(Metric):
    """F(μ) alone, for the dynamics' own functional or another one."""

    functional: Functional | None = None

    def __call__(self, snapshot: Snapshot) -> Tensor:
        functional = self.functional or getattr(snapshot.dynamics, "functional", None)
        if not isinstance(functional, Functional):
            raise InputError(
                f"{type(snapshot.dynamics).__name__} has no functional; give one, as in "
                "Objective(functional)"
            )
        return functional.value(snapshot.measure)


@attrs.frozen
class Entropy(Metric):
    """−∫ m log m, estimated from nearest neighbours."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return distances.entropy(snapshot.measure.detach())


@attrs.frozen
class FreeEnergy(Metric):
    """F(μ) + τ KL(μ ‖ prior), or F(μ) − τ entropy(μ) without a prior."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        model, mu = overdamped(snapshot.dynamics, "FreeEnergy"), snapshot.measure.detach()
        prior, excess = model.prior_for(mu), -distances.entropy(mu)
        if prior is not None:
            excess = excess - mu.integrate(prior.log_density)
        return (model.functional.value(mu) + model.temperature_at(snapshot.time) * excess).detach()


@attrs.frozen
class GibbsResidual(Metric):
    """How far the particles are from solving m ∝ prior · exp(−δF/δm / τ).

    That equation says ∫ (f drift / τ + ∇f) dm = 0 for every f. This is the root mean square of
    the left side over 32 waves f, in units of the particles' spread. It falls to about N^−½.
    """

    def __call__(self, snapshot: Snapshot) -> Tensor:
        model, mu, t = (
            overdamped(snapshot.dynamics, "GibbsResidual"),
            snapshot.measure,
            snapshot.time,
        )
        if isinstance(mu.space, Box) or not model.temperature_at(t) > 0:
            raise InputError("GibbsResidual needs a positive temperature and a space without walls")
        score = model.drift(t, mu) / model.temperature_at(t)
        waves = Normal(torch.zeros(mu.dimension)).sample(_WAVES).to(score)
        if mu.space.period:
            unit, waves = (
                torch.full_like(mu.mean(), mu.space.period / (2 * math.pi)),
                (2 * waves).round(),
            )
        else:
            spread = mu.variance().sqrt()
            unit, waves = torch.where(spread > 0, spread, 1), waves / math.sqrt(mu.dimension)

        def terms(y: Tensor) -> Tensor:
            x, s = y.chunk(2, -1)
            cos, sin = (f(x @ waves.T)[..., None] for f in (torch.cos, torch.sin))
            s = s[..., None, :]
            return torch.cat([cos * s - sin * waves, sin * s + cos * waves], -1).flatten(-2)

        unit = unit[..., None, :]
        both = Measure.unchecked(
            torch.cat([mu.points / unit, score * unit], -1), mu.weights, mu.space
        )
        means = feature_mean(terms, 2 * _WAVES * mu.dimension, both)
        return torch.linalg.vector_norm(means, dim=(-2, -1)) / math.sqrt(_WAVES)
