"""Kernels of finite rank, whose convolutions take time linear in the number of points."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.kernels.arrays import per_coordinate
from stochflow.kernels.base import Kernel
from stochflow.kernels.tiles import bounded, tile_size, tiled_sum
from stochflow.laws import Measure, Space
from stochflow.laws.measure import as_points
from stochflow.numerics import autodiff
from stochflow.numerics.fusion import fused_gradient
from stochflow.numerics.fusion.expressions import Unsupported
from stochflow.numerics.inputs import Number, along, parameter, placed
from stochflow.numerics.noise import Noise
from stochflow.numerics.polynomial import polynomial_sum
from stochflow.numerics.waves import wave_sum
from stochflow.validation import checked, positive, whole

MAX_FEATURES = 2**16


class FeatureKernel(Kernel):
    """k(x, y) = features(x) · features(y)."""

    derived: ClassVar = {
        "features": (
            "__call__",
            "rank",
            "_signs",
            "_torch_sum",
            "_compiled_sum",
            "_suits_machine",
            "_of_pair",
            "definite",
        )
    }

    definite = True

    @abstractmethod
    def features(self, x: Tensor) -> Tensor:
        """`[..., d]` → `[..., F]`."""

    def rank(self, x: Tensor) -> int:
        """The number of features, F, for points like `x`."""
        return self.features(x.detach().new_zeros(1, x.shape[-1])).shape[-1]

    def _signs(self, x: Tensor) -> Number:
        """The sign with which each feature's product enters the sum."""
        return 1.0

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return (self.features(x) * self._signs(x)) @ self.features(y).mT

    def _torch_sum(self, mu: Measure, x: Tensor, gradient: bool) -> Tensor:
        rank = self.rank(x)
        direct = type(self).__call__ is not FeatureKernel.__call__
        if direct and rank > min(MAX_FEATURES, 4 * x.shape[-1] * min(mu.size, x.shape[-2])):
            return tiled_sum(self, mu, x, gradient)
        return feature_sum(self.features, rank, self._signs(x), mu, x, gradient)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        """The gradient at the sources, on the vector machine. The weights are a last coordinate."""
        if not (gradient and np.array_equal(x, y[:, : x.shape[1]])):
            return None
        if not self._suits_machine(torch.from_numpy(x)):
            return None

        def potential(z: Tensor) -> Tensor:
            features = self.features(z[..., :-1])
            mean = (features * z[..., -1:]).sum(-2, keepdim=True).detach() * self._signs(z[..., 1:])
            return (features * mean).sum(-1)

        def plain(z: Tensor) -> Tensor:
            mu = Measure.unchecked(z[..., :-1], z[..., -1], space)
            return torch.nn.functional.pad(self._torch_sum(mu, mu.points, True), (0, 1))

        with torch.no_grad():
            both = torch.from_numpy(np.concatenate([y, w[..., None]], -1))
            slopes = fused_gradient(self, potential, both, plain, summed=False)
        return slopes.numpy()[:, : x.shape[1], :-1]

    def _suits_machine(self, x: Tensor) -> bool:
        """The machine saves the fixed cost of a step, but compiled sums cost less a point."""
        compiled = type(self)._compiled_sum is not FeatureKernel._compiled_sum
        ranks, d = vars(self).setdefault("_ranks", {}), x.shape[-1]
        rank = ranks.get(d) or ranks.setdefault(d, self.rank(x))  # a stale one costs only speed
        return rank * (math.prod(x.shape[:-1]) if compiled else 16) <= 8192

    def _stand_in_sum(self, mu: Measure, nu: Measure | None, x: Tensor, gradient: bool) -> Tensor:
        if not self._suits_machine(x):
            raise Unsupported
        mean = mu.integrate(self.features)[..., None, :]
        if nu is not None:
            mean = mean - feature_mean(self.features, self.rank(x), nu.like(x.new_zeros(1)))
        mean = mean * self._signs(x)

        def evaluate(z: Tensor) -> Tensor:
            return (self.features(z) * mean).sum(-1)

        return autodiff.gradient(evaluate, x) if gradient else evaluate(x)


def _blocking(rank: int, x: Tensor) -> tuple[int, int]:
    """The points in a block, and the numbers that autograd would save for all blocks, in eights."""
    per_point = rank * math.prod(x.shape[:-2])
    return max(64, 4 * tile_size(x) // per_point), per_point * x.shape[-2] // 8


def feature_mean(features: Callable[[Tensor], Tensor], rank: int, mu: Measure) -> Tensor:
    """∫ features dμ as `[..., 1, F]`, a block of points at a time."""
    rows, saved = _blocking(rank, mu.points)
    project = bounded(lambda y, w: w[..., None, :] @ features(y), saved)
    return functools.reduce(
        torch.add, map(project, mu.points.split(rows, -2), mu.weights.split(rows, -1))
    )


def feature_sum(
    features: Callable[[Tensor], Tensor],
    rank: int,
    signs: Number,
    mu: Measure,
    x: Tensor,
    gradient: bool,
) -> Tensor:
    """features(x) · ∫ signs features dμ, or its gradient in x."""
    mean, (rows, saved) = (feature_mean(features, rank, mu) * signs).mT, _blocking(rank, x)

    def evaluate(z: Tensor, mean: Tensor) -> Tensor:
        return (features(z) @ mean)[..., 0]

    if gradient:
        return torch.cat(
            [autodiff.gradient(lambda z: evaluate(z, mean), z) for z in x.split(rows, -2)], -2
        )
    return torch.cat([bounded(evaluate, saved)(z, mean) for z in x.split(rows, -2)], -1)


def outer(first: Tensor, second: Tensor) -> Tensor:
    """All products of two sets of features: the features of the product kernel."""
    return (first[..., :, None] * second[..., None, :]).flatten(-2)


@attrs.frozen(eq=False)
class Linear(FeatureKernel):
    """x · y. It sees only the mean of a measure."""

    def features(self, x: Tensor) -> Tensor:
        return x

    def _suits_machine(self, x: Tensor) -> bool:
        return True

    def _torch_sum(self, mu: Measure, x: Tensor, gradient: bool) -> Tensor:
        mean = mu.integrate(mu.points)[..., None, :]
        return mean.expand(x.shape).clone() if gradient else (x @ mean.mT)[..., 0]

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        if y.size + x.size > 2**12:  # past this, torch repays its overhead
            return None
        mean = w[:, None] @ y
        return mean.repeat(x.shape[1], 1) if gradient else x @ mean.mT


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

    def _suits_machine(self, x: Tensor) -> bool:
        return self.rank(x) <= 16 or super()._suits_machine(x)

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        return polynomial_sum(y, w, x, self.offset, self.degree, gradient)


@attrs.frozen(eq=False)
class RandomFourier(FeatureKernel):
    """The Gaussian kernel, approximated by `frequencies` random waves (Rahimi and Recht, 2007)."""

    lengthscale: Number = checked(parameter, 1.0, positive=True, per_coordinate=True)
    frequencies: int = checked(whole, 256)
    seed: int = checked(whole, 0, least=0)

    def rank(self, x: Tensor) -> int:
        return 2 * self.frequencies

    def features(self, x: Tensor) -> Tensor:
        waves = placed(self._waves(x.shape[-1]), x)
        phases = (x / along("lengthscale", self.lengthscale, x)) @ waves
        return torch.cat([phases.cos(), phases.sin()], -1) / math.sqrt(self.frequencies)

    def _waves(self, dimension: int) -> Tensor:
        drawn = vars(self).setdefault("_drawn", {})
        if dimension not in drawn:
            like = torch.empty(dimension, self.frequencies, dtype=torch.float64)
            drawn[dimension] = Noise(self.seed, like).normal("waves")
        return drawn[dimension]

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        period = 2 * math.pi * per_coordinate("lengthscale", self.lengthscale, x)
        frequencies = np.divide(self._waves(x.shape[-1]).numpy().T, period, order="C")
        amplitudes = np.full(self.frequencies, 1 / self.frequencies)
        return wave_sum(y, w, x, frequencies, amplitudes, gradient)
