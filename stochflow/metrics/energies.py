"""Metrics of the minimisation that a Langevin dynamics performs."""

import functools
import math

import attrs
import torch
from torch import Tensor

from stochflow import distances
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.laws import Normal
from stochflow.metrics.base import Metric, Snapshot
from stochflow.metrics.fusing import measured
from stochflow.numerics.characteristic import wave_sums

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
        return measured(functional, functional.value, snapshot.measure)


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
        energy = measured(model.functional, model.functional.value, mu)
        return (energy + model.temperature_at(snapshot.time) * excess).detach()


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
        if mu.space.bounded or not model.temperature_at(t) > 0:
            raise InputError("GibbsResidual needs a positive temperature and a space without walls")
        drift = model.drift(t, mu)
        waves = _waves(mu.dimension, bool(mu.space.period), drift.dtype, drift.device)
        if mu.space.period:
            unit = drift.new_full((*mu.batch, mu.dimension, 1), mu.space.period / (2 * math.pi))
        else:
            variance = mu.variance().unsqueeze(-1)
            unit = (variance + variance.logical_not()).sqrt()
        sums = wave_sums(mu.points, mu.weights, drift, waves[0] / unit)
        # f = exp(i k·x / unit) has the gradient i k f, and the factor i swaps the two parts.
        pulls, plain = sums.split_with_sizes([mu.dimension, 1], -2)
        scores = pulls * (unit / model.temperature_at(t)).unsqueeze(-3)
        terms = torch.addcmul(scores, waves[1], plain.flip(-3))
        return torch.linalg.vector_norm(terms, dim=(-3, -2, -1)) / math.sqrt(_WAVES)


@functools.lru_cache(maxsize=4)
@torch.inference_mode(False)
def _waves(
    dimension: int, periodic: bool, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The wave vectors k as columns, in turns; and −k above k."""
    k = Normal(torch.zeros(dimension)).sample(_WAVES).T.contiguous()
    k = ((2 * k).round() if periodic else k / math.sqrt(dimension)).to(device, dtype)
    return k / (2 * math.pi), torch.stack([-k, k])
