"""Times that were measured, and times that SciPy describes."""

import math
import os
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.network.model import checks, columns
from stochflow_rbm.network.model.distributions.base import Distribution


def _sorted_times(values: Any) -> np.ndarray:
    return np.sort(checks.amounts("samples", values))


@attrs.frozen(eq=False, repr=False, slots=False)
class Samples(Distribution):
    """One of the measured `samples`, each equally likely."""

    samples: np.ndarray = attrs.field(converter=_sorted_times)

    @classmethod
    def read(cls, path: str | os.PathLike[str], column: str | None = None) -> "Samples":
        """The times in one column of a CSV file."""
        return cls(columns.read(path, column).times())

    def __repr__(self) -> str:
        return f"<Samples: {len(self.samples):,} times of mean {self.mean:.6g}>"

    @cached_property
    def mean(self) -> float:
        return float(self.samples.mean())

    @cached_property
    def scv(self) -> float:
        return float(self.samples.var() / self.mean**2) if self.atom < 1 else 0.0

    @property
    def least(self) -> float:
        return float(self.samples[0])

    @property
    def atom(self) -> float:
        return int(self.samples.searchsorted(self.least, "right")) / len(self.samples)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.choice(self.samples, size)

    def tail(self, x: np.ndarray) -> np.ndarray:
        return (len(self.samples) - self.samples.searchsorted(x, "right")) / len(self.samples)


@attrs.frozen(eq=False, slots=False)
class FromScipy(Distribution):
    """A frozen distribution of `scipy.stats`, or one of its newer random variables."""

    law: Any

    def __attrs_post_init__(self) -> None:
        try:
            lowest, mean = float(self.law.support()[0]), self.mean
        except TypeError as error:
            raise InputError(
                "a SciPy distribution needs one value for each of its parameters, as in "
                "stats.lognorm(0.5, scale=20)"
            ) from error
        if not lowest >= 0 or not math.isfinite(mean):
            raise InputError(
                f"a time cannot be negative and needs a finite mean, but this distribution starts "
                f"at {lowest:g} and has mean {mean:g}; truncate it"
            )

    @property
    def _is_classic(self) -> bool:
        return hasattr(self.law, "rvs")

    @cached_property
    def mean(self) -> float:
        return float(self.law.mean())

    @cached_property
    def scv(self) -> float:
        variance = float(self.law.var() if self._is_classic else self.law.variance())
        return math.inf if math.isnan(variance) else variance and variance / self.mean**2

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self._is_classic:
            return self.law.rvs(size=size, random_state=rng)
        return self.law.sample(size, rng=rng)

    @np.errstate(all="ignore")
    def tail(self, x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.law.sf(x) if self._is_classic else self.law.ccdf(x))
