"""Trigonometric kernels."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.features import MAX_FEATURES, FeatureKernel, outer
from stochflow.laws import Space
from stochflow.laws.measure import as_points
from stochflow.numerics.fourier import cosine_sum
from stochflow.numerics.inputs import as_tensor, placed
from stochflow.numerics.radial import scaled
from stochflow.numerics.separable import MAX_TERMS, separable_nanoseconds, separable_sum
from stochflow.numerics.waves import wave_nanoseconds, wave_sum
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

    def _angles(self, x: Tensor) -> Tensor:
        return x[..., None] * (
            torch.arange(len(self.coefficients), dtype=x.dtype, device=x.device)
            * (2 * math.pi / self.period)
        )

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = as_points(x, y)
        return self._of_difference(x[..., :, None, :] - y[..., None, :, :])

    def _of_difference(self, z: Tensor) -> Tensor:
        factors = self._angles(z).cos() @ placed(self.coefficients, z)
        return functools.reduce(torch.mul, factors.unbind(-1))

    def _of_pair(self, pair: Any) -> Tensor:
        return self._of_difference(pair.difference)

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
        (_, n, d), m, series = y.shape, x.shape[1], self.coefficients.tolist()
        if d == 1:
            return cosine_sum(y[..., 0], w, x[..., 0], np.array(series), self.period, gradient)
        waves = (2 * sum(map(bool, series[1:])) + bool(series[0])) ** d // 2
        if x.itemsize == 4:  # so that a cloud far from the origin keeps its phases
            y, x = scaled(y, y, 1.0), scaled(x, y, 1.0)
        by_pairs = n * m * separable_nanoseconds(d, len(series))
        if waves > MAX_FEATURES or waves * (n + m) * wave_nanoseconds(d) > by_pairs:
            if len(series) > MAX_TERMS:
                return None
            return separable_sum(y, w, x, series, self.period, gradient)
        return wave_sum(y, w, x, *_waves(tuple(series), self.period, d), gradient)


@functools.lru_cache(maxsize=8)
def _waves(series: tuple[float, ...], period: float, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies and amplitudes of the product, with one of each pair of opposite waves."""
    used = [k for k in range(1 - len(series), len(series)) if series[abs(k)]] or [0]
    orders = np.array(list(itertools.product(used, repeat=d))[len(used) ** d // 2 :], np.int64)
    amplitudes = (np.array(series)[abs(orders)] / np.where(orders, 2, 1)).prod(1)
    return orders / period, amplitudes * np.where(orders.any(1), 2, 1)
