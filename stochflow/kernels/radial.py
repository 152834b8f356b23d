"""Kernels that depend only on a distance, with one length scale or one per coordinate."""

import math
from abc import abstractmethod
from typing import Any, TypeGuard

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.arrays import per_coordinate
from stochflow.kernels.base import Kernel
from stochflow.kernels.stationary import StationaryKernel
from stochflow.laws import Space
from stochflow.numerics import radial
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.radial import Profile
from stochflow.numerics.scan import SCANNABLE, scan_sum
from stochflow.validation import checked, finite, positive


@attrs.frozen(eq=False)
class Radial(StationaryKernel):
    """A function of r = ‖(x − y) / lengthscale‖ that the compiled loops know."""

    definite = True

    lengthscale: Number = checked(parameter, 1.0, positive=True, per_coordinate=True)

    @abstractmethod
    def _of_square(self, r2: Tensor) -> Tensor:
        """The kernel as a function of r²."""

    @abstractmethod
    def _compiled_profile(self) -> tuple[Profile, float]:
        """The same function for the compiled loops, and the factor that they apply to r."""

    def profile(self, difference: Tensor) -> Tensor:
        scaled = difference / along("lengthscale", self.lengthscale, difference)
        return self._of_square(scaled.square().sum(-1))

    def _scale(self, x: np.ndarray) -> Any:
        """The factor from x − y to the r of the compiled profile: a float, or an array `[d]`."""
        return self._compiled_profile()[1] / per_coordinate("lengthscale", self.lengthscale, x)

    def _pair_nanoseconds(self, dimension: int) -> float:
        return radial.pair_nanoseconds(dimension)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        profile, scale = self._compiled_profile()[0], self._scale(x)
        (_, n, d), m = y.shape, x.shape[1]
        if d == 1 and profile.family in SCANNABLE and n * m > 40 * (n + m):
            return scan_sum(y[..., 0], w, x[..., 0], scale, profile.family, gradient)
        gridded = self._gridded(y, w, x, space, gradient)
        return radial.radial_sum(y, w, x, scale, profile, gradient) if gridded is None else gridded

    def _gridded(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        """The sum on a grid, for the profiles that are smooth enough."""
        return None


def is_radial(kernel: Kernel) -> TypeGuard[Radial]:
    """Whether it is a built-in radial kernel that no subclass has redefined."""
    return type(kernel)._compiled_sum is Radial._compiled_sum


def _smoothness(name: str, value: float) -> float:
    if finite(name, value) not in (0.5, 1.5, 2.5):
        raise InputError(f"{name} must be 0.5, 1.5 or 2.5, got {value!r}")
    return float(value)


@attrs.frozen(eq=False)
class Matern(Radial):
    """p(s) exp(−s) at s = √(2ν) r, with p = 1, 1 + s or 1 + s + s²/3 for ν = ½, 3/2 or 5/2.

    On the line its sums cost one sort.
    """

    nu: float = checked(_smoothness, 2.5)

    def _compiled_profile(self) -> tuple[Profile, float]:
        return Profile(radial.LAPLACE + int(self.nu)), math.sqrt(2 * self.nu)

    def _of_square(self, r2: Tensor) -> Tensor:
        a, b, s2 = float(self.nu > 1), (self.nu > 2) / 3, 2 * self.nu * r2
        s = safe_sqrt(s2)
        values = (1 + a * s + b * s2) * torch.exp(-s)
        # At zero the guarded root loses the curvature, which Stein discrepancies need.
        return torch.where(s2 > 0, values, 1 + a * (b - 0.5) * s2)


@attrs.frozen(eq=False)
class Laplace(Matern):
    """exp(−r)."""

    nu: float = attrs.field(default=0.5, init=False, repr=False)


@attrs.frozen(eq=False)
class InverseMultiquadric(Radial):
    """(1 + r²)^−exponent."""

    exponent: float = checked(positive, 0.5)

    def _of_square(self, r2: Tensor) -> Tensor:
        return (1 + r2) ** -self.exponent

    def _compiled_profile(self) -> tuple[Profile, float]:
        return Profile(radial.ROOT if self.exponent == 0.5 else radial.POWER, self.exponent), 1.0

    def _gridded(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        return StationaryKernel._gridded(self, y, w, x, space, gradient)


@attrs.frozen(eq=False)
class Energy(Radial):
    """−r, whose squared MMD is the energy distance. It is definite only on differences of laws."""

    definite = False

    def _of_square(self, r2: Tensor) -> Tensor:
        return -safe_sqrt(r2)

    def _compiled_profile(self) -> tuple[Profile, float]:
        return Profile(radial.DISTANCE), 1.0
