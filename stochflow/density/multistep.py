"""Steps of fourth order, for rates that change only with the law.

The coefficients vary smoothly along the solution, so their last values give those of the next step.
The equation is then linear, and two exponentials solve it by a commutator-free Magnus rule. That
takes one evaluation of the model for each step, and keeps the sum and the sign of the masses.
"""

import math

import numpy as np

from stochflow.density.rates import Rates
from stochflow.density.scheme import Scheme

_MAX_POINTS = 5
_GAUSS = 0.5 + np.array([-1, 1]) * math.sqrt(3) / 6
_HALVES = 0.5 + np.array([[1, -1], [-1, 1]]) / math.sqrt(3)  # each half's mix of the Gauss points
_SAMPLE = 256  # cells on which the degrees of extrapolation are compared

_CAUTION = 30
"""The error of the extrapolation stays in the result, so it counts so many times over."""


class Multistep:
    """Holds the rates at the ends of the last steps."""

    order = 3
    """The estimate of the error grows as the step to this power."""

    def __init__(self, scheme: Scheme, rates: Rates) -> None:
        self.scheme, self.times, self.past = scheme, [0.0], [rates]
        self._latest = rates

    def trial(self, masses: np.ndarray, t: float, end: float) -> tuple[np.ndarray, float]:
        """The masses at `end`, and their distance from those of a step of second order."""
        span = end - t
        at_gauss = _lagrange(self.times, t + span * _GAUSS)
        fine = masses
        for weights in _HALVES @ at_gauss:
            fine = Rates.blend(self.past, weights).propagate(fine, span / 2)
        self._latest = self.scheme.rates(end, fine)
        if not self._latest.is_like(self.past[-1]):  # noise has appeared or vanished
            return fine, abs(self._latest.propagate(masses, span) - fine).sum()
        predicted = np.r_[at_gauss.mean(0), 0]
        corrected = _lagrange([*self.times, end], t + span * _GAUSS).mean(0)
        weights = predicted + _CAUTION * (corrected - predicted)
        rough = Rates.blend([*self.past, self._latest], weights).propagate(masses, span)
        return fine, abs(fine - rough).sum()

    def accept(self, masses: np.ndarray, end: float) -> None:
        """Keep the last trial, and as many earlier rates as would have foretold it best."""
        kept = 0
        if self._latest.is_like(self.past[-1]):
            cells = masses.clip(0).cumsum().searchsorted((np.arange(_SAMPLE) + 0.5) / _SAMPLE)
            *past, latest = (rates.sample(cells) for rates in (*self.past, self._latest))
            misses = [
                np.std(_lagrange(self.times[-k:], np.array([end]))[0] @ past[-k:] - latest)
                for k in range(1, len(past) + 1)
            ]
            best = int(np.argmin(misses)) + 1
            kept = min(best if best == len(past) else best - 1, _MAX_POINTS - 1)
        self.times = [*self.times[len(self.times) - kept :], end]
        self.past = [*self.past[len(self.past) - kept :], self._latest]


def _lagrange(nodes: list[float], at: np.ndarray) -> np.ndarray:
    """`[at, nodes]`: the weight of each node in the polynomial through them all."""
    x, same = np.array(nodes), np.eye(len(nodes), dtype=bool)
    return np.where(same, 1, (at[:, None, None] - x) / (x[:, None] - x + same)).prod(-1)
