"""Σ_j w_j f(‖x − y_j‖) over all pairs, for the built-in radial profiles."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stochflow.numerics.compiled import doubles
from stochflow.numerics.elementary import own_decay, own_log
from stochflow.numerics.pairwise import DIFFERENCES, STRIDE, TOTAL, Plan, Term, transform

GAUSSIAN, POWER, ROOT, DISTANCE, LAPLACE, MATERN3, MATERN5 = range(7)
"""exp(−r²/2); (1 + r²)^−exponent; the same for exponent ½; −r; and p(r) exp(−r), with p = 1, 1 + r
or 1 + r + r²/3."""


class Profile(NamedTuple):
    """A function of r."""

    family: int
    exponent: float = 0.0

    def stage(self, real: type, lowest: int, highest: int, into: int, rate: float) -> tuple:
        """The transform `derivatives`, and its numbers. The first two of those are spare."""
        step = derivatives(real, self.family, lowest, highest, into)
        return step, np.array([0.0, 0.0, rate, self.exponent])


def pair_nanoseconds(dimension: int) -> float:
    """The rough cost of one pair."""
    return 0.35 + 0.03 * dimension


def radial_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, scale: Any, profile: Any, gradient: bool
) -> np.ndarray:
    """The sum at r = ‖scale · (x − y)‖ as `[R, M, 1]`, or its gradient in x as `[R, M, d]`.

    `y` is `[R, N, d]`, `w` `[R, N]` and `x` `[R, M, d]`. `scale` is a float, or an array `[d]`.
    `profile` is a `Profile`, or anything with its `stage`.
    """
    if isinstance(scale, np.ndarray) or not 1e-9 < scale < 1e9:  # whose square may overflow
        sources, targets = scaled(y, y, scale), scaled(x, y, scale)
        if too_wide(sources, targets):
            y, w, x = doubles(y, w, x)
            sources, targets = scaled(y, y, scale), scaled(x, y, scale)
        sums = radial_sum(sources, w, targets, 1.0, profile, gradient)
        return sums * scale if gradient else sums
    step, numbers = profile.stage(x.dtype.type, int(gradient), int(gradient), 0, scale * scale)
    return _plan(step, x.shape[2], gradient)(y, w, x, numbers)


def scaled(x: np.ndarray, y: np.ndarray, scale: Any) -> np.ndarray:
    """`x` times `scale`, about a point amid `y`, so that a distant cloud keeps its digits."""
    few = np.sort(y[:, :: 1 + y.shape[1] // 8], 1)
    return (x - few[:, few.shape[1] // 2, None]) * np.asarray(scale, x.dtype)


def too_wide(y: np.ndarray, x: np.ndarray) -> bool:
    """Whether `scaled` points in single precision have lost the digits of their differences."""
    return y.itemsize == 4 and max(abs(y).max(), 0 if x is y else abs(x).max(initial=0)) > 64


@functools.cache
def _plan(step: Any, dimension: int, gradient: bool) -> Plan:
    distances = Term(0, DIFFERENCES, 0, dimension)
    return Plan([distances], [step], [distances if gradient else Term(0, TOTAL)], symmetric=True)


@transform
def derivatives(real: Any, family: int, lowest: int, highest: int, into: int) -> Callable:
    """From squared distances ρ² in matrix 0 to (d / ρ dρ)^n f, in the matrices from `into` on.

    The rate is r² / ρ². What is singular at ρ = 0 counts as 0 there.
    """
    zero, half, one, third = real(0), real(0.5), real(1), real(1 / 3)
    least = real(1e-9 if family == MATERN3 else 0)  # so that 1 / r³ stays finite

    def apply(m: Any, entries: int, numbers: Any) -> None:
        rate, a = real(numbers[2]), real(numbers[3])
        b = real(-2) * a
        for i in range(entries):
            u = rate * m[i]
            if family == GAUSSIAN:
                e = own_decay(half * u)
                f = e, -e, e, -e
            elif family == POWER or family == ROOT:  # noqa: SIM109
                v = one / (one + u)
                e = math.sqrt(v) if family == ROOT else own_decay(a * own_log(one + u))
                second = e * v * v * (b * (b - real(2)))
                f = e, e * v * b, second, second * v * (b - real(4))
            else:
                r = math.sqrt(u)
                e, v = own_decay(r), one / r if r > least else zero
                if family == DISTANCE:
                    f = -r, -v, zero, zero
                elif family == LAPLACE:
                    f = e, -e * v, zero, zero
                elif family == MATERN3:
                    f = (one + r) * e, -e, e * v, -(one + r) * e * v * v * v
                else:
                    f = (one + r + third * u) * e, -third * (one + r) * e, third * e, -third * e * v
            if lowest == 0:
                m[into * STRIDE + i] = f[0] if family != POWER or u == u else u
            if lowest <= 1 <= highest:
                m[(into + 1 - lowest) * STRIDE + i] = f[1] * rate
            if highest >= 2:
                m[(into + 2) * STRIDE + i] = f[2] * (rate * rate)
            if highest >= 3:
                m[(into + 3) * STRIDE + i] = f[3] * (rate * rate * rate)

    return apply
