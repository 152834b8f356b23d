"""The Fourier series on a vertical line, summed as a continued fraction."""

import math

import attrs
import numpy as np

from stochflow_laplace.rule import FixedRule, order_field

_DAMPING = 7.3  # The period is 4t, so the alias is exp(−4A) f(5t).


@attrs.frozen(kw_only=True)
class DeHoog(FixedRule):
    """t f(t) ≈ ½ exp(A) Re Σ′ F((A + iπk/2)/t) z^k at z = i, through its Padé approximant.

    The quotient-difference algorithm gives the continued fraction of 2 `order` + 1 terms, as in
    de Hoog, Knight and Stokes (1982).
    """

    order: int = order_field("order", 24, least=1, most=500)

    def nodes(self) -> np.ndarray:
        return _DAMPING + 0.5j * np.pi * np.arange(2 * self.order + 1)

    def combine(self, values: np.ndarray) -> np.ndarray:
        series = np.moveaxis(values, -1, 0).copy()
        series[0] /= 2
        q, e, coefficients = series[1:] / series[:-1], np.zeros_like(series), []
        for _ in range(self.order):
            e = q[1:] - q[:-1] + e[1 : len(q)]
            coefficients += [-q[0], -e[0]]
            q = q[1:-1] * e[1:] / e[:-1]

        # The table breaks down where the fraction has ended, as for a geometric series.
        fraction = np.ones_like(series[0])
        for d in reversed(coefficients):
            fraction = 1 + 1j * d / fraction
            fraction = np.where(np.isfinite(fraction), fraction, 1)
        return 0.5 * math.exp(_DAMPING) * (series[0] / fraction).real
