"""Metrics of the minimisation that a Langevin dynamics performs."""

import functools
import math

import attrs
import torch
from torch import Tensor

from stochflow import distances
from stochflow.dynamics import BirthDeath, MeanFieldLangevin
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.laws import Normal
from stochflow.metrics.base import Metric, Snapshot
from stochflow.numerics.memo import per_run
from stochflow.sums.tiles import pieces, tile_size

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

    def stacks(self, snapshot: Snapshot) -> bool:
        return snapshot.measure.dimension == 1


@attrs.frozen
class FreeEnergy(Metric):
    """F(μ) + τ KL(μ ‖ prior), or F(μ) − τ entropy(μ) without a prior."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        model, mu = _langevin(snapshot, "FreeEnergy"), snapshot.measure.detach()
        prior, excess = model.prior_for(mu), -distances.entropy(mu)
        if prior is not None:
            excess = excess - mu.integrate(prior.log_density)
        energy = model.functional.value(mu)
        return (energy + model.temperature_at(snapshot.time) * excess).detach()


@attrs.frozen
class GibbsResidual(Metric):
    """How far the particles are from solving m ∝ prior · exp(−δF/δm / τ).

    That equation says ∫ (f drift / τ + ∇f) dm = 0 for every f. This is the root mean square of
    the left side over 32 waves f, in units of the particles' spread. It falls to about N^−½.
    """

    def __call__(self, snapshot: Snapshot) -> Tensor:
        model, mu, t = (
            _langevin(snapshot, "GibbsResidual"),
            snapshot.measure,
            snapshot.time,
        )
        if mu.space.bounded or not model.temperature_at(t) > 0:
            raise InputError("GibbsResidual needs a positive temperature and a space without walls")
        x, scores = mu.points, model.drift(t, mu) / model.temperature_at(t)
        waves = _waves(mu.dimension, bool(mu.space.period), x.dtype, x.device)
        if mu.space.period:
            unit = x.new_full((mu.dimension,), mu.space.period / (2 * math.pi))
        else:
            variance = mu.variance().unsqueeze(-2)
            unit = (variance + (variance == 0)).sqrt()
        # f = exp(i k·x / unit) has the gradient i k f, and the factor i swaps the two parts.
        cosines, sines = _wave_sums(x / unit, scores * unit, mu.weights, waves)
        real = cosines[..., :-1, :] - waves * sines[..., -1:, :]
        imaginary = sines[..., :-1, :] + waves * cosines[..., -1:, :]
        return ((real.square() + imaginary.square()).sum((-2, -1)) / _WAVES).sqrt()


def _langevin(snapshot: Snapshot, user: str) -> MeanFieldLangevin:
    """Birth and death lower the free energy of their motion."""
    dynamics = snapshot.dynamics
    return overdamped(dynamics.motion if isinstance(dynamics, BirthDeath) else dynamics, user)


def _wave_sums(x: Tensor, values: Tensor, weights: Tensor, waves: Tensor) -> list[Tensor]:
    """Σ w (values, 1) cos k·x and the same with the sine, each `[..., d + 1, waves]`."""
    loads = torch.nn.functional.pad(values, (0, 1), value=1.0) * weights[..., None]
    rows = max(1, tile_size(x) // (_WAVES * math.prod(x.shape[:-2])))
    blocks = list(zip(pieces(x, rows, -2), pieces(loads, rows, -2), strict=True))
    return [
        functools.reduce(torch.add, (load.mT @ f(z @ waves) for z, load in blocks))
        for f in (torch.cos, torch.sin)
    ]


@per_run
def _waves(dimension: int, periodic: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The wave vectors k, as columns."""
    k = Normal(torch.zeros(dimension)).sample(_WAVES).T.contiguous()
    return ((2 * k).round() if periodic else k / math.sqrt(dimension)).to(device, dtype)
