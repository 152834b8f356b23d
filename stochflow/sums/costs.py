"""The cost of each way to sum a kernel over n sources at m points, in nanoseconds on two cores."""

import math

CALL = 40_000
"""Leaving compiled code for Python, and copying the points."""


def pairs(n: int, m: int, d: int) -> float:
    """A generated loop over all pairs, for a kernel with one exponential or so."""
    return n * m * (0.25 + 0.04 * d)


def features(n: int, m: int, d: int, rank: int) -> float:
    """One pass for the mean of the features, and one to read it."""
    return (n + m) * rank * (0.2 + 0.02 * d)


def scan(n: int, m: int) -> float:
    """One sort, and a sweep in each direction."""
    return 9 * (n + m)


def grid(shape: tuple[int, ...], points: int) -> float:
    """Splines of ten nodes in each direction for every point, and two Fourier transforms."""
    return 50_000 + 12 * math.prod(shape) + points * (3 + 0.4 * 10 ** len(shape))
