"""Kernels of finite rank, whose convolutions take time linear in the number of points."""

import math
from abc import abstractmethod
from typing import ClassVar

import attrs
import torch
from torch import Tensor

from stochflow.kernels.base import Kernel
from stochflow.laws.measure import as_points
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.memo import per_run
from stochflow.numerics.noise import Noise
from stochflow.sums import Features, Structure
from stochflow.sums.features import outer
from stochflow.validation import checked, positive, whole

MAX_FEATURES = 2**16


class FeatureKernel(Kernel):
    """k(x, y) = features(x) · features(y)."""

    derived: ClassVar = {"features": ("__call__", "rank", "structure", "definite")}

    definite = True

    @abstractmethod
    def features(self, x: Tensor) -> Tensor:
        """`[..., d]` → `[..., F]`."""

    def rank(self, x: Tensor) -> int:
        """The number of features, F, for points like `x`."""
        return self.features(x.detach().new_zeros(1, x.shape[-1])).shape[-1]

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return self.features(x) @ self.features(y).mT

    def structure(self, dimension: int) -> Structure:
        direct = type(self).__call__ is not FeatureKernel.__call__
        rank = self.rank(torch.zeros(1, dimension, dtype=torch.float64)) if direct else None
        return () if (rank or 0) > MAX_FEATURES else (Features(self.features, rank),)


@attrs.frozen(eq=False)
class Linear(FeatureKernel):
    """x · y. It sees only the mean of a measure."""

    def features(self, x: Tensor) -> Tensor:
        return x


@attrs.frozen(eq=False)
class Polynomial(FeatureKernel):
    """(offset + x · y)^degree. It sees the moments up to that degree."""

    degree: int = checked(whole, 2)
    offset: float = checked(positive, 1.0, or_zero=True)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return (self.offset + x @ y.mT) ** self.degree

    def rank(self, x: Tensor) -> int:
        return (x.shape[-1] + 1) ** self.degree

    def features(self, x: Tensor) -> Tensor:
        features = first = torch.cat([torch.ones_like(x[..., :1]) * self.offset**0.5, x], -1)
        for _ in range(self.degree - 1):
            features = outer(features, first)
        return features


@attrs.frozen(eq=False)
class RandomFourier(FeatureKernel):
    """The Gaussian kernel, approximated by `frequencies` random waves (Rahimi and Recht, 2007)."""

    lengthscale: Number = checked(parameter, 1.0, positive=True, per_coordinate=True)
    frequencies: int = checked(whole, 256)
    seed: int = checked(whole, 0, least=0)

    def rank(self, x: Tensor) -> int:
        return 2 * self.frequencies

    def features(self, x: Tensor) -> Tensor:
        waves = _waves(self.seed, x.shape[-1], self.frequencies, x.dtype, x.device)
        phases = (x / along("lengthscale", self.lengthscale, x)) @ waves
        return torch.cat([phases.cos(), phases.sin()], -1) / math.sqrt(self.frequencies)


@per_run
def _waves(
    seed: int, dimension: int, count: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    like = torch.empty(dimension, count, dtype=torch.float64)
    return Noise(seed, like).normal("waves").to(device, dtype)
