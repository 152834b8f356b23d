"""Langevin dynamics with birth and death, which carry mass across barriers."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.dynamics.langevin import MeanFieldLangevin
from stochflow.dynamics.weighted import Weighted
from stochflow.errors import InputError
from stochflow.functionals import Functional
from stochflow.kernels import Gaussian
from stochflow.laws import Euclidean, Law, Measure
from stochflow.laws.convert import LawLike
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.noise import Noise
from stochflow.schedules.base import ScheduleLike

_KERNEL = Gaussian(1.0)
_NEIGHBOURS = 4  # that a typical particle must have within the kernel, from four dimensions on


@attrs.frozen(eq=False, init=False)
class BirthDeath(Weighted):
    """The Wasserstein–Fisher–Rao flow of the free energy F(μ) + τ KL(μ ‖ prior).

    The particles follow `MeanFieldLangevin`, and their weights grow at the rate
    −δF/δμ − τ log(μ / prior), less its mean (Lu, Lu and Nolen, 2019). The density of μ is
    estimated with a Gaussian kernel. By default its `bandwidth` in each coordinate is N^(−1/(d+4))
    times the width of a well, which is τ over the root mean square of the drift.
    """

    motion: MeanFieldLangevin
    bandwidth: Number | None

    has_normaliser = False

    def __init__(
        self,
        functional: Functional,
        temperature: ScheduleLike,
        *,
        prior: Law | LawLike | None = None,
        bandwidth: Number | None = None,
    ) -> None:
        if bandwidth is not None:
            bandwidth = parameter("bandwidth", bandwidth, positive=True, per_coordinate=True)
        motion = MeanFieldLangevin(functional, temperature=temperature, prior=prior)
        self.__attrs_init__(motion, bandwidth)

    def growth(self, t: float, mu: Measure) -> Tensor:
        tau, excess = self.motion.temperature_at(t), self.motion.potential(t, mu)
        if tau > 0:
            excess = excess + tau * self._log_density(t, mu)
        return mu.integrate(excess)[..., None] - excess

    def _log_density(self, t: float, mu: Measure) -> Tensor:
        """Up to a constant. A kernel that is the same for all wells treats them alike."""
        z = (mu.points - mu.mean()[..., None, :]) / self._bandwidth(t, mu)
        density = _KERNEL.convolve(Measure.unchecked(z, mu.weights, Euclidean()), z)
        # Fast sums are good to a share of their largest value, and so may miss a light particle.
        least = 1e-3 / mu.size
        return torch.maximum(density, mu.weights).clamp(min=least).log()

    def _bandwidth(self, t: float, mu: Measure) -> Number:
        if self.bandwidth is not None:
            return along("bandwidth", self.bandwidth, mu.points)
        information = mu.integrate((self.drift(t, mu) / self.motion.temperature_at(t)).square())
        width = torch.minimum(1 / information, mu.variance()).sqrt()
        return torch.where(width > 0, width, 1)[..., None, :] * _share(mu.size, mu.dimension)

    def lift(self, mu: Measure, noise: Noise) -> Measure:
        d = mu.dimension
        needs_density = self.bandwidth is None and self.motion.temperature_at(0.0) > 0
        if needs_density and d > 3 and _neighbours(mu.size, d) < _NEIGHBOURS:
            enough = next((k for k in range(1, 13) if _neighbours(10**k, d) >= _NEIGHBOURS), None)
            more = f"use {10**enough:,} particles, or " if enough else "use "
            raise InputError(
                f"BirthDeath must estimate the density of the particles, and {mu.size:,} are too "
                f"few for that in {d} dimensions; {more}dynamics.Tempering, which needs no density"
            )
        return super().lift(mu, noise)


def _share(size: int, dimension: int) -> float:
    """Scott's rule for the bandwidth, as a share of the width."""
    return size ** (-1 / (dimension + 4))


def _neighbours(size: int, dimension: int) -> float:
    """The kernel's sum over a normal sample, at a typical point of it."""
    share = _share(size, dimension)
    return size * (share / math.sqrt(2 + share**2)) ** dimension
