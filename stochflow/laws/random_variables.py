"""SciPy's random variables, such as `stats.Normal`, under the names of its frozen laws."""

from typing import Any

import numpy as np


def is_random_variable(given: Any) -> bool:
    """Whether `given` is an instance of SciPy's newer classes. They share no public base."""
    return hasattr(given, "iccdf") and not isinstance(given, type)


class RandomVariable:
    """The methods of a frozen distribution that `SciPyLaw` and `as_law` use."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.name = variable, repr(variable)
        self.cdf, self.logpdf = variable.cdf, variable.logpdf
        self.ppf, self.isf = variable.icdf, variable.iccdf

    @property
    def discrete(self) -> bool:
        """Whether the variable has atoms. SciPy gives both kinds the same methods."""
        return any(base.__name__ == "DiscreteDistribution" for base in type(self._variable).__mro__)

    def pmf(self, x: np.ndarray) -> np.ndarray:
        """The mass at each point."""
        return self._variable.pmf(x)

    def rvs(self, size: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
        """`[n, d]` points. The variable adds the axis of its parameters by itself."""
        return self._variable.sample(size[0], rng=generator)

    def __repr__(self) -> str:
        return f"scipy.stats.{self.name}"
