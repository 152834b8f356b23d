"""The law of a transform, with error bars from the evidence for it."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.registry import component
from stochflow.transforms import Estimate, TransformLaw
from stochflow_rbm import checks
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.laws.transform import BARTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


_NEARBY = np.array([0, -0.35, 0.35])  # in standard deviations
_LADDER = np.geomspace(1e-12, 2, 110)


@attrs.frozen(eq=False, repr=False, slots=False)
class FittedLaw(StationaryLaw):
    """The law of `transform`. Each error bar is the sum of these terms and the inversion's error:

    - the largest difference from the same answer of the `companions`, which are independent or
      coarser fits, times `spread`: one factor, or one for each companion;
    - the change if Z were stretched by a fraction `stretch`;
    - for a tail probability P, `tail_error` · (4P(1 − P))^`tail_power`.
    """

    name = "fitted"

    rbm: "RBM"
    transform: BARTransform
    method: str
    evidence: dict[str, float | str] = attrs.field(factory=dict)
    companions: Sequence[BARTransform] = attrs.field(default=(), kw_only=True)
    spread: float | Sequence[float] = attrs.field(default=3.0, kw_only=True)
    stretch: float = attrs.field(default=0.0, converter=float, kw_only=True)
    tail_error: float = attrs.field(default=0.0, converter=float, kw_only=True)
    tail_power: float = attrs.field(default=0.0, converter=float, kw_only=True)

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
        value, *others = self._covariances
        size = np.sqrt(abs(np.outer(np.diag(value), np.diag(value))))
        return Estimate(value, self._disagreement(value, others) + (4 * self.stretch + 1e-8) * size)

    def tail(self, t: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        t, w = checks.thresholds(t), checks.weight_vector(weights, self.rbm.dimension)
        if not (w * self._means[0]).any():
            return Estimate(np.zeros_like(t))
        # Two fits agree by chance wherever their tails cross, so compare them on both sides of t.
        deviation = np.sqrt(abs(w @ self._covariances[0] @ w)) + 1e-300
        nearby = t * np.exp(np.multiply.outer(_NEARBY, deviation / (t + deviation)))
        stretched = np.multiply.outer([1 / (1 + self.stretch), 1 + self.stretch], t)
        tails = self.of_sum(w).tail(np.concatenate([nearby, stretched]))
        value, around = tails.value[0], tails.value[: len(nearby)]
        others = [self._sum(fit, w).tail(nearby).value for fit in self.companions]
        size = 4 * around * (1 - around) + 1e-300
        error = (
            (self._disagreement(around, others) * np.sqrt(size[0] / size).clip(0, 1)).max(0)
            + abs(tails.value[len(nearby) :] - value).max(0)
            + self.tail_error * np.maximum(size[0], self.tail_error) ** self.tail_power
            + tails.error[0]
        )
        return Estimate(value, np.minimum(error, np.maximum(value, 1 - value)))

    def quantile(self, q: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
        """The error bar reaches to where the tail's own bar no longer allows 1 − q."""
        q, w = checks.levels(q), checks.weight_vector(weights, self.rbm.dimension)
        if not (w * self._means[0]).any():
            return Estimate(np.zeros_like(q))
        # A solver, `auto` and the user all ask for the same p99, which can take seconds.
        key = q.shape, q.tobytes(), w.tobytes()
        if (found := self._last_quantile.get(key)) is None:
            self._last_quantile.clear()
            found = self._last_quantile[key] = self._quantile(q, w)
        return Estimate(found.value, found.error)

    def _quantile(self, q: np.ndarray, w: np.ndarray) -> Estimate:
        value, error = self.of_sum(w).quantile(q).value, np.full(q.shape, np.inf)
        for steps in np.split(_LADDER, [-22, -10]):  # wide steps are costly and seldom needed
            factors = np.exp(np.multiply.outer([-1, 1], steps))
            tails = self.tail(np.multiply.outer(factors, value), w)
            excess = tails.value - (1 - q)
            clear = (excess[0] > tails.error[0]) & (-excess[1] > tails.error[1])
            found = np.expm1(steps[clear.argmax(0)]) * value
            error = np.minimum(error, np.where(clear.any(0), found, np.inf))
            if np.isfinite(error).all():
                break
        return Estimate(value, error)

    def of_sum(self, w: np.ndarray) -> TransformLaw:
        """The law of w·Z under `transform`, whose error bars hold only the inversion's error."""
        return self._sum(self.transform, w)

    def state(self) -> dict[str, Any]:
        shared = ("rbm", "method", "evidence")
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.name not in shared)

    @functools.cached_property
    def _last_quantile(self) -> dict[tuple[Any, ...], Estimate]:
        return {}

    @functools.cached_property
    def _means(self) -> list[np.ndarray]:
        return [fit.mean(self.rbm.product_means) for fit in (self.transform, *self.companions)]

    @functools.cached_property
    def _covariances(self) -> list[np.ndarray]:
        scale = np.maximum(self._means[0], 0.01 * self.rbm.product_means)
        return [fit.covariance(scale) for fit in (self.transform, *self.companions)]

    def _disagreement(self, value: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        spreads = np.broadcast_to(self.spread, len(others))
        gaps = [spread * abs(other - value) for spread, other in zip(spreads, others, strict=True)]
        return np.max([np.zeros_like(value), *gaps], axis=0)

    def _sum(self, fit: BARTransform, w: np.ndarray) -> TransformLaw:
        """The law of w·Z under one fit."""
        return TransformLaw(
            lambda s: _in_tiles(fit.interior, s[:, None] * w),
            # The tail of an RBM hides no oscillation, and each term of a fit is costly.
            method=component("inverter", "auto")(frequency=0, max_terms=1280),
            abscissa=-fit.decay(w),
            rtol=min(max(0.01 * self.stretch, 1e-8), 1e-6),
            atom=0.0,
            warn=False,
        )


def _in_tiles(function: Callable[[np.ndarray], np.ndarray], theta: np.ndarray) -> np.ndarray:
    """`function` at the points `[..., d]`, flattened, in bounded memory."""
    points = theta.reshape(-1, theta.shape[-1])
    return np.concatenate([function(x) for x in np.array_split(points, 1 + len(points) // 1024)])
