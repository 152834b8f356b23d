"""Trigonometric kernels."""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError, positive
from stochflow.kernels.features import FeatureKernel, outer
from stochflow.laws import Space
from stochflow.laws.measure import as_points
from stochflow.numerics.fourier import cosine_sum
from stochflow.numerics.inputs import as_tensor, checked, placed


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

    def _angles(self, x: Tensor) -> Tensor:
        return x[..., None] * (
            torch.arange(len(self.coefficients), dtype=x.dtype, device=x.device)
            * (2 * math.pi / self.period)
        )

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        waves = self._angles(x[..., :, None, :] - y[..., None, :, :]).cos()
        return functools.reduce(torch.mul, (waves @ placed(self.coefficients, x)).unbind(-1))

    def rank(self, x: Tensor) -> int:
        return (2 * len(self.coefficients) - 1) ** x.shape[-1]

    def _amplitudes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each wave's amplitude, and the rest of its coefficient: a sign, unless it is fitted."""
        c = placed(self.coefficients, x)
        c = torch.cat([c, c[1:]])
        return (torch.ones_like(c), c) if c.requires_grad else (c.abs().sqrt(), c.sign())

    def features(self, x: Tensor) -> Tensor:
        angles = self._angles(x)
        waves = torch.cat([angles.cos(), angles[..., 1:].sin()], -1) * self._amplitudes(x)[0]
        return functools.reduce(outer, waves.unbind(-2))

    def _signs(self, x: Tensor) -> Tensor:
        return functools.reduce(outer, [self._amplitudes(x)[1]] * x.shape[-1])

    def _compiled_sum(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, space: Space, gradient: bool
    ) -> np.ndarray | None:
        if x.shape[-1] > 1:
            return None
        coefficients = self.coefficients.numpy(force=True).astype(np.float64, copy=False)
        return cosine_sum(y[..., 0], w, x[..., 0], coefficients, self.period, gradient)
