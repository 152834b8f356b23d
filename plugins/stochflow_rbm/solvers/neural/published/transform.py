"""The trained network in closed form: a mixture of products of gamma convolutions."""

from typing import Self

import attrs
import numpy as np

from stochflow_rbm.laws.transform import BARTransform


@attrs.frozen(eq=False)
class NeuralTransform(BARTransform):
    """φ_k(θ) = Σ_r weights[k, r] Π_j Π_p (1 + θ_j / rates[j, p])^(−shapes[k, j, r, p]).

    Row k = 0 is the interior, and row 1 + k is face k. No entry is negative, so each φ_k is the
    transform of a measure, however poor the training was.
    """

    name = "neural"

    weights: np.ndarray
    rates: np.ndarray
    shapes: np.ndarray

    def interior(self, theta: np.ndarray) -> np.ndarray:
        return self._rows(theta, slice(1))[:, 0]

    def faces(self, theta: np.ndarray) -> np.ndarray:
        return self._rows(theta, slice(1, None))

    def mean(self, scale: np.ndarray) -> np.ndarray:
        return self._cumulants(1) @ self.weights[0]

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        shifts = self._cumulants(1) - self.mean(scale)[:, None]
        return np.diag(self._cumulants(2) @ self.weights[0]) + shifts * self.weights[0] @ shifts.T

    def decay(self, weights: np.ndarray) -> float:
        return float(1 / (weights[:, None] / self.rates).max())

    def arrays(self) -> dict[str, np.ndarray]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**arrays)

    def _cumulants(self, order: int) -> np.ndarray:
        """The means (order 1) or variances (order 2) within each component, `[d, components]`."""
        return np.einsum("jrp,jp->jr", self.shapes[0], self.rates**-order)

    def _rows(self, theta: np.ndarray, rows: slice) -> np.ndarray:
        ratio = theta[..., None] / self.rates
        # NumPy vectorises these real functions, but not the complex logarithm.
        logs = np.log(np.hypot(1 + ratio.real, ratio.imag)), np.arctan2(ratio.imag, 1 + ratio.real)
        size, phase = np.tensordot(logs, self.shapes[rows], ([2, 3], [1, 3]))
        return (np.exp(-size - 1j * phase) * self.weights[rows]).sum(-1)
