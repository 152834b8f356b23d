"""Kernels that depend only on a distance, with one length scale or one per coordinate."""

import math
from abc import abstractmethod
from typing import ClassVar, TypeGuard

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.base import Kernel
from stochflow.kernels.stationary import StationaryKernel
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.inputs import Number, along, entries, parameter
from stochflow.sums import Decay, SmoothProfile, Structure
from stochflow.validation import checked, finite, positive


@attrs.frozen(eq=False)
class Radial(StationaryKernel):
    """A function of r = ‖(x − y) / lengthscale‖."""

    derived: ClassVar = {"of_square": ("structure", "on", "definite")}

    definite = True

    lengthscale: Number = checked(parameter, 1.0, positive=True, per_coordinate=True)

    @abstractmethod
    def of_square(self, r2: Tensor) -> Tensor:
        """The kernel as a function of r²."""

    def profile(self, difference: Tensor) -> Tensor:
        length = along("lengthscale", self.lengthscale, difference)
        if isinstance(length, Tensor) or not 1e-6 < length < 1e6:
            return self.of_square((difference / length).square().sum(-1))
        # In this order, kernels of several lengths share their distances.
        return self.of_square(difference.square().sum(-1) / length**2)


def is_radial(kernel: Kernel) -> TypeGuard[Radial]:
    """Whether it is a radial kernel whose formula no subclass has redefined."""
    kind = type(kernel)
    own = (getattr(kind, "profile", None), kind.__call__)
    return own == (Radial.profile, StationaryKernel.__call__)


def _smoothness(name: str, value: float) -> float:
    if finite(name, value) not in (0.5, 1.5, 2.5):
        raise InputError(f"{name} must be 0.5, 1.5 or 2.5, got {value!r}")
    return float(value)


@attrs.frozen(eq=False)
class Matern(Radial):
    """p(s) exp(−s) at s = √(2ν) r, with p = 1, 1 + s or 1 + s + s²/3 for ν = ½, 3/2 or 5/2."""

    nu: float = checked(_smoothness, 2.5)

    def of_square(self, r2: Tensor) -> Tensor:
        a, b, s2 = float(self.nu > 1), (self.nu > 2) / 3, 2 * self.nu * r2
        s = safe_sqrt(s2)
        values = (1 + a * s + b * s2) * torch.exp(-s)
        # At zero the guarded root loses the curvature, which Stein discrepancies need.
        return torch.where(s2 > 0, values, 1 + a * (b - 0.5) * s2)

    def structure(self, dimension: int) -> Structure:
        rate = math.sqrt(2 * self.nu) / entries(self.lengthscale, dimension)[0]
        polynomial = (1.0, (self.nu > 1) * rate, (self.nu > 2) * rate**2 / 3)
        return (Decay(polynomial, rate),) if dimension == 1 else ()


@attrs.frozen(eq=False)
class Laplace(Matern):
    """exp(−r)."""

    nu: float = attrs.field(default=0.5, init=False, repr=False)


@attrs.frozen(eq=False)
class InverseMultiquadric(Radial):
    """(1 + r²)^−exponent."""

    exponent: float = checked(positive, 0.5)

    def of_square(self, r2: Tensor) -> Tensor:
        return (1 + r2) ** -self.exponent

    def structure(self, dimension: int) -> Structure:
        return (SmoothProfile(self.profile),)


@attrs.frozen(eq=False)
class Energy(Radial):
    """−r, whose squared MMD is the energy distance. It is definite only on differences of laws."""

    definite = False

    def of_square(self, r2: Tensor) -> Tensor:
        return -safe_sqrt(r2)

    def structure(self, dimension: int) -> Structure:
        slope = -1 / entries(self.lengthscale, dimension)[0]
        return (Decay((0.0, slope, 0.0), 0.0),) if dimension == 1 else ()
