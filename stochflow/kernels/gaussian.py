"""The Gaussian kernel, in space and on a torus."""

import functools
import math

import attrs
import torch
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.kernels.radial import Radial
from stochflow.kernels.stationary import StationaryKernel
from stochflow.laws import Space
from stochflow.numerics.inputs import Number, along, entries
from stochflow.sums import GaussianProfile, SmoothProfile, Structure
from stochflow.sums.gaussian import REACH


@attrs.frozen(eq=False)
class Gaussian(Radial):
    """exp(−‖x − y‖² / 2ℓ²)."""

    def of_square(self, r2: Tensor) -> Tensor:
        return torch.exp(-0.5 * r2)

    def structure(self, dimension: int) -> Structure:
        return (GaussianProfile(entries(self.lengthscale, dimension)),)

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return self if space.period is None else WrappedGaussian(self.lengthscale, space.period)


@attrs.frozen(eq=False)
class WrappedGaussian(StationaryKernel):
    """The Gaussian summed over its images on a torus, one coordinate at a time."""

    lengthscale: Number
    period: float

    definite = True

    def profile(self, difference: Tensor) -> Tensor:
        length = along("lengthscale", self.lengthscale, difference)
        longest = max(entries(self.lengthscale, difference.shape[-1]))
        turns = math.ceil(REACH * longest / self.period - 0.5)
        nearest = difference - self.period * torch.round(difference / self.period)
        images = ((nearest + k * self.period) / length for k in range(-turns, turns + 1))
        factors: Tensor = sum(torch.exp(-0.5 * z * z) for z in images)  # type: ignore[assignment]
        return functools.reduce(torch.mul, factors.unbind(-1))

    def structure(self, dimension: int) -> Structure:
        return (SmoothProfile(self.profile),)
