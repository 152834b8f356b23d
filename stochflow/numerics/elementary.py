"""Elementary functions without branches, for numba. Unlike the C library's, they vectorise.

Each is a truncated series after exact range reduction, good to a few units in the last place.
"""

import math
from typing import Any

import numpy as np

from stochflow.jit import inline

_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
_COSINE = tuple((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in range(11))
_ARTANH = tuple(2 / (2 * k + 1) for k in range(10))
_EXP = tuple(1 / math.factorial(k) for k in range(13))
_LOG2 = math.log(2)
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10

_SINE32, _COSINE32, _ARTANH32 = (
    tuple(map(np.float32, series[:terms]))
    for series, terms in ((_SINE, 6), (_COSINE, 7), (_ARTANH, 5))
)


@inline
def horner(x: Any, coefficients: tuple[Any, ...]) -> Any:
    """Σ coefficients[k] x^k."""
    total = coefficients[-1]
    for k in range(len(coefficients) - 2, -1, -1):
        total = total * x + coefficients[k]
    return total


@inline
def half_circle(halves: float) -> tuple[float, float]:
    """cos π·halves and sin π·halves, for |halves| ≤ ½."""
    return horner(halves * halves, _COSINE), halves * horner(halves * halves, _SINE)


@inline
def half_circle32(halves: np.float32) -> tuple[np.float32, np.float32]:
    """`half_circle` in single precision."""
    return horner(halves * halves, _COSINE32), halves * horner(halves * halves, _SINE32)


@inline
def log(x: float) -> float:
    """The logarithm of a positive, normal number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa in [√½, √2)
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    return np.int32(exponent) * _LOG2 + s * horner(s * s, _ARTANH)


@inline
def log32(x: np.float32) -> np.float32:
    """`log` in single precision."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(exponent) * np.float32(_LOG2) + s * horner(s * s, _ARTANH32)


@inline
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0, and exactly 0 past 600, which keeps products clear of subnormals."""
    return _exp(-x if x < 600.0 else -600.0) if x < 600.0 else 0.0


@inline
def _exp(x: float) -> float:
    doublings = np.rint(x * (1 / _LOG2))
    rest = (x - doublings * _LOG2_HIGH) - doublings * _LOG2_LOW
    power = np.int64((1023 + np.int64(np.int32(doublings))) << 52).view(np.float64)
    return horner(rest, _EXP) * power


@inline
def exp(x: float) -> float:
    """The exponential of any number. It is 0 below −708, and infinite above 709.4."""
    inside = -708.0 < x < 709.4
    value = _exp(x if inside else 0.0)
    return value if inside else 0.0 if x < 0 else x + math.inf


@inline
def any_log(x: float) -> float:
    """The logarithm of any number."""
    small = x < 1e-300
    value = log(x * 2.0**100 if small else x) - (100 * _LOG2 if small else 0.0)
    return value if 0 < x < math.inf else -math.inf if x == 0 else x if x > 0 else math.nan
