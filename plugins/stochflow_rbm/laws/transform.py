"""What a solver of the basic adjoint relationship (BAR) fits."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np


class BARTransform(ABC):
    """A candidate solution of γ_0 φ_0 = Σ_k γ_k φ_k, in the model's own units and order.

    It carries no error bars: the law that wraps it derives those from evidence.
    """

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
