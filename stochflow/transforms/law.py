"""The law on [0, ∞) that a Laplace transform describes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import InputError
from stochflow.registry import instance
from stochflow.transforms import moments, quantiles
from stochflow.transforms.base import Inverter, Transform
from stochflow.transforms.estimate import Estimate
from stochflow.transforms.evaluation import Vectorised, real_array, require_times, warn_if_missed
from stochflow.validation import finite, positive, whole

_REAL_AXIS = 1.03 * 4.0 ** np.arange(-100, 101)  # Off round numbers, where a formula may be 0/0.


class TransformLaw:
    """The law of X ≥ 0 with `laplace(s)` = E exp(−sX).

    `laplace` is called only for Re s ≥ `abscissa`, which is at most 0; the nearer that is to the
    rightmost singularity, the more digits far tails keep. An inverter that works further left is
    refused unless `continued` says that the formula holds there. `atom` is P(X = 0), and is
    read from `laplace` at large s if it is not given. An error above `rtol` brings an
    `AccuracyWarning`, unless `warn` is false.
    """

    def __init__(
        self,
        laplace: Callable[[Any], Any],
        *,
        method: str | Inverter = "auto",
        abscissa: float = 0.0,
        rtol: float = 1e-7,
        atom: float | None = None,
        continued: bool = False,
        warn: bool = True,
    ) -> None:
        self.laplace = Vectorised(laplace)
        self.inverter: Inverter = instance("inverter", method)
        self.abscissa, self.rtol = finite("abscissa", abscissa), positive("rtol", rtol)
        self.warn = warn
        self._given_atom = None if atom is None else positive("atom", atom, or_zero=True)
        if self.abscissa > 0:
            raise InputError(f"the abscissa of a law is at most 0, got {abscissa!r}")
        if (self._given_atom or 0) > 1:
            raise InputError(f"atom is a probability and must be at most 1, got {atom!r}")
        if self.inverter.needs_left_half_plane and not continued:
            raise InputError(
                f"{type(self.inverter).__name__} evaluates the transform left of the abscissa. "
                "Pass continued=True if its formula holds there, or use method='auto'"
            )

    @functools.cached_property
    def atom(self) -> Estimate:
        """P(X = 0), the limit of the transform at infinity."""
        if self._given_atom is not None:
            return Estimate(self._given_atom)
        _, values = self._on_real_axis
        last = min(max(values[-1], 0.0), 1.0)
        drop = 100 * abs(values[-min(len(values), 20)] - last)
        return Estimate(last, drop + 4e-16 * last) if drop < last else Estimate(0.0, last)

    def tail(self, t: ArrayLike) -> Estimate:
        """P(X > t). It lies in [0, 1], and decreases over the times of one call."""
        times = real_array("t", t)
        return self._checked(self._tail(times, self.rtol), "t", times)

    def cdf(self, t: ArrayLike) -> Estimate:
        """P(X ≤ t), from its own transform, so that small values keep their digits."""
        times = real_array("t", t)
        return self._checked(self._cdf(times, self.rtol), "t", times)

    def density(self, t: ArrayLike) -> Estimate:
        """The density at t > 0."""
        times, atom = real_array("t", t), float(self.atom)
        found = self._invert(lambda s: self.laplace(s) - atom, times, self.abscissa, self.rtol)
        return self._checked(Estimate(found.value.clip(0), found.error), "t", times)

    def quantile(self, q: ArrayLike) -> Estimate:
        """The least t ≥ 0 with P(X ≤ t) ≥ q, for 0 ≤ q < 1."""
        levels = real_array("q", q)
        if ((levels < 0) | (levels >= 1)).any():
            raise InputError(f"q must be at least 0 and below 1, got {q!r}")
        value, error = np.zeros(levels.shape), np.zeros(levels.shape)
        inside = levels > np.maximum(self.atom.value * (1 + 2e-15) - self.atom.error, 0)
        # Each half uses the probability that is small there.
        for part, sign in (inside & (levels <= 0.5), 1), (inside & (levels > 0.5), -1):
            if part.any():
                found = quantiles.solve(
                    self._cdf if sign == 1 else self._tail,
                    levels[part] if sign == 1 else 1 - levels[part],
                    sign,
                    quantiles.lower_bound(*self._on_real_axis, levels[part]),
                    self.rtol,
                )
                value[part], error[part] = found.value, found.error
        return self._checked(Estimate(value, error), "q", levels)

    def moment(self, order: int) -> Estimate:
        """E X^order. The error is infinite if the moment is, or cannot be told from one that is."""
        order = whole("order", order)
        if order > moments.HIGHEST:
            raise InputError(f"order must be at most {moments.HIGHEST}, got {order}")
        return self._checked(self._moments[order - 1], "order", np.array(order))

    def mean(self) -> Estimate:
        """E X."""
        return self.moment(1)

    def variance(self) -> Estimate:
        """Var X."""
        (m1, m2), (e1, e2) = self._moments.value[:2], self._moments.error[:2]
        found = Estimate(max(m2 - m1 * m1, 0), e2 + e1 * (2 * m1 + e1))
        return self._checked(found, "order", np.array(2))

    @functools.cached_property
    def _on_real_axis(self) -> tuple[np.ndarray, np.ndarray]:
        """Points s and the transform there, from where it is near 1 up to about 10⁶⁰."""
        values = self.laplace(_REAL_AXIS + 0j)
        if values.ndim != 1:
            raise InputError(f"a law needs one value for each s, got shape {values.shape[1:]}")
        known = np.isfinite(values)
        if not known.any():
            raise InputError("the transform returned NaN or infinity at every real s > 0")
        s, values = _REAL_AXIS[known], values[known].real
        # Many formulas lose all their digits as s → 0, so stop once the values have settled.
        near_one = abs(values - 1) <= 1e-3 * (1 - values[-1].clip(0, 1))
        settled = np.flatnonzero(near_one[:-2] & near_one[1:-1] & near_one[2:])
        if not len(settled):
            raise InputError(
                f"E exp(−sX) must tend to 1 as s → 0, but is {values[0]:.6g} at s = {s[0]:.2g}. "
                "Pass the transform of the law itself, not of its tail, and normalise it"
            )
        first = max(settled[-1] - 8, 0)
        return s[first:], values[first:]

    @functools.cached_property
    def _moments(self) -> Estimate:
        s, values = self._on_real_axis
        atom = float(self.atom)
        if atom == 1:
            return Estimate(np.zeros(moments.HIGHEST))
        return moments.from_transform(self.laplace, s[(values < (1 + atom) / 2).argmax()])

    def _tail(self, t: np.ndarray, rtol: float) -> Estimate:
        found = self._probability(lambda s: (1 - self.laplace(s)) / s, t, self.abscissa, rtol)
        return self._monotone(found, t, below_zero=1)

    def _cdf(self, t: np.ndarray, rtol: float) -> Estimate:
        found = self._probability(lambda s: self.laplace(s) / s, t, 0.0, rtol)
        return self._monotone(found, t, below_zero=0)

    def _probability(
        self, transform: Transform, t: np.ndarray, abscissa: float, rtol: float
    ) -> Estimate:
        """The original at the positive ones of the times, brought into [0, 1]."""
        found = self._invert(transform, t[t > 0], abscissa, rtol)
        value = np.nan_to_num(found.value).clip(0, 1)
        return Estimate(value, np.minimum(found.error, np.maximum(value, 1 - value)))

    def _monotone(self, found: Estimate, t: np.ndarray, below_zero: int) -> Estimate:
        """A tail (`below_zero` = 1) or a distribution function (0) at all of the times."""
        value, error = np.full(t.shape, float(below_zero)), np.zeros(t.shape)
        value[t > 0], error[t > 0] = found.value, found.error
        if (t == 0).any():
            value[t == 0], error[t == 0] = abs(below_zero - self.atom.value), self.atom.error

        # A precise value bounds its neighbours, so a rough one must not drag it along.
        order = (t if below_zero else -t).argsort(axis=None)
        raw, radius = value.ravel()[order], error.ravel()[order]
        least = np.maximum.accumulate((raw - radius)[::-1])[::-1]
        mended = np.minimum.accumulate(np.maximum(raw, least))
        value.flat[order], error.flat[order] = mended, radius + abs(mended - raw)
        return Estimate(value, error)

    def _invert(
        self, transform: Transform, t: np.ndarray, abscissa: float, rtol: float
    ) -> Estimate:
        _ = self._on_real_axis  # Refuses a function that is not the transform of a law.
        if not t.size:
            return Estimate(np.empty(t.shape))
        require_times(t)
        with np.errstate(all="ignore"):
            found = self.inverter.invert(transform, t.ravel(), abscissa=abscissa, rtol=rtol)
        return Estimate(found.value.real.reshape(t.shape), found.error.reshape(t.shape))

    def _checked(self, found: Estimate, name: str, at: np.ndarray) -> Estimate:
        if self.warn:
            warn_if_missed(found, name, at, self.rtol, atol=0.0, stacklevel=3)
        return found
