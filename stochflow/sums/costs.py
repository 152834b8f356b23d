"""The cost of each way to sum a kernel over n sources at m points, in nanoseconds on two cores."""

import math

import torch

CALL = 40_000
"""Leaving compiled code for Python, and copying the points."""


def speedup(x: torch.Tensor) -> float:
    """How much faster generated code is where x lies. For an H100, by counting instructions."""
    return 1 if x.is_cpu else 500 if x.dtype is torch.float32 else 100


def transfer(n: int, m: int, d: int) -> float:
    """Bringing the points from a GPU, and the sums back."""
    return 300_000 + 3 * (n + m) * d


def device_grid(shape: tuple[int, ...], points: int) -> float:
    """`grid` on an H100, as estimated from some fifty launches and the bytes that they move."""
    return 1_500_000 + 0.1 * math.prod(shape) + points * (0.5 + 0.025 * 10 ** len(shape))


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


def multipoles(n: int, m: int, d: int, *, periodic: bool) -> float:
    """Two trees and their links. On a torus it counts for less, since a pair costs more there."""
    if d > 3:
        return math.inf
    if periodic:
        return (15e6 + 5000 * (n + m)) / 300 if d == 3 else (2e6 + 400 * (n + m)) / (4 * d)
    return 3e6 + 1500 * (n + m) if d == 3 else 1.5e6 + 250 * (n + m)


def cells(n: int, m: int) -> float:
    """Sorting and listing, for few neighbours. With too many, the algorithm gives way to pairs."""
    return 800_000 + 100 * (n + m)
