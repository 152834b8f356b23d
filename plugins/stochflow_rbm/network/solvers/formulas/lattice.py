"""The law of a visit to an M/G/1 queue, for any service that has a tail function.

By Pollaczek and Khinchine the wait is a geometric sum of residual services. Rounding these down
and up to a lattice gives two laws that enclose the true one, and the FFT sums them.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.distributions.base import Distribution

COARSE, POINTS, MOST_POINTS = 2**10, 2**14, 2**19
"""The points of a lattice: to find the range, at light load, and at most. Each term of the sum adds
a cell to the error, so the points grow with the load.
"""
DAMPING = 9.0
ROUNDING = 1e-10
"""What the FFT's rounding and its wrap-around can add to a probability."""
OCTAVES = 60
"""Times are resolved within this many doublings of the mean service."""
FEW = 8
"""Up to so many times get their own sum. More are read from between the lattice's points."""


class _Lattice(NamedTuple):
    """At the points `x`: the `masses` of a shorter and a longer wait, and bounds on the tail."""

    x: np.ndarray
    masses: np.ndarray
    tails: np.ndarray


class LatticeLaw:
    """The wait at a single server with this `load` and `work`, plus an `own` service."""

    def __init__(self, load: float, work: Distribution, own: Distribution) -> None:
        self.load, self.work, self.own = load, work, own
        self._points = min(POINTS * 2 ** math.ceil(-math.log2(1 - load)), MOST_POINTS)
        self._atom = (1 - load) * (1 - float(own.tail(np.zeros(1))[0]))
        self._lattices: dict[int, _Lattice] = {}

    def _fine(self, octave: int) -> _Lattice:
        if octave not in self._lattices:
            self._lattices[octave] = self._lattice(octave, self._points)
        return self._lattices[octave]

    def _lattice(self, octave: int, points: int) -> _Lattice:
        x = np.linspace(0, self.work.mean * 2.0**octave, points + 1)
        # P(residual > x) is ∫ P(service > y) dy from x on, over the mean service.
        y = np.r_[x, x[-1] * np.exp(200 * np.linspace(0, 1, min(points, POINTS))[1:] ** 3)]
        tail, widths = self.work.tail(y), np.diff(y) / self.work.mean
        low, high = ((widths * heights)[::-1].cumsum()[::-1] for heights in (tail[1:], tail[:-1]))
        above = np.array([low[1 : len(x) + 1], high[: len(x)]]).clip(max=1)
        damped, size = np.exp(-DAMPING * np.arange(len(x)) / points), 3 * points
        residual = fft.rfft(-np.diff(above, prepend=1.0) * damped, size)
        wait = (1 - self.load) / (1 - self.load * residual)
        done = wait * fft.rfft((1 - self.own.tail(x)) * damped, size)
        masses, below = (fft.irfft(spectrum)[:, : len(x)] / damped for spectrum in (wait, done))
        return _Lattice(x, masses, _as_tails(below))

    def tail(self, t: np.ndarray) -> Estimate:
        """P(X > t)."""
        bounds = np.ones((*t.shape, 2))
        bounds[t == 0] = 1 - self._atom
        for index, time in np.ndenumerate(t):
            if time > 0:
                octave = int(
                    np.clip(math.ceil(math.log2(time / self.work.mean)), -OCTAVES, OCTAVES)
                )
                x, masses, tails = self._fine(octave)
                n = x.searchsorted(time, "right")
                if t.size <= FEW and time <= x[-1]:
                    bounds[index] = _as_tails(
                        masses[:, :n] @ (1 - self.own.tail(time - x[:n, None]))
                    )[:, 0]
                else:
                    bounds[index] = (
                        tails[0, n] if n < len(x) else tails[0, -1] * (time == x[-1]),
                        tails[1, n - 1],
                    )
        return Estimate(bounds.mean(-1), np.ptp(bounds, axis=-1) / 2)

    def quantile(self, q: np.ndarray) -> Estimate:
        """The least t with P(X ≤ t) ≥ q."""
        ends = np.array([self._crossings(1 - level) for level in q.ravel()]).reshape(*q.shape, 2)
        low, high = ends[..., 0], ends[..., 1]
        return Estimate(
            np.where(high < np.inf, (low + high) / 2, low), (high - low) / 2 + 1e-12 * low
        )

    def _crossings(self, tail: float) -> tuple[float, float]:
        """A time at which the tail is surely above `tail`, and one at which it surely is not."""
        if tail >= 1 - self._atom:
            return 0.0, 0.0
        goal = max(tail, 3 * ROUNDING)
        octaves = range(-OCTAVES, OCTAVES)
        octave = (
            bisect.bisect(
                octaves, False, key=lambda n: self._lattice(n, COARSE).tails[0, -1] <= goal
            )
            - OCTAVES
        )
        while octave < OCTAVES and self._fine(octave).tails[1, -1] > goal:
            octave += 1
        x, _, (low, high) = self._fine(octave)
        return x[low > goal].max(initial=0.0), x[high <= tail].min(initial=math.inf)


def _as_tails(below: np.ndarray) -> np.ndarray:
    return np.clip(1 - below + [[-ROUNDING], [ROUNDING]], 0, 1)


class ServiceLaw(NamedTuple):
    """The law of a visit that never waits: that of its `service`."""

    service: Distribution

    def tail(self, t: np.ndarray) -> Estimate:
        """P(X > t)."""
        found = np.where(t < 0, 1.0, self.service.tail(np.maximum(t, 0)))
        return Estimate(found, 1e-9 * found)

    def quantile(self, q: np.ndarray) -> Estimate:
        """The least t with P(X ≤ t) ≥ q, by bisection of its logarithm."""
        low, high = (np.full(q.shape, self.service.mean * 2.0**n) for n in (-300, 300))
        for _ in range(45):
            middle = np.sqrt(low) * np.sqrt(high)
            is_early = self.service.tail(middle) > (1 - q) * (1 + 1e-12)
            low, high = np.where(is_early, middle, low), np.where(is_early, high, middle)
        return Estimate(high * (self.service.tail(0 * high) > 1 - q), 1e-9 * high)
