"""The law of a transform, with error bars from the evidence for it."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate, TransformLaw
from stochflow_rbm import checks
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.transform import BARTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False, repr=False, slots=False)
class FittedLaw(StationaryLaw):
    """The law of `transform`. Each error bar is the sum of these terms and the inversion's error:

    - `spread` times the largest difference from the same answer of the `companions`, which are
      independent or coarser fits;
    - the change if Z were stretched by a fraction `stretch`;
    - for a tail probability P, `tail_error` · (4P(1 − P))^`tail_power`.
    """

    name = "fitted"

    rbm: "RBM"
    transform: BARTransform
    method: str
    evidence: dict[str, float | str] = attrs.field(factory=dict)
    companions: Sequence[BARTransform] = attrs.field(default=(), converter=tuple, kw_only=True)
    spread: float = attrs.field(default=3.0, converter=float, kw_only=True)
    stretch: float = attrs.field(default=0.0, converter=float, kw_only=True)
    tail_error: float = attrs.field(default=0.0, converter=float, kw_only=True)
    tail_power: float = attrs.field(default=0.0, converter=float, kw_only=True)
    inverter: str = attrs.field(default="auto", kw_only=True)

    def laplace(self, theta: ArrayLike) -> np.ndarray:
        theta = checks.transform_points(theta, self.rbm.dimension)
        return _in_tiles(self.transform.interior, theta).reshape(theta.shape[:-1])

    def boundary_laplace(self, theta: ArrayLike) -> np.ndarray:
        theta = checks.transform_points(theta, self.rbm.dimension)
        return _in_tiles(self.transform.faces, theta).reshape(theta.shape)

    def mean(self) -> Estimate:
        value, *others = self._means
        return Estimate(value, self._disagreement(value, others) + self.stretch * abs(value))

    def covariance(self) -> Estimate:
        scale = np.maximum(self._means[0], 0.01 * self.rbm.product_means)
        value, *others = (fit.covariance(scale) for fit in (self.transform, *self.companions))
        size = np.sqrt(abs(np.outer(np.diag(value), np.diag(value))))
        return Estimate(value, self._disagreement(value, others) + (3 * self.stretch + 1e-8) * size)

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        t, w = checks.thresholds(t), checks.weight_vector(weights, self.rbm.dimension)
        if not (w * self._means[0]).any():
            return Estimate(np.zeros_like(t))
        stretched = np.multiply.outer([1, 1 / (1 + self.stretch), 1 + self.stretch], t)
        tails = self._sum(self.transform, w).tail(stretched)
        value = tails.value[0]
        others = [self._sum(fit, w).tail(t).value for fit in self.companions]
        error = (
            self._disagreement(value, others)
            + abs(tails.value - value).max(0)
            + self.tail_error
            * np.maximum(4 * value * (1 - value), self.tail_error) ** self.tail_power
            + tails.error[0]
        )
        return Estimate(value, np.minimum(error, np.maximum(value, 1 - value)))

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        q, w = checks.levels(q), checks.weight_vector(weights, self.rbm.dimension)
        if not (w * self._means[0]).any():
            return Estimate(np.zeros_like(q))
        total = self._sum(self.transform, w)
        value = total.quantile(q).value
        slack = self.tail(value, w).error
        ends = total.quantile(np.clip([q - slack, q + slack], q / 1000, 1 - (1 - q) / 1000))
        error = (abs(ends.value - value) + ends.error).max(0)
        return Estimate(value, np.where(slack < 0.999 * (1 - q), error, np.inf))

    def state(self) -> dict[str, Any]:
        shared = ("rbm", "method", "evidence")
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.name not in shared)

    @functools.cached_property
    def _means(self) -> list[np.ndarray]:
        return [fit.mean(self.rbm.product_means) for fit in (self.transform, *self.companions)]

    def _disagreement(self, value: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        return self.spread * abs(np.array([value, *others]) - value).max(0)

    def _sum(self, fit: BARTransform, w: np.ndarray) -> TransformLaw:
        """The law of w·Z under one fit."""
        return TransformLaw(
            lambda s: _in_tiles(fit.interior, s[:, None] * w),
            method=self.inverter,
            abscissa=-fit.decay(w),
            rtol=min(max(0.01 * self.stretch, 1e-8), 1e-6),
            atom=0.0,
            warn=False,
        )


def _in_tiles(function: Callable[[np.ndarray], np.ndarray], theta: np.ndarray) -> np.ndarray:
    """`function` at the points `[..., d]`, flattened, in bounded memory."""
    points = theta.reshape(-1, theta.shape[-1])
    return np.concatenate([function(x) for x in np.array_split(points, 1 + len(points) // 1024)])
