"""A fitted law whose means, and whose tail of one sum, the adjoint has corrected."""

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate
from stochflow_rbm import checks
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.fitted import FittedLaw

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False, repr=False, slots=False)
class CorrectedLaw(StationaryLaw):
    """The quantile of `aim` · Z that `fit` puts at `fitted[n]` lies at `corrected[n]`.

    Between these knots the map is linear, and outside them it is a stretch. Every other question
    goes to `fit`, which has error bars of its own.
    """

    name = "corrected"

    rbm: "RBM"
    method: str
    evidence: dict[str, float | str]
    fit: FittedLaw
    means: np.ndarray
    mean_errors: np.ndarray
    aim: np.ndarray
    fitted: np.ndarray
    corrected: np.ndarray
    quantile_errors: np.ndarray
    tail_errors: np.ndarray

    def laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.fit.laplace(theta)

    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.fit.boundary_laplace(theta)

    def mean(self) -> Estimate:
        return Estimate(self.means, self.mean_errors)

    def covariance(self) -> Estimate:
        return self.fit.covariance()

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        if (size := checks.multiple_of(self.aim, weights)) is None:
            return self.fit.tail(t, weights)
        t = checks.thresholds(t) / size
        moved = t * np.interp(t, self.corrected, self.fitted / self.corrected)
        found, inside = self.fit.of_sum(self.aim).tail(moved), self._between_knots(moved)
        error = np.array(found.error + np.interp(moved, self.fitted, self.tail_errors))
        if not inside.all():
            error[~inside] = _reaching(self.fit.tail(t[~inside], self.aim), found.value[~inside])
        return Estimate(found.value, np.minimum(error, np.maximum(found.value, 1 - found.value)))

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        if (size := checks.multiple_of(self.aim, weights)) is None:
            return self.fit.quantile(q, weights)
        q = checks.levels(q)
        found = self.fit.of_sum(self.aim).quantile(q)
        t, inside = found.value, self._between_knots(found.value)
        value = t * np.interp(t, self.fitted, self.corrected / self.fitted)
        error = np.array(found.error + np.interp(t, self.fitted, self.quantile_errors))
        if not inside.all():
            error[~inside] = _reaching(self.fit.quantile(q[~inside], self.aim), value[~inside])
        return Estimate(size * value, size * error)

    def state(self) -> dict[str, Any]:
        shared = ("rbm", "method", "evidence")
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.name not in shared)

    def _between_knots(self, t: np.ndarray) -> np.ndarray:
        return (self.fitted[0] <= t) & (t <= self.fitted[-1])


def _reaching(found: Estimate, value: np.ndarray) -> np.ndarray:
    """The error bar about `value` that holds all of `found`."""
    return found.error + abs(found.value - value)
