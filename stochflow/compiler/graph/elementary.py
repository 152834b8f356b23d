"""The elementary functions, as arithmetic without branches that any back end can print.

Each reduces its argument exactly and sums an economised series, and is good to a few units in
the last place. Results below the smallest normal number are zero. Where a formula does not hold,
as for the sine of 10²⁰, it calls `doubt`, and torch takes that step.

The argument is a back end's own value. It needs Python's operators, `single` for float32, and
the methods `like`, `where`, `apply`, `fma`, `bits`, `real` and `doubt`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

Value = Any

_LOG2 = math.log(2)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING_FROM = 8
_ERFC_CENTRE = 3.75

# name: the k-th Taylor coefficient, the interval, and the terms kept for float64 and float32
_SERIES: dict[str, tuple[Callable[[int], float], tuple[float, float], tuple[int, int]]] = {
    "expm1": (lambda k: 1 / math.factorial(k + 2), (-0.347, 0.347), (10, 5)),
    "artanh": (lambda k: 2 / (2 * k + 3), (0, 0.0295), (7, 3)),
    "sin": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), (0, 0.62), (6, 3)),
    "cos": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), (0, 0.62), (7, 4)),
    "wide sin": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), (0, 2.47), (8, 4)),
    "wide cos": (lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2), (0, 2.47), (8, 5)),
    "atan": (lambda k: (-1) ** (k + 1) / (2 * k + 3), (0, 0.172), (11, 5)),
    "erf": (lambda k: (-1) ** k / math.factorial(k) / (2 * k + 1), (0, 0.25), (9, 5)),
}


@functools.cache
def _economised(name: str, single: bool) -> list[float]:
    coefficient, interval, terms = _SERIES[name]
    taylor = Polynomial([coefficient(k) for k in range(22)])
    short = taylor.convert(interval, Chebyshev).truncate(terms[single])
    return _powers(short)


def _powers(series: Chebyshev) -> list[float]:
    return series.convert(kind=Polynomial).coef.real.tolist()


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Even and odd powers go in two chains, which a processor can run side by side."""
    if len(coefficients) > 5:
        square = x * x
        even, odd = (_horner(square, coefficients[k::2]) for k in (0, 1))
        return even + x * odd
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _series(name: str, x: Value) -> Value:
    return _polynomial(x, _economised(name, x.single))


def _format(x: Value) -> tuple[int, int]:
    """The bits in the mantissa, and the bias of the exponent."""
    return (23, 127) if x.single else (52, 1023)


def maximum(a: Value, b: Value) -> Value:
    return ((a > b) | a.differs(a)).where(a, b)


def _limited(x: Value, low: float, high: float) -> Value:
    x = (x < low).where(low, x)
    return (x > high).where(high, x)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A power of two h, and q, with exp(x) = 2 h (1 + q). At the lower limit, h is zero."""
    mantissa, bias = _format(x)
    x = _limited(x, (1 - bias) * _LOG2, (bias + 1.25) * _LOG2)
    shift = 1.5 * 2**mantissa + bias - 1  # adding it leaves the exponent of h in the last bits
    rounded = x.fma(1 / _LOG2, shift)
    doublings = rounded - shift
    high, low = (0.693359375, -2.1219444e-4) if x.single else (_LOG2, 2.3190468138462996e-17)
    rest = doublings.fma(-low, doublings.fma(-high, x))
    return (rounded.bits() << mantissa).real(), rest + rest * rest * _series("expm1", rest)


def exp(x: Value) -> Value:
    half, q = _exp_parts(x)
    return half * (2 * q + 2)


def expm1(x: Value) -> Value:
    half, q = _exp_parts(x)
    return 2 * (half * q + (half - 0.5))


def tanh(x: Value) -> Value:
    twice = abs(x + x)
    grown = expm1((twice > 40).where(40, twice))
    return (grown / (grown + 2)).apply("copysign", x)


def log_of_normal(x: Value, doublings: Any = 0) -> Value:
    """log(x / 2^doublings), for an x that is positive, finite and not subnormal."""
    mantissa, bias = _format(x)
    root_half = 0x3F3504F3 if x.single else 0x3FE6A09E667F3BCD
    bits = x.bits() + ((bias << mantissa) - root_half)
    near_one = ((bits & (2**mantissa - 1)) + root_half).real()  # in [√½, √2)
    shifted = ((bits >> mantissa) | ((bias + mantissa) << mantissa)).real()
    exponent = shifted - (doublings + (2**mantissa + bias))
    s = (near_one - 1) / (near_one + 1)
    return exponent * _LOG2 + s * (2 + s * s * _series("artanh", s * s))


def log(x: Value) -> Value:
    mantissa, bias = _format(x)
    subnormal = x < 2.0 ** (1 - bias)
    raised = subnormal.where(x * 2.0**mantissa, x)
    value = log_of_normal(raised, subnormal.where(x.like(mantissa), 0))
    special = x.equals(0).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > 0) & (x < math.inf)).where(value, special)


def log1p(x: Value) -> Value:
    total = 1 + x
    rounding = (x - (total - 1)) / total
    return log(total) + ((total > 0) & (total < 2)).where(rounding, 0)


def pow(x: Value, y: Value) -> Value:
    size = (y.equals(0) | abs(x).equals(1)).where(1, exp(y * log(abs(x))))
    whole = y.apply("trunc").equals(y)
    odd = whole & (0.5 * y).apply("trunc").differs(0.5 * y)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return undefined.where(math.nan, odd.where(size.apply("copysign", x), size))


def fmod(x: Value, y: Value) -> Value:
    a, b = abs(x), abs(y)
    turns = (a / b).apply("trunc")
    ((turns > 2.0 ** _format(x)[0]) & (b > 0) & (a < math.inf)).doubt()
    rest = (-turns).fma(b, a)
    rest = (rest < 0).where((1 - turns).fma(b, a), rest)  # the quotient was rounded up
    return (a < b).where(x, rest.apply("copysign", x))


def _on_circle(x: Value, quarters: int) -> Value:
    """sin(x + quarters · π/2). The sine and cosine of one angle share nearly all their code."""
    mantissa = _format(x)[0]
    (abs(x) > (1e6 if x.single else 1e14)).doubt()
    rounded = x.fma(2 / math.pi, 1.5 * 2**mantissa)
    turns, rest = rounded - 1.5 * 2**mantissa, x
    for part in (
        (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)
        if x.single
        else (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
    ):
        rest = turns.fma(-part, rest)
    square = rest * rest
    sine = rest + rest * square * _series("sin", square)
    cosine = 1 + square * _series("cos", square)
    odd = (rounded.bits() & 1).equals(1)
    size = odd.where(sine, cosine) if quarters else odd.where(cosine, sine)
    sign = ((rounded.bits() + quarters) & 2) << (30 if x.single else 62)
    return (size.bits() ^ sign).real()


def sin(x: Value) -> Value:
    return _on_circle(x, 0)


def cos(x: Value) -> Value:
    return _on_circle(x, 1)


def half_circle(x: Value) -> tuple[Value, Value]:
    """The cosine and the sine of an angle of at most π/2 in size."""
    square = x * x
    return 1 + square * _series("wide cos", square), x + x * square * _series("wide sin", square)


def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    small, large = steep.where(abs(x), abs(y)), steep.where(abs(y), abs(x))
    (small > (1e37 if x.single else 1e307)).doubt()
    far = small > large * (math.sqrt(2) - 1)
    below = far.where(small + large, large)
    t = far.where(small - large, small) / below.equals(0).where(1, below)
    angle = t + t * t * t * _series("atan", t * t)
    angle = far.where(angle + math.pi / 4, angle)
    angle = steep.where(math.pi / 2 - angle, angle)
    return (x.bits() < 0).where(math.pi - angle, angle).apply("copysign", y)


@functools.cache
def _erfc_fit(single: bool) -> list[float]:
    """(1 + 2x) exp(x²) erfc(x) is close to a polynomial in (x − c) / (x + c)."""
    from scipy.special import erfcx

    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFC_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return _powers(Chebyshev.interpolate(scaled, 10 if single else 22))


def erfc(x: Value) -> Value:
    a = (abs(x) > 30).where(30, abs(x))
    t = (a - _ERFC_CENTRE) / (a + _ERFC_CENTRE)
    tail = exp(-(a * a)) * _polynomial(t, _erfc_fit(x.single)) / (1 + 2 * a)
    return (x < 0).where(2 - tail, tail)


def erf(x: Value) -> Value:
    near = 2 / math.sqrt(math.pi) * x * _series("erf", x * x)
    return (abs(x) < 0.5).where(near, (1 - erfc(abs(x))).apply("copysign", x))


def _raised(x: Value) -> tuple[Value, Value, Value]:
    """z = x + n, large enough for Stirling's series; x (x + 1) ⋯ (z − 1); and its derivative."""
    ((x < (1e-30 if x.single else 1e-300)) | x.equals(math.inf)).doubt()
    product, slope = x, 1
    for k in range(1, _STIRLING_FROM):
        product, slope = product * (x + k), slope * (x + k) + product
    small = x < _STIRLING_FROM
    return small.where(x + _STIRLING_FROM, x), small.where(product, 1), small.where(slope, 0)


def lgamma(x: Value) -> Value:
    z, product, _ = _raised(x)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial((1 / z) * (1 / z), terms) * (1 / z)
    return (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series - log(product)


def digamma(x: Value) -> Value:
    z, product, slope = _raised(x)
    square = (1 / z) * (1 / z)
    series = square * _polynomial(square, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    return log(z) - 0.5 * (1 / z) - series - slope / product
