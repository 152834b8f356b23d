"""A law wrapped around a torus."""

import functools
import math

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.laws.base import Law
from stochflow.laws.families import floats
from stochflow.laws.spaces import Space
from stochflow.numerics.memo import per_run
from stochflow.numerics.noise import Noise

_MAX_IMAGES = 20_000
_CELLS = 4096


@attrs.frozen(eq=False)
class Wrapped(Law):
    """The law of X modulo the period: the sum over its images, unless it is periodic already."""

    law: Law
    space: Space

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.law.dimension

    @property
    def _period(self) -> float:
        return self.space.period or math.inf

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        return self.space.confine(self.law.draw(noise, n, stream))

    @functools.cached_property
    @per_run
    def _periodic(self) -> bool:
        x = self.law.sample(8).detach()
        try:
            here, there = (self.law.log_density(x + k * self._period) for k in (0, 7))
        except NotImplementedError:
            return False
        return torch.allclose(here, there, atol=1e-6)

    @functools.cached_property
    @per_run
    def _shifts(self) -> Tensor:
        """The multiples of the period that bring all but a trace of the mass home: `[K, d]`."""
        if self._periodic:
            return torch.zeros(1, self.dimension, dtype=torch.float64)
        x = self.law.sample(4096).detach()
        low, high = x.amin(0), x.amax(0)
        first = ((low - 1.5 * (high - low)) / self._period).floor().tolist()
        last = ((high + 1.5 * (high - low)) / self._period).floor().tolist()
        if math.prod(b - a + 3 for a, b in zip(first, last, strict=True)) > _MAX_IMAGES:
            raise InputError(f"{self.law!r} is too wide to wrap around {self.space}; pass a sample")
        turns = [
            torch.arange(a - 1, b + 2, dtype=x.dtype) for a, b in zip(first, last, strict=True)
        ]
        return torch.cartesian_prod(*turns).reshape(-1, self.dimension) * self._period

    def log_density(self, x: Tensor) -> Tensor:
        x = self.space.confine(floats(x))
        total = torch.full_like(x[..., 0], -math.inf)
        for shifts in self._shifts.to(x).split(max(1, 2**22 // x.numel())):
            total = total.logaddexp(self.law.log_density(x[..., None, :] + shifts).logsumexp(-1))
        return total

    def score(self, x: Tensor) -> Tensor:
        images = self.space.confine(x)[..., None, :] + self._shifts.to(x)
        shares = self.law.log_density(images).softmax(-1)[..., None]
        return (shares * self.law.score(images).nan_to_num()).sum(-2)

    def cdf(self, x: Tensor) -> Tensor:
        if self.dimension > 1:
            return super().cdf(x)
        x = floats(x).clamp(0, self._period)
        if self._periodic:
            return torch.from_numpy(self._integral(x.numpy(force=True))).to(x)
        shifts = self._shifts[:, 0].to(x)
        mass = self.law.cdf(shifts + self._period) - self.law.cdf(shifts)
        return (self.law.cdf(x[..., None] + shifts) - self.law.cdf(shifts)).sum(-1) / mass.sum()

    def quantile(self, u: Tensor) -> Tensor:
        return super().quantile(u).clamp(0, self._period)

    @functools.cached_property
    @per_run
    def _integral(self) -> "np.ufunc":
        """The distribution function of a periodic density, which torch does not supply."""
        from scipy.interpolate import CubicSpline

        x = torch.linspace(0, self._period, _CELLS + 1, dtype=torch.float64)
        spline = CubicSpline(x, self.law.log_density(x[:, None]).detach().exp())
        spline.c /= spline.integrate(0, self._period)
        return spline.antiderivative()
