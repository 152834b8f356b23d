"""The laws that need no other library."""

import math
from typing import Any

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.laws.base import Law
from stochflow.laws.measure import Measure
from stochflow.numerics.inputs import Number, along, parameter
from stochflow.numerics.labelled import require_same_order
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, whole


def floats(x: Any) -> Tensor:
    """`x` as a floating-point tensor, in float64 unless it is one already."""
    if isinstance(x, Tensor) and x.is_floating_point():
        return x
    return torch.as_tensor(x, dtype=torch.float64)


def _dimension(*parameters: Number) -> int:
    sizes = {p.numel() for p in parameters if isinstance(p, Tensor)} - {1}
    if len(sizes) > 1:
        raise InputError(f"a law's parameters must have one length, got {sorted(sizes)}")
    return max(sizes, default=1)


def _log(value: Number) -> Number:
    return value.log() if isinstance(value, Tensor) else math.log(value)


@attrs.frozen(eq=False)
class Normal(Law):
    """Independent normal coordinates with mean `loc` and standard deviation `scale`."""

    loc: Number = checked(parameter, 0.0, per_coordinate=True)
    scale: Number = checked(parameter, 1.0, per_coordinate=True, positive=True)

    def __attrs_pre_init__(self, *parameters: Any, **named: Any) -> None:
        require_same_order(type(self).__name__, *parameters, *named.values())

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return _dimension(self.loc, self.scale)

    def _standard(self, x: Tensor) -> Tensor:
        x = floats(x)
        return (x - along("loc", self.loc, x)) / along("scale", self.scale, x)

    def _shifted(self, z: Tensor) -> Tensor:
        return along("loc", self.loc, z) + along("scale", self.scale, z) * z

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        return self._shifted(noise.normal(stream, (n, self.dimension)))

    def cdf(self, x: Tensor) -> Tensor:
        return 0.5 * torch.erfc(self._standard(x) * -math.sqrt(0.5))

    def quantile(self, u: Tensor) -> Tensor:
        return self._shifted(torch.special.ndtri(floats(u)))

    def log_density(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        return (-0.5 * z * z - _log(along("scale", self.scale, z) * math.sqrt(2 * math.pi))).sum(-1)

    def score(self, x: Tensor) -> Tensor:
        return self._standard(x) / -along("scale", self.scale, x)


@attrs.frozen(eq=False)
class Uniform(Law):
    """Independent uniform coordinates between `low` and `high`."""

    low: Number = checked(parameter, 0.0, per_coordinate=True)
    high: Number = checked(parameter, 1.0, per_coordinate=True)

    def __attrs_pre_init__(self, *parameters: Any, **named: Any) -> None:
        require_same_order(type(self).__name__, *parameters, *named.values())

    def __attrs_post_init__(self) -> None:
        _dimension(self.low, self.high)
        parameter("high − low", self.high - self.low, positive=True, per_coordinate=True)

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return _dimension(self.low, self.high)

    def _ends(self, x: Tensor) -> tuple[Number, Number]:
        return along("low", self.low, x), along("high", self.high, x)

    def cdf(self, x: Tensor) -> Tensor:
        low, high = self._ends(x := floats(x))
        return ((x - low) / (high - low)).clamp(0, 1)

    def quantile(self, u: Tensor) -> Tensor:
        low, high = self._ends(u := floats(u))
        return low + (high - low) * u

    def log_density(self, x: Tensor) -> Tensor:
        low, high = self._ends(x := floats(x))
        return (((low <= x) & (x <= high)).to(x).log() - _log(high - low)).sum(-1)

    def score(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x)


@attrs.frozen(eq=False)
class Atoms(Law):
    """The law of a point picked from a measure."""

    measure: Measure

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.measure.dimension

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        u = noise.uniform(stream, (n,))
        mu = self.measure.like(u).expand(noise.batch)
        index = torch.searchsorted(mu.weights.cumsum(-1), u, right=True).clamp(max=mu.size - 1)
        return torch.take_along_dim(mu.points, index[..., None], -2)

    def _staircase(self) -> tuple[Tensor, Tensor]:
        if self.dimension > 1 or self.measure.batch:
            raise NotImplementedError(
                "only a single measure on the line has a distribution function"
            )
        x, order = self.measure.points[:, 0].sort()
        return x, self.measure.weights[order].cumsum(0)

    def cdf(self, x: Tensor) -> Tensor:
        atoms, levels = self._staircase()
        return torch.cat([levels.new_zeros(1), levels])[
            torch.searchsorted(atoms, floats(x), right=True)
        ]

    def quantile(self, u: Tensor) -> Tensor:
        atoms, levels = self._staircase()
        return atoms[torch.searchsorted(levels, floats(u)).clamp(max=len(atoms) - 1)]


@attrs.frozen(eq=False)
class Repeated(Law):
    """Independent copies of a law on the line, one for each coordinate."""

    law: Law
    dimension: int = checked(whole)

    def draw(self, noise: Noise, n: int, stream: str = "sample") -> Tensor:
        return self.law.draw(noise, n * self.dimension, stream).reshape(*noise.batch, n, -1)

    def cdf(self, x: Tensor) -> Tensor:
        return self.law.cdf(x)

    def quantile(self, u: Tensor) -> Tensor:
        return self.law.quantile(u)

    def log_density(self, x: Tensor) -> Tensor:
        return self.law.log_density(floats(x)[..., None]).sum(-1)

    def score(self, x: Tensor) -> Tensor:
        return self.law.score(x[..., None])[..., 0]
