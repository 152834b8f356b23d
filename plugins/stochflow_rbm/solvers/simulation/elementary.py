"""Branch-free functions in single precision. Unlike the C library's, they let a loop vectorise.

Each is a truncated series, good to a few units in the last place.
"""

import math

import numpy as np

from stochflow.jit import inline

_TAYLOR = [np.float32((-1) ** (k // 2) * math.pi**k / math.factorial(k)) for k in range(13)]
_COSINE, _SINE = tuple(_TAYLOR[::2]), tuple(_TAYLOR[1::2])
_ARTANH = tuple(np.float32(2 / (2 * k + 1)) for k in range(5))
_LOG2 = np.float32(math.log(2))


@inline
def _horner(x: np.float32, coefficients: tuple[np.float32, ...]) -> np.float32:
    total = coefficients[-1]
    for k in range(len(coefficients) - 2, -1, -1):
        total = total * x + coefficients[k]
    return total


@inline
def half_circle32(halves: np.float32) -> tuple[np.float32, np.float32]:
    """cos π·halves and sin π·halves, for |halves| ≤ ½."""
    return _horner(halves * halves, _COSINE), halves * _horner(halves * halves, _SINE)


@inline
def log32(x: np.float32) -> np.float32:
    """The logarithm of a positive, normal number."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa in [√½, √2)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(exponent) * _LOG2 + s * _horner(s * s, _ARTANH)
