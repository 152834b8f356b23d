"""The product form."""

from typing import TYPE_CHECKING, Self

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.laws.transform import BARTransform
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.work import WORK

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False)
class ProductTransform(BARTransform):
    """Independent exponentials: φ_0 = Π_j 1 / (1 + means_j θ_j), and φ_k lacks factor k."""

    name = "product"

    means: np.ndarray
    push_rates: np.ndarray

    def interior(self, theta: np.ndarray) -> np.ndarray:
        return (1 / (1 + self.means * theta)).prod(-1)

    def faces(self, theta: np.ndarray) -> np.ndarray:
        return self.push_rates * (1 + self.means * theta) * self.interior(theta)[:, None]

    def mean(self, scale: np.ndarray) -> np.ndarray:
        return self.means

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        return np.diag(self.means**2)

    def decay(self, weights: np.ndarray) -> float:
        return 1 / (weights * self.means).max()

    def arrays(self) -> dict[str, np.ndarray]:
        return attrs.asdict(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**arrays)


@attrs.frozen
class Exact(Solver):
    """The law of a model that meets the skew-symmetry condition of Harrison and Williams (1987)."""

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> FittedLaw:
        if not rbm.is_product_form:
            raise InputError(
                "the method 'exact' needs a product form, 2Σ = R D⁻¹Λ + Λ D⁻¹Rᵀ with D = diag R "
                "and Λ = diag Σ, and this model has none; use the method 'auto'"
            )
        # Near instability, m = −R⁻¹μ is a difference of much larger terms.
        cancellation = abs(np.linalg.inv(rbm.R)) @ (abs(rbm.R) @ rbm.push_rates) / rbm.push_rates
        transform = ProductTransform(rbm.product_means, rbm.push_rates)
        rounding = 1e-11 + 1e-15 * cancellation.max()
        evidence: dict[str, float | str] = {"product form": "holds", WORK: 0.0}
        return FittedLaw(rbm, transform, "exact", evidence, stretch=rounding)
