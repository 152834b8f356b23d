"""Several laws of one model or of its parts, each answering where it is best."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate
from stochflow_rbm import checks, structure
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.solvers.exact import Exact

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False, repr=False, slots=False)
class CombinedLaw(StationaryLaw):
    """`members[n]` is a law of the coordinates `supports[n]`. The first one has them all.

    The member with the narrowest error bar answers. If another one's bar misses it, one of the
    two is wrong, and the bar grows to cover both. Coordinates whose closure is a product form,
    such as any one coordinate under normal reflection, are answered exactly.
    """

    name = "combined"

    rbm: "RBM"
    method: str
    evidence: dict[str, float | str]
    members: Sequence[StationaryLaw]
    supports: Sequence[np.ndarray]

    def laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.members[0].laplace(theta)

    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        return self.members[0].boundary_laplace(theta)

    def mean(self) -> Estimate:
        return self._moment(lambda law: law.mean(), 1)

    def covariance(self) -> Estimate:
        return self._moment(lambda law: law.covariance(), 2)

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        found = self._of_sum(lambda law, w: law.tail(t, w), weights)
        return Estimate(found.value, np.minimum(found.error, 1))

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        return self._of_sum(lambda law, w: law.quantile(q, w), weights)

    def differentiable(self) -> StationaryLaw:
        """The first member that has all coordinates and can serve as it is, if there is one."""
        whole = (law for law in self.members if law.rbm.dimension == self.rbm.dimension)
        return (
            next((law for law in whole if law.is_smooth), None) or self.members[0].differentiable()
        )

    def state(self) -> dict[str, Any]:
        return {"members": self.members, "supports": self.supports}

    @functools.cached_property
    def _exact_parts(self) -> list[tuple[np.ndarray, StationaryLaw]]:
        return exact_parts(self.rbm)

    def _moment(self, ask: Callable[[StationaryLaw], Estimate], axes: int) -> Estimate:
        shape = (len(self.members), *[self.rbm.dimension] * axes)
        values, errors = np.zeros(shape), np.full(shape, np.inf)
        for n, (support, law) in enumerate(zip(self.supports, self.members, strict=True)):
            found, where = ask(law), np.ix_(*[support] * axes)
            values[n][where], errors[n][where] = found.value, found.error
        best = _reconciled(values, errors, errors.argmin(0))
        for support, law in self._exact_parts:
            found, where = ask(law), np.ix_(*[support] * axes)
            best.value[where], best.error[where] = found.value, found.error
        return best

    def _of_sum(
        self, ask: Callable[[StationaryLaw, np.ndarray], Estimate], weights: ArrayLike | None
    ) -> Estimate:
        w = checks.weight_vector(weights, self.rbm.dimension)
        closed = np.flatnonzero(structure.closures(self.rbm)[w > 0].any(0))
        if exact := _exact(self.rbm, closed):
            return ask(exact, w[closed])
        found = [
            ask(law, w[support])
            for support, law in zip(self.supports, self.members, strict=True)
            if not np.delete(w, support).any()
        ]
        values, errors = np.array([(one.value, one.error) for one in found]).swapaxes(0, 1)
        # One member answers the whole call, so that tails and quantiles stay monotone.
        widths = np.log(errors.clip(1e-300, 1e300)).reshape(len(found), -1).sum(1)
        return _reconciled(values, errors, np.full(values.shape[1:], widths.argmin()))


def exact_parts(rbm: "RBM") -> list[tuple[np.ndarray, StationaryLaw]]:
    """The closures of single coordinates that have a product form, with their laws."""
    closures = map(np.flatnonzero, np.unique(structure.closures(rbm), axis=0))
    parts = [(closed, _exact(rbm, closed)) for closed in closures]
    return [(closed, law) for closed, law in parts if law]


def _exact(rbm: "RBM", closed: np.ndarray) -> StationaryLaw | None:
    if not structure.skew_symmetric_pairs(rbm)[np.ix_(closed, closed)].all():
        return None
    return Exact().solve(structure.restricted(rbm, closed), rtol=0, budget=0, seed=0)


def _reconciled(values: np.ndarray, errors: np.ndarray, choice: np.ndarray) -> Estimate:
    """Member `choice` of each answer `[members, ...]`, widened over any that contradicts it."""
    value, error = (np.take_along_axis(part, choice[None], 0)[0] for part in (values, errors))
    distance = abs(values - value)
    widened = np.where(distance > errors + error, distance + errors, error)
    return Estimate(value, widened.max(0))
