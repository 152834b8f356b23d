"""The law on [0, ∞) that a Laplace transform describes."""

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.registry import instance
from stochflow.transforms.base import Inverter, Transform
from stochflow.transforms.estimate import Estimate


@attrs.frozen(eq=False)
class TransformLaw:
    """The law of X ≥ 0 with `laplace(s)` = E exp(−sX)."""

    laplace: Transform
    method: str | Inverter = attrs.field(default="auto", kw_only=True)
    abscissa: float = attrs.field(default=0.0, kw_only=True)
    rtol: float = attrs.field(default=1e-7, kw_only=True)
    atom: float | None = attrs.field(default=None, kw_only=True)
    warn: bool = attrs.field(default=True, kw_only=True)

    def _at(self, s: np.ndarray) -> np.ndarray:
        return np.asarray(self.laplace(s.ravel() + 0j)).reshape(s.shape)

    def _atom(self) -> float:
        return float(self._at(np.array([1e30]))[0].real) if self.atom is None else self.atom

    def _invert(self, transform: Transform, t: ArrayLike, at_zero: float) -> Estimate:
        t = np.asarray(t, dtype=float)
        found = instance("inverter", self.method).invert(
            transform, np.where(t > 0, t, 1.0).ravel(), abscissa=self.abscissa, rtol=self.rtol
        )
        value = np.where(t > 0, found.value.reshape(t.shape), at_zero)
        return Estimate(value.clip(0), found.error.reshape(t.shape))

    def tail(self, t: ArrayLike) -> Estimate:
        """P(X > t)."""
        at_zero = 1 - self._atom() if np.any(np.asarray(t) == 0) else 1.0
        found = self._invert(lambda s: (1 - self._at(s)) / s, t, at_zero)
        return Estimate(found.value.clip(0, 1), found.error)

    def cdf(self, t: ArrayLike) -> Estimate:
        """P(X ≤ t)."""
        found = self.tail(t)
        return Estimate(1 - found.value, found.error)

    def density(self, t: ArrayLike) -> Estimate:
        """The density at t > 0."""
        atom = self._atom()
        return self._invert(lambda s: self._at(s) - atom, t, 0.0)

    def quantile(self, q: ArrayLike) -> Estimate:
        """The least t with P(X ≤ t) ≥ q."""
        q = np.asarray(q, dtype=float)
        low, high = np.full(q.shape, -40.0), np.full(q.shape, 40.0)
        for _ in range(30):
            middle = (low + high) / 2
            below = self.cdf(np.exp(middle)).value < q
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return Estimate(np.exp(high), 2 * (np.exp(high) - np.exp(low)))
