"""A law whose error bars come from another law of the same model."""

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate
from stochflow_rbm.laws.base import StationaryLaw

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False, repr=False, slots=False)
class CheckedLaw(StationaryLaw):
    """The values of `fit`. Their error is the distance to `reference`, plus its own error.

    By the triangle inequality these bars cover the truth wherever the reference's do. Neither a
    small loss nor agreement between seeds could promise that: networks share their bias.
    """

    name = "checked"

    rbm: "RBM"
    fit: StationaryLaw
    reference: StationaryLaw
    method: str
    evidence: dict[str, float | str]

    def laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.fit.laplace(theta)

    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.fit.boundary_laplace(theta)

    def mean(self) -> Estimate:
        return _measured(self.fit.mean(), self.reference.mean())

    def covariance(self) -> Estimate:
        return _measured(self.fit.covariance(), self.reference.covariance())

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        return _measured(self.fit.tail(t, weights), self.reference.tail(t, weights), most=1)

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        return _measured(self.fit.quantile(q, weights), self.reference.quantile(q, weights))

    def sensitivity(
        self, of: str, q: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> dict[str, Estimate]:
        fit, reference = (law.sensitivity(of, q, weights) for law in (self.fit, self.reference))
        return {name: _measured(fit[name], reference[name]) for name in fit}

    def state(self) -> dict[str, Any]:
        return {"fit": self.fit, "reference": self.reference}


def _measured(fit: Estimate, reference: Estimate, most: float = np.inf) -> Estimate:
    # The margin keeps the truth off the very end of the bar when the reference is exact.
    error = 1.25 * abs(fit.value - reference.value) + reference.error
    return Estimate(fit.value, np.minimum(error, most))
