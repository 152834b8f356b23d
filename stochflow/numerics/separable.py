"""Σ_j w_j Π_l Σ_k c_k cos k(x_l − y_jl) over all pairs, for too many waves to list."""

from typing import Any

import numba
import numpy as np

from stochflow.jit import inline, serial
from stochflow.numerics.compiled import Loop, aligned, share

MAX_TERMS = 32  # the loop is unrolled, and compiled for each length of the series
_TILE = 64
# A tile holds these rows for each coordinate.
_COS, _SIN, _FACTOR, _SLOPE, _SUM, _ROWS = (k * _TILE for k in range(6))


def separable_nanoseconds(dimension: int, terms: int) -> float:
    """The rough cost of one pair."""
    return dimension * (0.15 + 0.05 * terms)


def separable_sum(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    coefficients: list[float],
    period: float,
    gradient: bool,
) -> np.ndarray:
    """The sum or its gradient, with the shapes of `radial_sum`."""
    rate, out = 2 * np.pi / period, np.empty(x.shape if gradient else (*x.shape[:2], 1))
    circles = [np.stack([np.cos(z * rate), np.sin(z * rate)], -1) for z in (y, x)]
    cost = w.size * x.shape[1] * separable_nanoseconds(x.shape[2], len(coefficients))
    series = tuple(map(x.dtype.type, coefficients))
    _separable_sum(cost, circles[0], w, circles[1], series, gradient, out)
    return out * -rate if gradient else out


@inline
def _series(cosine: Any, sine: Any, c: tuple[Any, ...]) -> tuple[float, float]:
    """Σ c_k cos kθ and Σ k c_k sin kθ."""
    real, imag, value, slope = cosine, sine, c[0], sine - sine
    for k in range(1, len(c)):
        value, slope = value + c[k] * real, slope + np.float32(k) * c[k] * imag
        real, imag = real * cosine - imag * sine, real * sine + imag * cosine
    return value, slope


@serial
def _tiles(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    series: tuple[float, ...],
    gradient: bool,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    (_, m, d, _), n = x.shape, y.shape[1]
    memory = aligned(d * _ROWS + _TILE, x)
    memory[:] = 0
    work, product = memory[_TILE:].reshape(d, _ROWS), memory[:_TILE]
    for task in range(first, last):
        r, tile = divmod(task, -(-m // _TILE))
        targets, sums = x[r, tile * _TILE :][:_TILE], out[r, tile * _TILE :][:_TILE]
        for i in range(len(targets)):
            for l in range(d):
                work[l, _COS + i], work[l, _SIN + i] = targets[i, l, 0], targets[i, l, 1]
        sums[:] = 0
        for j in range(n):
            for i in range(_TILE):
                product[i] = w[r, j]
            for l in range(d):
                cosine, sine = y[r, j, l, 0], y[r, j, l, 1]
                for i in range(_TILE):
                    a, b = work[l, _COS + i], work[l, _SIN + i]
                    across = (b - sine) * cosine - (a - cosine) * sine  # exactly 0 at x = y
                    factor, slope = _series(a * cosine + b * sine, across, series)
                    work[l, _FACTOR + i], work[l, _SLOPE + i] = factor, slope * product[i]
                    product[i] *= factor
            # Each slope has the factors before it, and now gets those after it.
            for i in range(_TILE):
                work[0, _SUM + i] += 0 if gradient else product[i]
                product[i] = 1
            for l in range(d - 1 if gradient else -1, -1, -1):
                for i in range(_TILE):
                    work[l, _SUM + i] += work[l, _SLOPE + i] * product[i]
                    product[i] *= work[l, _FACTOR + i]
            if j % 256 == 255 or j == n - 1:  # longer sums need double precision
                for l in range(sums.shape[1]):
                    for i in range(len(sums)):
                        sums[i, l] += work[l, _SUM + i]
                    work[l, _SUM:] = 0


@Loop
def _separable_sum(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    series: tuple[float, ...],
    gradient: bool,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(x) * -(-x.shape[1] // _TILE), thread, threads)
        _tiles(y, w, x, series, gradient, out, first, last)
