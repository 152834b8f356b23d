"""Times that are made from another: in another unit, or interrupted by repairs."""

import math
from functools import cached_property

import attrs
import numpy as np
from scipy import special

from stochflow_rbm.network.model.distributions.base import Distribution, RandomTime
from stochflow_rbm.network.model.distributions.families import TwoMoments

MOST_REPAIRS = 2**21
"""The repairs that are drawn at once."""


@attrs.frozen
class Scaled(Distribution):
    """`factor` times a draw of `law`."""

    law: Distribution
    factor: float

    @property
    def mean(self) -> float:
        return self.factor * self.law.mean

    @property
    def scv(self) -> float:
        return self.law.scv

    @property
    def least(self) -> float:
        return self.factor * self.law.least

    @property
    def atom(self) -> float:
        return self.law.atom

    @property
    def decay(self) -> float:
        return self.law.decay / self.factor

    @property
    def memoryless(self) -> bool:
        return self.law.memoryless

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.factor * self.law.sample(rng, size)

    def tail(self, x: np.ndarray) -> np.ndarray:
        return self.law.tail(x / self.factor)

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        return self.law.log_laplace(s * self.factor)


def with_mean(law: Distribution, mean: float) -> Distribution:
    """A time of the same shape as `law`."""
    if isinstance(law, TwoMoments):
        return TwoMoments(mean, law.scv)
    return Scaled(law, mean / law.mean)


def log_transform(time: RandomTime, s: np.ndarray) -> np.ndarray:
    """log E exp(−sX)."""
    return time.log_laplace(s) - s * time.least


@attrs.frozen(slots=False)
class Interrupted(RandomTime):
    """A service together with the repairs of the failures that strike it (Gaver 1962).

    With failures at rate 1/f and repairs R, E exp(−sX) = E exp(−(s + (1 − E exp(−sR)) / f) S).
    """

    service: Distribution
    time_to_failure: float
    repair: Distribution

    @property
    def mean(self) -> float:
        return self.service.mean * (1 + self.repair.mean / self.time_to_failure)

    @property
    def scv(self) -> float:
        repairs = self.service.mean / self.time_to_failure
        return self.service.scv + repairs * (self.repair.mean / self.mean) ** 2 * (
            1 + self.repair.scv
        )

    @property
    def least(self) -> float:
        return self.service.least

    @property
    def atom(self) -> float:
        harmful = 1 - self.repair.atom * (self.repair.least == 0)
        return self.service.atom * math.exp(-harmful * self.least / self.time_to_failure)

    @cached_property
    def decay(self) -> float:
        jumps = self.service.atom and self.repair.atom and self.repair.least
        if jumps or not (self.service.decay and self.repair.decay):
            return 0.0
        # Stop well short of a pole, and of where the transform of a bounded time overflows.
        limit = min(self.service.decay, 30 / self.mean)
        rates = min(self.repair.decay, 30 / self.repair.mean, limit) * 0.95 ** np.arange(1, 600)
        return float(rates[-self._stretched(-rates + 0j).real < limit].max(initial=0.0))

    def _stretched(self, s: np.ndarray) -> np.ndarray:
        return s - special.expm1(log_transform(self.repair, s)) / self.time_to_failure

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        lost = -special.expm1(log_transform(self.repair, s)) / self.time_to_failure
        return self.service.log_laplace(s + lost) - self.least * lost

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        times = self.service.sample(rng, size).astype(float)
        # Lay the services end to end. The failures are a Poisson process on that line.
        ends = times.cumsum()
        left = rng.poisson(times.sum() / self.time_to_failure)
        while left:
            count = min(left, MOST_REPAIRS)
            struck = ends.searchsorted(rng.random(count) * ends[-1])
            times += np.bincount(struck, self.repair.sample(rng, count), size)
            left -= count
        return times
