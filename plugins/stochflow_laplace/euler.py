"""The Fourier series on a vertical line, with Euler summation."""

import math

import numpy as np

from stochflow.transforms import Estimate, Inverter
from stochflow.transforms.base import Transform

_BINOMIAL = np.array([math.comb(20, j) for j in range(21)]) / 2**20


class Euler(Inverter):
    """f(t) ≈ exp(A/2)/t Σ' (−1)^k Re F((A + 2πik)/2t), summed by Euler's method."""

    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        k = np.arange(81)
        values = transform(abscissa + (12 + 1j * np.pi * k) / t[:, None])
        values = np.moveaxis(values, (0, 1), (-2, -1))
        terms = values.real * np.where(k, (-1.0) ** k, 0.5)
        sums = terms.cumsum(-1)
        value, coarse = sums[..., -21:] @ _BINOMIAL, sums[..., -41:-20] @ _BINOMIAL
        error = 4 * abs(value - coarse) + 1e-14 * abs(values).sum(-1) + 1e-9 * abs(value)
        scale = np.exp(12 + abscissa * t) / t
        return Estimate(np.moveaxis(scale * value, -1, 0), np.moveaxis(scale * error, -1, 0))
