"""What a solver of the basic adjoint relationship (BAR) fits."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np


class BARTransform(ABC):
    """A candidate solution of γ_0 φ_0 = Σ_k γ_k φ_k, in the model's own units and order.

    It carries no error bars: the law that wraps it derives those from evidence.
    """

    name: ClassVar[str] = ""
    """The name under which the class is registered as an `rbm-transform`, for stored files."""

    @abstractmethod
    def interior(self, theta: np.ndarray) -> np.ndarray:
        """φ_0 at complex θ with Re θ ≥ 0: `[n, d]` → `[n]`."""

    @abstractmethod
    def faces(self, theta: np.ndarray) -> np.ndarray:
        """Every φ_k, where φ_k(0) = −(R⁻¹μ)_k: `[n, d]` → `[n, d]`."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """Real arrays from which `from_arrays` rebuilds the transform."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """The transform that gave these `arrays`."""

    def mean(self, scale: np.ndarray) -> np.ndarray:
        """E Z = −∇ log φ_0(0), by a complex step. `scale` is the rough size of each Z_j."""
        step = 1e-7 / scale
        values = self.interior(1j * np.concatenate([np.diag(step), -np.diag(step)]))
        ahead, behind = np.split(np.angle(values), 2)
        return (behind - ahead) / (2 * step)

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        """Cov Z, from log |φ_0(ihv)| = −½ h² Var(v·Z) + O(h⁴) with v = e_j + e_k."""
        j, k = np.triu_indices(len(scale))
        units, origin = np.diag(1 / scale), self.interior(np.zeros((1, len(scale)), complex))

        def variances(h: float) -> np.ndarray:
            parts = np.array_split(np.arange(len(j)), 1 + len(j) // 1024)
            values = [self.interior(1j * h * (units[j[part]] + units[k[part]])) for part in parts]
            return -2 * np.log(abs(np.concatenate(values) / origin)) / h**2

        of_sums = np.empty_like(units)
        of_sums[j, k] = of_sums[k, j] = (4 * variances(1e-3) - variances(2e-3)) / 3
        own = np.diag(of_sums) / 4
        return (of_sums - own - own[:, None]) / 2 * np.outer(scale, scale)

    def decay(self, weights: np.ndarray) -> float:
        """A rate η ≥ 0 such that `interior(s * weights)` is valid for Re s > −η.

        A positive rate lets the inversion keep its relative accuracy far into the tail.
        """
        return 0.0
