"""Branch-free elementary functions. Unlike the C library's, they let a loop vectorise.

Each is a truncated series after exact range reduction, good to a few units in the last place.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from stochflow.jit import inline

_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))
_COSINE = tuple((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k) for k in range(11))
_ARTANH = tuple(2 / (2 * k + 1) for k in range(10))
_EXP = tuple(1 / math.factorial(k) for k in range(13))
_TANH = (1.0, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925)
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
def unit_circle(turns: float) -> tuple[float, float]:
    """cos 2π·turns and sin 2π·turns."""
    halves = np.rint(2 * turns)
    cosine, sine = half_circle(2 * turns - halves)
    sign = 1 - 2 * abs(halves - 2 * np.rint(0.5 * halves))
    return sign * cosine, sign * sine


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


@inline
def log1p(x: float) -> float:
    """log(1 + x), with the rounding of the sum put right."""
    total = 1 + x
    return any_log(total) + ((x - (total - 1)) / total if 0 < total < 2 else 0.0)


@inline
def tanh(x: float) -> float:
    """The hyperbolic tangent."""
    e = exp(-2 * abs(x))
    return x * horner(x * x, _TANH) if abs(x) < 0.05 else math.copysign((1 - e) / (1 + e), x)


def _doubling(terms: int) -> np.ndarray:
    """The coefficients of (2^x − 1) / x for |x| ≤ ½, which is economised to this many terms."""
    series = np.polynomial.Polynomial([_LOG2**k / math.factorial(k) for k in range(1, 18)])
    economised = series.convert([-0.5, 0.5], np.polynomial.Chebyshev).truncate(terms)
    return economised.convert(kind=np.polynomial.Polynomial).coef


_DOUBLING, _DOUBLING32 = tuple(_doubling(10).tolist()), tuple(_doubling(6).astype(np.float32))


@inline
def _decay_parts(x: float) -> tuple[float, float]:
    """A power of two p, and q, with exp(−x) = p (1 + q), while p is a normal number."""
    rounded = x * (-1 / _LOG2) + (1.5 * 2**52 + 1023)  # the last bits are now the exponent
    rest = x * (-1 / _LOG2) - (rounded - (1.5 * 2**52 + 1023))
    power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return power, rest * horner(rest, _DOUBLING)


@inline
def _decay_parts32(x: np.float32) -> tuple[np.float32, np.float32]:
    rate, shift = np.float32(-1 / _LOG2), np.float32(1.5 * 2**23 + 127)
    rounded = x * rate + shift
    rest = x * rate - (rounded - shift)
    power = np.int32(np.float32(rounded).view(np.int32) << 23).view(np.float32)
    return power, rest * horner(rest, _DOUBLING32)


@inline
def _decay(x: float) -> float:
    power, rest = _decay_parts(x)
    return 0.0 if x > 600 else power + power * rest


@inline
def _decay32(x: np.float32) -> np.float32:
    power, rest = _decay_parts32(x)
    return np.float32(0) if x > np.float32(87) else power + power * rest


@inline
def _grow(x: float) -> float:
    power, rest = _decay_parts(-x)
    return 0.0 if x < -708 else math.inf if x > 709.4 else power + power * rest


@inline
def _grow32(x: np.float32) -> np.float32:
    power, rest = _decay_parts32(-x)
    value = np.float32(math.inf) if x > np.float32(88.3) else power + power * rest
    return np.float32(0) if x < np.float32(-87) else value


@inline
def _tanh(x: float) -> float:
    power, rest = _decay_parts(40.0 if abs(x) > 20 else abs(x + x))
    less = power * rest + (power - 1)
    return math.copysign(less / (less + 2), x)


@inline
def _tanh32(x: np.float32) -> float:
    power, rest = _decay_parts32(np.float32(40) if abs(x) > np.float32(20) else abs(x + x))
    less = power * rest + (power - np.float32(1))
    return math.copysign(less / (less + np.float32(2)), x)


@inline
def unit_circle32(turns: np.float32) -> tuple[np.float32, np.float32]:
    """`unit_circle` in single precision."""
    halves = np.rint(turns + turns)
    cosine, sine = half_circle32(turns + turns - halves)
    even = halves * np.float32(0.5) == np.rint(halves * np.float32(0.5))
    return (cosine, sine) if even else (-cosine, -sine)


def _by_precision(double: Any, single: Any) -> Any:
    """A function for compiled code that keeps the precision of its argument."""

    def either(x: Any) -> Any: ...

    @overload(either, jit_options={"forceinline": True})
    def choose(x: Any) -> Any:
        chosen = single if x.bitwidth == 32 else double

        def call(x: Any) -> Any:
            return chosen(x)

        return call

    return either


own_decay = _by_precision(_decay, _decay32)
"""exp(−x) for x ≥ 0, with the error of a rounded x. It is 0 before the subnormals."""

own_exp = _by_precision(_grow, _grow32)
own_log = _by_precision(log, log32)
own_tanh = _by_precision(_tanh, _tanh32)
own_circle = _by_precision(unit_circle, unit_circle32)
