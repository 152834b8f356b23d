"""The contract of the law that every solver returns."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


class StationaryLaw(ABC):
    """The stationary law of an RBM, the `method` that found it, and the `evidence` for it."""

    rbm: "RBM"
    method: str
    evidence: dict[str, float | str]

    @abstractmethod
    def laplace(self, theta: ArrayLike) -> np.ndarray:
        """E exp(−θ·Z) for Re θ ≥ 0: `[..., d]` → `[...]`."""

    @abstractmethod
    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        """The transform φ_k of the measure on each face k: `[..., d]` → `[..., d]`."""

    @abstractmethod
    def mean(self) -> Estimate:
        """E Z, of shape `[d]`."""

    @abstractmethod
    def covariance(self) -> Estimate:
        """Cov Z, of shape `[d, d]`."""

    @abstractmethod
    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """P(w·Z > t) for weights w ≥ 0, which default to ones."""

    @abstractmethod
    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """The t with P(w·Z ≤ t) = q."""
