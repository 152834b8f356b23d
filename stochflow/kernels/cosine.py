"""Trigonometric kernels."""

import functools
import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.features import MAX_FEATURES, FeatureKernel
from stochflow.laws import Space
from stochflow.laws.measure import as_points
from stochflow.numerics.inputs import as_tensor, placed
from stochflow.sums import Features, Structure
from stochflow.sums.features import harmonics, outer
from stochflow.validation import checked, positive


def _series(name: str, value: Sequence[float]) -> Tensor:
    coefficients = as_tensor(name, value)
    if coefficients.ndim != 1 or not len(coefficients):
        raise InputError(f"{name} must be a list c_0, c_1, ..., got {value!r}")
    return coefficients


@attrs.frozen(eq=False)
class Cosine(FeatureKernel):
    """Π over coordinates of Σ_k c_k cos k(x − y), with k from 0.

    On a torus, k counts periods of the torus. Negative coefficients make it indefinite.
    """

    coefficients: Tensor = checked(_series)
    period: float = checked(positive, 2 * math.pi)

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return min(self.coefficients.tolist()) >= 0

    def on(self, space: Space, dimension: int = 1) -> "Cosine":
        return (
            self if space.period in (None, self.period) else attrs.evolve(self, period=space.period)
        )

    def _harmonics(self, x: Tensor) -> Tensor:
        return harmonics(x * (2 * math.pi / self.period), len(self.coefficients) - 1)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        cosines = self._harmonics(x[..., :, None, :] - y[..., None, :, :])
        factors = cosines[..., : len(self.coefficients)] @ placed(self.coefficients, x)
        return functools.reduce(torch.mul, factors.unbind(-1))

    def rank(self, x: Tensor) -> int:
        return (2 * len(self.coefficients) - 1) ** x.shape[-1]

    def _waves(self, x: Tensor) -> Tensor:
        return functools.reduce(outer, self._harmonics(x).unbind(-2))

    def _weights(self, dimension: int) -> Tensor:
        """The coefficient of each of the waves."""
        both = torch.cat([self.coefficients, self.coefficients[1:]])
        return functools.reduce(outer, [both] * dimension)

    def features(self, x: Tensor) -> Tensor:
        """Their products give the kernel if no coefficient is negative."""
        return self._waves(x) * self._weights(x.shape[-1]).to(x).abs().sqrt()

    def structure(self, dimension: int) -> Structure:
        if (rank := self.rank(torch.empty(dimension))) > MAX_FEATURES:
            return ()
        return (Features(self._waves, rank, self._weights(dimension), stationary=True),)
