"""The time scales of a model, and the error of a step that is too long for some of them."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stochflow_rbm.structure import coupling

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


class Times(NamedTuple):
    """The longest relaxation time, and the time that each coordinate takes to cross its range."""

    slow: float
    quick: np.ndarray
    product_means: np.ndarray
    strongest_coupling: np.ndarray

    @classmethod
    def of(cls, rbm: "RBM", means: np.ndarray) -> Self:
        # Each workload R⁻¹Z drains at the rate m.
        inverse, rates, variances = np.linalg.inv(rbm.R), rbm.push_rates, np.diag(rbm.Sigma)
        slow = (np.diag(inverse @ rbm.Sigma @ inverse.T) / rates + abs(inverse) @ means) / rates
        slowest = slow.max() or 1.0
        size = np.where(variances > 0, np.maximum(means, rbm.product_means / 2), np.inf)
        speeds = variances / size**2 + np.diag(rbm.R) * rates / (2 * size)
        # A coordinate without noise may follow the quickest.
        quick = 1 / np.where(variances > 0, speeds, max(speeds.max(), 1 / slowest))
        return cls(slowest, quick, rbm.product_means, coupling(rbm).max(1).clip(0, 1))

    def blur(self, step: float | np.ndarray, means: np.ndarray) -> np.ndarray:
        """The error of each Z_j from motion too fast for the three levels to reveal.

        The factors come from tests/benchmarks/rbm_calibration.py.
        """
        ratio = step / self.quick
        near = self.strongest_coupling**2 * (0.25 * (ratio - 0.07)).clip(0, 1)
        far = 2 * ((ratio - 1) / 16).clip(0, 1) ** 2
        return (near + far) * np.maximum(means, self.product_means)
