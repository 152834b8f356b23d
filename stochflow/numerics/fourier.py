"""Sums of trigonometric series over pairs on the line, in time linear in the points."""

import math

import numba
import numpy as np

from stochflow.jit import reduction, serial
from stochflow.numerics.compiled import Loop, doubles, share
from stochflow.numerics.elementary import decay, unit_circle

REACH = 8.2
"""Beyond this many length scales, a Gaussian is below 3e-15. So is its spectrum."""

_TILE, _CHUNK = 256, 4096


def cosine_sum(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    period: float,
    gradient: bool,
) -> np.ndarray:
    """Σ_j w_j Σ_k c_k cos k(x − y_j), or its derivative in x.

    `y` and `w` are `[R, N]`; `x` and the result `[R, M]`.
    """
    y, w, x = doubles(y, w, x)
    out = np.empty_like(x)
    moments = np.zeros((len(y), -(-y.shape[1] // _CHUNK), len(coefficients)), np.complex128)
    cost = (y.size + x.size) * (0.5 + 0.1 * len(coefficients))
    _cosine_sum(cost, y, w, x, coefficients, 1 / period, gradient, moments, out)
    return out


def gaussian_series(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, length: float, gradient: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian's sum as a Fourier series, with the shapes of `cosine_sum`.

    Each replica gets a period just wider than its cloud. Those for which all pairs would cost
    less are left out, and are `False` in the second array.
    """
    y, w, x = doubles(y, w, x)
    out, done = np.empty_like(x), np.zeros(len(x), np.bool_)
    _gaussian_series(5 * (y.size + x.size), y, w, x, length, gradient, out, done)
    return out, done


@reduction
def _add_moments(
    y: np.ndarray, w: np.ndarray, frequency: float, work: np.ndarray, moments: np.ndarray
) -> None:
    """moments[k] += Σ_j w_j exp(−2πi k frequency y_j), by repeated rotation."""
    _phases(y, frequency, work)
    total = 0.0
    for j in range(len(y)):
        work[2, j], work[3, j] = w[j], 0.0
        total += w[j]
    moments[0] += total
    for k in range(1, len(moments)):
        real = imag = 0.0
        for j in range(len(y)):
            c = work[2, j] * work[0, j] - work[3, j] * work[1, j]
            s = work[2, j] * work[1, j] + work[3, j] * work[0, j]
            work[2, j], work[3, j] = c, s
            real, imag = real + c, imag - s
        moments[k] += complex(real, imag)


@serial
def _phases(x: np.ndarray, frequency: float, work: np.ndarray) -> None:
    for i in range(len(x)):
        work[0, i], work[1, i] = unit_circle(x[i] * frequency)


@serial
def _evaluate(
    x: np.ndarray, series: np.ndarray, frequency: float, work: np.ndarray, out: np.ndarray
) -> None:
    """Re Σ_k series[k] exp(2πi k frequency x), by Horner's rule."""
    _phases(x, frequency, work)
    for i in range(len(x)):
        work[2, i], work[3, i] = series[-1].real, series[-1].imag
    for k in range(len(series) - 2, -1, -1):
        a, b = series[k].real, series[k].imag
        for i in range(len(x)):
            real, imag, c, s = work[2, i], work[3, i], work[0, i], work[1, i]
            work[2, i], work[3, i] = a + real * c - imag * s, b + real * s + imag * c
    for i in range(len(x)):
        out[i] = work[2, i]


@serial
def _analyse(
    y: np.ndarray, w: np.ndarray, frequency: float, moments: np.ndarray, first: int, last: int
) -> None:
    work = np.empty((4, _TILE + 8))
    for task in range(first, last):
        r, chunk = divmod(task, moments.shape[1])
        for j in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, y.shape[1]), _TILE):
            _add_moments(
                y[r, j : j + _TILE], w[r, j : j + _TILE], frequency, work, moments[r, chunk]
            )


@serial
def _synthesise(
    x: np.ndarray,
    coefficients: np.ndarray,
    frequency: float,
    gradient: bool,
    moments: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    work, series = np.empty((4, _TILE + 8)), np.empty(len(coefficients), np.complex128)
    known = -1
    for task in range(first, last):
        r, tile = divmod(task, -(-x.shape[1] // _TILE))
        if r != known:
            known = r
            for k in range(len(series)):
                total = 0j
                for chunk in range(moments.shape[1]):
                    total += moments[r, chunk, k]
                series[k] = (
                    total * coefficients[k] * (2j * math.pi * k * frequency if gradient else 1)
                )
        i = tile * _TILE
        _evaluate(x[r, i : i + _TILE], series, frequency, work, out[r, i : i + _TILE])


@Loop
def _cosine_sum(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    coefficients: np.ndarray,
    frequency: float,
    gradient: bool,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(y) * moments.shape[1], thread, threads)
        _analyse(y, w, frequency, moments, first, last)
    for thread in numba.prange(threads):
        first, last = share(len(x) * -(-x.shape[1] // _TILE), thread, threads)
        _synthesise(x, coefficients, frequency, gradient, moments, out, first, last)


@serial
def _one_series(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, length: float, gradient: bool, out: np.ndarray
) -> bool:
    low, high, total = y[0], y[0], 0.0
    for points in (y, x):
        for z in points:
            low, high, total = min(low, z), max(high, z), total + z
    period = high - low + REACH * length
    terms = REACH * period / (2 * math.pi * length) + 2
    if not (terms * (len(y) + len(x)) < 1.5 * len(y) * len(x) and math.isfinite(total)):
        return False
    # Whole vectors of centred points, padded with weightless ones.
    tile, work = np.zeros((3, _TILE)), np.empty((4, _TILE + 8))
    series = np.zeros(int(terms), np.complex128)
    for start in range(0, len(y), _TILE):
        count = min(_TILE, len(y) - start)
        full = -(-count // 32) * 32
        for j in range(full):
            tile[0, j], tile[1, j] = (y[start + j] - low, w[start + j]) if j < count else (0.0, 0.0)
        _add_moments(tile[0, :full], tile[1, :full], 1 / period, work, series)
    for k in range(len(series)):
        omega = 2 * math.pi * k / period
        height = (
            (2 if k else 1)
            * math.sqrt(2 * math.pi)
            * length
            / period
            * decay(0.5 * (omega * length) ** 2)
        )
        series[k] *= height * (1j * omega if gradient else 1)
    for start in range(0, len(x), _TILE):
        count = min(_TILE, len(x) - start)
        full = -(-count // 32) * 32
        for i in range(count):
            tile[0, i] = x[start + i] - low
        _evaluate(tile[0, :full], series, 1 / period, work, tile[2, :full])
        for i in range(count):
            out[start + i] = tile[2, i]
    return True


@Loop
def _gaussian_series(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    length: float,
    gradient: bool,
    out: np.ndarray,
    done: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(x), thread, threads)
        for r in range(first, last):
            done[r] = _one_series(y[r], w[r], x[r], length, gradient, out[r])
