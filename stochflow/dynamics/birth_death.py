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
from stochflow.laws import Euclidean, Law, Measure, Space
from stochflow.laws.convert import LawLike
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.noise import Noise
from stochflow.schedules.base import ScheduleLike

_KERNEL = Gaussian(1.0)
_NEIGHBOURS = 4  # that a typical particle must have within the kernel, from four dimensions on
_LEAST_SHARED = 6  # particles within each kernel, with the one at its centre
_RUNGS = 8


@attrs.frozen(eq=False, init=False)
class BirthDeath(Weighted):
    """The Wasserstein–Fisher–Rao flow of the free energy F(μ) + τ KL(μ ‖ prior).

    The particles follow `MeanFieldLangevin`, and their weights grow at the rate
    −δF/δμ − τ log(μ / prior), less its mean (Lu, Lu and Nolen, 2019). The density of μ is
    estimated with a Gaussian kernel. By default its width follows the spacing of the particles
    around each one. A `bandwidth` fixes it instead, which suits only wells of one width.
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
        space: Space = Euclidean(),
    ) -> None:
        if not isinstance(space, Euclidean):
            raise InputError(
                f"BirthDeath estimates densities only in Euclidean space, not in {space}; change "
                "to unbounded coordinates, or use dynamics.Tempering, which takes a space"
            )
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
        """Up to a constant.

        One bandwidth would leave the particles of a wide well alone in their kernels, where they
        seem too dense and die. So each takes the bandwidth that gives it a set number of
        neighbours, by interpolation along a ladder of bandwidths, and all wells have one bias.
        """
        if self.bandwidth is not None:
            return _log_mass(mu, along("bandwidth", self.bandwidth, mu.points))
        lowest, ratio = self._ladder(t, mu)
        wanted = math.log(max(_LEAST_SHARED, _neighbours(mu.size, mu.dimension) / 8) / mu.size)
        density = below = _log_mass(mu, lowest)
        for rung in range(1, _RUNGS):
            above = _log_mass(mu, lowest * ratio[..., None] ** rung)
            climbed = ((wanted - below) / (above - below).clamp(min=1e-6)).clamp(0, 1)
            density = density + climbed * (above - below - mu.dimension * ratio.log())
            below = above
        return density

    def _ladder(self, t: float, mu: Measure) -> tuple[Tensor, Tensor]:
        """The least bandwidth `[..., 1, d]`, and the ratio `[..., 1]` of each to the one before.

        They reach from inside the narrowest well, whose width is τ over the root mean square of the
        drift, to the size of the cloud.
        """
        information = mu.integrate((self.drift(t, mu) / self.motion.temperature_at(t)).square())
        variance = mu.variance()
        width = torch.minimum(1 / information, variance)
        span = torch.where(width > 0, variance / width, 1).amax(-1, keepdim=True).sqrt()
        share = _share(mu.size, mu.dimension) / 4
        lowest = torch.where(width > 0, width, 1).sqrt()[..., None, :] * share
        return lowest, (span / share) ** (1 / (_RUNGS - 1))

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


def _log_mass(mu: Measure, bandwidth: Number) -> Tensor:
    """The log of the weight within a Gaussian kernel of height one around each particle."""
    z = (mu.points - mu.mean()[..., None, :]) / bandwidth
    mass = _KERNEL.convolve(Measure.unchecked(z, mu.weights, Euclidean()), z)
    # Fast sums are good to a share of their largest value, and so may miss a light particle.
    return torch.maximum(mass, mu.weights).clamp(min=1e-3 / mu.size).log()


def _share(size: int, dimension: int) -> float:
    """Scott's rule for the bandwidth, as a share of the width."""
    return size ** (-1 / (dimension + 4))


def _neighbours(size: int, dimension: int) -> float:
    """The kernel's sum over a normal sample, at a typical point of it."""
    share = _share(size, dimension)
    return size * (share / math.sqrt(2 + share**2)) ** dimension
