"""The Fourier series on a vertical line, with Euler summation."""

import math

import attrs
import numpy as np

from stochflow_laplace.rule import FixedRule, order_field

_DAMPING = 11.7  # The alias exp(−2A) f(3t) balances the rounding error exp(A) ε.
_AVERAGED = 20
_TAPER = np.cumsum([math.comb(_AVERAGED, j) for j in range(_AVERAGED)])[::-1] / 2**_AVERAGED


@attrs.frozen(kw_only=True)
class Euler(FixedRule):
    """t f(t) ≈ exp(A) Σ′ (−1)^k Re F((A + iπk)/t), with the last 21 partial sums averaged.

    The average has binomial weights. The method is Abate and Whitt's (1995).
    """

    terms: int = order_field("terms", 80, least=_AVERAGED + 1, most=100_000)

    def nodes(self) -> np.ndarray:
        return _DAMPING + 1j * np.pi * np.arange(self.terms)

    def combine(self, values: np.ndarray) -> np.ndarray:
        weights = np.concatenate([[0.5], np.ones(self.terms - _AVERAGED - 1), _TAPER])
        return math.exp(_DAMPING) * (values.real @ (weights * (-1) ** np.arange(self.terms)))
