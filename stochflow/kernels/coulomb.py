"""The Coulomb kernel, in space and on a torus."""

import itertools
import math

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.base import Kernel
from stochflow.kernels.stationary import StationaryKernel
from stochflow.laws import Space
from stochflow.numerics.inputs import constant
from stochflow.sums import CoulombProfile, Structure

_ROWS = 4  # of images on each side in the plane; the next would add 5e-13
_SPLIT, _WAVES = 3.1, 5  # Ewald's sum over the 27 nearest images is then good to 1e-10


def _dimension(difference: Tensor) -> int:
    if (d := difference.shape[-1]) > 3:
        raise InputError(f"Coulomb is defined in one, two and three dimensions, not in {d}")
    return d


@attrs.frozen(eq=False)
class Coulomb(StationaryKernel):
    """−log r on the line and in the plane, and 1/r in space, at r = ‖x − y‖. It repels."""

    def profile(self, difference: Tensor) -> Tensor:
        square = difference.square().sum(-1)
        return square.rsqrt() if _dimension(difference) == 3 else -0.5 * square.log()

    def structure(self, dimension: int) -> Structure:
        return (CoulombProfile(),)

    def on(self, space: Space, dimension: int = 1) -> Kernel:
        return self if space.period is None else PeriodicCoulomb(space.period)


@attrs.frozen(eq=False)
class PeriodicCoulomb(StationaryKernel):
    """The Coulomb kernel summed over its images in a uniform opposite charge, with mean zero."""

    period: float

    def profile(self, difference: Tensor) -> Tensor:
        z = (difference - self.period * torch.round(difference / self.period)) / self.period
        match _dimension(difference):
            case 1:
                return -0.5 * (2 * torch.sin(math.pi * z[..., 0])).square().log()
            case 2:
                return _by_rows(*z.unbind(-1))
        return _by_ewald(z) / self.period

    def structure(self, dimension: int) -> Structure:
        return (CoulombProfile(period=self.period),)


def _by_rows(x: Tensor, y: Tensor) -> Tensor:
    """On the unit square. Each row of images has a closed form, which soon becomes flat."""
    across = 4 * torch.sin(math.pi * x).square()
    product, growth = across + 4 * torch.sinh(math.pi * y).square(), torch.exp(2 * math.pi * y)
    for row, side in itertools.product(range(1, _ROWS + 1), (growth, 1 / growth)):
        q = math.exp(-2 * math.pi * row) * side
        product = product * ((1 - q).square() + q * across)
    return math.pi * (y.square() + 1 / 6) - 0.5 * product.log()


def _amplitude(*wave: int) -> float:
    """Of a product of cosines in Ewald's sum, which stands for all signs of the wave's entries."""
    if not (square := sum(k * k for k in wave)):
        return -math.pi / _SPLIT**2
    signs = 2 ** sum(k > 0 for k in wave)
    return signs * math.exp(-((math.pi / _SPLIT) ** 2) * square) / (math.pi * square)


_IMAGES = tuple(itertools.product((-1.0, 0.0, 1.0), repeat=3))
_AMPLITUDES = tuple(
    tuple(tuple(_amplitude(i, j, k) for k in range(_WAVES)) for j in range(_WAVES))
    for i in range(_WAVES)
)
_FREQUENCIES = tuple(2 * math.pi * k for k in range(_WAVES))


def _by_ewald(z: Tensor) -> Tensor:
    """On the unit cube: screened charges nearby, and the screens as a Fourier series."""
    r = (z[..., None, :] + constant(_IMAGES, z)).square().sum(-1).sqrt()
    a, b, c = torch.cos(z[..., None] * constant(_FREQUENCIES, z)).unbind(-2)
    series = (constant(_AMPLITUDES, z) * c[..., None, None, :]).sum(-1)
    series = ((series * b[..., None, :]).sum(-1) * a).sum(-1)
    return (torch.erfc(_SPLIT * r) / r).sum(-1) + series
