"""The named families of distributions."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np
from scipy import optimize, special

from stochflow.errors import InputError
from stochflow.validation import checked, positive
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.distributions.base import Distribution


@attrs.frozen
class Constant(Distribution):
    """Always `value`."""

    value: float = checked(positive, or_zero=True)

    scv: ClassVar[float] = 0.0
    atom: ClassVar[float] = 1.0
    decay: ClassVar[float] = math.inf

    @property
    def mean(self) -> float:
        return self.value

    @property
    def least(self) -> float:
        return self.value

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return np.full(size, self.value)

    def tail(self, x: np.ndarray) -> np.ndarray:
        return 1.0 * (x < self.value)

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        return np.zeros_like(s)


@attrs.frozen
class Uniform(Distribution):
    """Uniform between `low` and `high`."""

    low: float = checked(positive, or_zero=True)
    high: float = checked(positive)

    decay: ClassVar[float] = math.inf

    def __attrs_post_init__(self) -> None:
        if self.high <= self.low:
            raise InputError(f"high must be above low, got {self.high:g} and {self.low:g}")

    @property
    def mean(self) -> float:
        return (self.low + self.high) / 2

    @property
    def scv(self) -> float:
        return ((self.high - self.low) / self.mean) ** 2 / 12

    @property
    def least(self) -> float:
        return self.low

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.uniform(self.low, self.high, size)

    def tail(self, x: np.ndarray) -> np.ndarray:
        return np.clip((self.high - x) / (self.high - self.low), 0, 1)

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        z = s * (self.high - self.low)
        small = abs(z) < 0.02  # The quotient is near one there, and its logarithm loses digits.
        near, far = np.where(small, z, 0), np.where(small, 1, z)
        series = -near / 2 + near**2 / 24 - near**4 / 2880 + near**6 / 181440
        return np.where(small, series, np.log(-special.expm1(-far) / far))


@attrs.frozen(init=False, repr=False)
class Family(Distribution):
    """X = `scale` × Y, where the law of Y has one `shape`, which grows with its spread.

    It is given by `mean` and `scv`, or by any two percentiles, such as `p50=20, p999=400`.
    """

    shape: float
    scale: float

    shapes: ClassVar[tuple[float, float]]

    def __init__(self, mean: Any = None, scv: Any = None, **percentiles: Any) -> None:
        levels = sorted((_level(key), positive(key, time)) for key, time in percentiles.items())
        if mean is not None and scv is not None and not levels:
            shape = self._shape_of(checks.scv("scv", scv))
            scale = positive("mean", mean) / self._moments(shape)[0]
        elif mean is None and scv is None and len(levels) == 2:
            shape, scale = self._fitted(*levels[0], *levels[1])
        else:
            given = ["mean"] * (mean is not None) + ["scv"] * (scv is not None) + [*percentiles]
            raise InputError(
                f"a {self._name} time needs mean and scv, or two percentiles such as p50 and "
                f"p99; got {', '.join(given) or 'neither'}"
            )
        self.__attrs_init__(shape, scale)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={self.mean:.6g}, scv={self.scv:.6g})"

    @staticmethod
    @abstractmethod
    def _moments(shape: float) -> tuple[float, float]:
        """The mean and SCV of Y."""

    @staticmethod
    @abstractmethod
    def _quantile(shape: float, q: float) -> float:
        """The y with P(Y ≤ y) = q."""

    @property
    def mean(self) -> float:
        return self.scale * self._moments(self.shape)[0]

    @property
    def scv(self) -> float:
        return self._moments(self.shape)[1]

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def _shape_of(self, scv: float) -> float:
        if not scv:
            raise InputError('scv is 0, which is { type = "constant", value = ... }')
        return self._root(lambda shape: self._moments(shape)[1], scv, f"scv = {scv:g}")

    def _fitted(self, q: float, time: float, later_q: float, later: float) -> tuple[float, float]:
        if q == later_q or later <= time:
            raise InputError(
                f"the higher percentile must be the longer time; got {time:g} at {q:.6g} and "
                f"{later:g} at {later_q:.6g}"
            )
        shape = self._root(
            lambda shape: self._quantile(shape, later_q) / max(self._quantile(shape, q), 1e-200),
            later / time,
            f"percentiles in the ratio {later / time:.4g} and a finite mean",
        )
        return shape, time / self._quantile(shape, q)

    def _root(self, function: Callable[[float], float], value: float, wish: str) -> float:
        """The least shape at which `function` has risen to `value`."""
        grid = np.geomspace(*self.shapes, 120)
        first = next((n for n, shape in enumerate(grid) if function(shape) > value), 0)
        if not first:
            raise InputError(f"no {self._name} time has {wish}; try another type, or samples")
        return optimize.brentq(
            lambda shape: min(function(shape) / value, 2.0) - 1,
            *grid[first - 1 : first + 1],
            xtol=1e-300,
        )


def _level(key: str) -> float:
    """p5 is 0.05, p50 is 0.5, and p999 is 0.999."""
    digits = re.fullmatch(r"p(\d+)", key)
    if not digits or key == "p100" or not int(digits[1]):
        advice = "give scv = (standard deviation / mean)², " if checks.is_spread(key) else ""
        raise InputError(
            f"there is no {key!r}; {advice}the keys are mean and scv, or percentiles between 0 "
            "and 100 such as p50, p99 and p999"
        )
    return int(digits[1]) / 10 ** max(len(digits[1]), 2)


class Gamma(Family):
    """Gamma with shape parameter 1 / SCV."""

    shapes = 1e-9, checks.MAX_SCV

    @staticmethod
    def _moments(shape: float) -> tuple[float, float]:
        return 1.0, shape

    @staticmethod
    def _quantile(shape: float, q: float) -> float:
        return float(shape * special.gammaincinv(1 / shape, q))

    def _shape_of(self, scv: float) -> float:
        return scv or super()._shape_of(scv)

    @property
    def decay(self) -> float:
        return 1 / (self.scale * self.shape)

    @property
    def memoryless(self) -> bool:
        return self.shape == 1

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self.memoryless:
            return self.scale * rng.standard_exponential(size)
        return rng.gamma(1 / self.shape, self.scale * self.shape, size)

    def tail(self, x: np.ndarray) -> np.ndarray:
        return special.gammaincc(1 / self.shape, x * self.decay)

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        return -special.log1p(s / self.decay) / self.shape


class Exponential(Gamma):
    """Exponential with this `mean`."""

    def __init__(self, mean: float) -> None:
        super().__init__(mean, 1.0)

    def __repr__(self) -> str:
        return f"Exponential(mean={self.mean:.6g})"


class Lognormal(Family):
    """log X is normal. Its standard deviation is `shape`, and the median of X is `scale`."""

    shapes = 1e-9, 6.0

    @staticmethod
    def _moments(shape: float) -> tuple[float, float]:
        return math.exp(shape**2 / 2), math.expm1(shape**2)

    @staticmethod
    def _quantile(shape: float, q: float) -> float:
        return math.exp(shape * special.ndtri(q))

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.scale * np.exp(self.shape * rng.standard_normal(size))

    def tail(self, x: np.ndarray) -> np.ndarray:
        return special.ndtr(-np.log(np.maximum(x / self.scale, 1e-300)) / self.shape)


class Weibull(Family):
    """P(X > x) = exp(−(x / `scale`)^k), with k = 1 / `shape`."""

    shapes = 1e-5, 12.0

    @staticmethod
    def _moments(shape: float) -> tuple[float, float]:
        first, second = math.lgamma(1 + shape), math.lgamma(1 + 2 * shape)
        return math.exp(first), math.expm1(second - 2 * first)

    @staticmethod
    def _quantile(shape: float, q: float) -> float:
        return (-math.log1p(-q)) ** shape

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.scale * rng.standard_exponential(size) ** self.shape

    @np.errstate(over="ignore")
    def tail(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-((x / self.scale) ** (1 / self.shape)))


class Pareto(Family):
    """Type I: P(X > x) = (`scale` / x)^α from x = `scale` on, with α = 1 / `shape` above 1."""

    shapes = 1e-9, 0.999

    @staticmethod
    def _moments(shape: float) -> tuple[float, float]:
        return 1 / (1 - shape), shape**2 / (1 - 2 * shape) if shape < 0.5 else math.inf

    @staticmethod
    def _quantile(shape: float, q: float) -> float:
        return (1 - q) ** -shape

    @property
    def least(self) -> float:
        return self.scale

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.scale * np.exp(self.shape * rng.standard_exponential(size))

    def tail(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x / self.scale, 1.0) ** (-1 / self.shape)


def _branches(scv: float) -> np.ndarray:
    """The chances of the two exponentials. Each has mean 1 / (2 × its chance)."""
    rare = 1 / (scv + 1) / (1 + math.sqrt((scv - 1) / (scv + 1)))
    return np.array([1 - rare, rare])


class Hyperexponential(Family):
    """One of two exponentials, which add equally to the mean. Its SCV is at least 1."""

    shapes = 1.0, checks.MAX_SCV

    @staticmethod
    def _moments(shape: float) -> tuple[float, float]:
        return 1.0, shape

    @staticmethod
    def _quantile(shape: float, q: float) -> float:
        chances = _branches(shape)
        return optimize.brentq(lambda y: chances @ np.exp(-2 * chances * y) - (1 - q), 0, 1e7)

    def _shape_of(self, scv: float) -> float:
        if scv < 1:
            raise InputError(f'scv is {scv:g}, but must be at least 1; use type = "gamma"')
        return scv

    @property
    def decay(self) -> float:
        return float(2 * _branches(self.shape)[1] / self.scale)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        common, rare = _branches(self.shape)
        chances = common + (rare - common) * (rng.random(size) < rare)
        return rng.standard_exponential(size) * (self.scale / 2) / chances

    def tail(self, x: np.ndarray) -> np.ndarray:
        common, rare = (p * np.exp(-2 * p * x / self.scale) for p in _branches(self.shape))
        return common + rare

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        common, rare = (p * s / (s + 2 * p / self.scale) for p in _branches(self.shape))
        return special.log1p(-common - rare)


class TwoMoments(Gamma):
    """A time of which only the mean and SCV are known. It is taken as gamma."""

    def instead(self, family: type[Family]) -> Distribution:
        """The time of another family with these moments, or this one if there is none."""
        return self if family is Hyperexponential and self.scv < 1 else family(self.mean, self.scv)


def with_moments(mean: float, scv: float) -> Distribution:
    """Constant for an SCV of 0, exponential for 1, and otherwise of unknown family."""
    if not mean or not scv:
        return Constant(mean)
    return Exponential(mean) if scv == 1 else TwoMoments(mean, scv)
