"""The contract of a distribution of times."""

from abc import ABC, abstractmethod

import numpy as np


class RandomTime(ABC):
    """A time X ≥ 0 with a finite `mean`, and an `scv` = Var X / mean² that may be infinite.

    The rest is optional, and lets formulas take the place of a simulation. X is at least `least`,
    and equal to it with probability `atom`. A positive `decay` promises that `log_laplace` holds
    for Re s > −`decay`, and that X has no other atom.
    """

    @property
    @abstractmethod
    def mean(self) -> float:
        """E X."""

    @property
    @abstractmethod
    def scv(self) -> float:
        """The variance over the squared mean."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """`size` independent draws."""

    @property
    def least(self) -> float:
        """A lower bound on X."""
        return 0.0

    @property
    def atom(self) -> float:
        """P(X = `least`)."""
        return 0.0

    @property
    def decay(self) -> float:
        """The exponential rate at which the tail falls; 0 if it is heavy, or has no transform."""
        return 0.0

    @property
    def memoryless(self) -> bool:
        """Whether X is exponential."""
        return False

    def log_laplace(self, s: np.ndarray) -> np.ndarray:
        """log E exp(−s (X − `least`)) for complex `s`. It is called only if `decay` is positive."""
        raise NotImplementedError(f"{type(self).__name__} declares a decay, but no log_laplace")


class Distribution(RandomTime):
    """The law of a time. A subclass gives `mean`, `scv`, `sample` and `tail`."""

    @abstractmethod
    def tail(self, x: np.ndarray) -> np.ndarray:
        """P(X > x), for x ≥ 0."""
