"""exp(tA) m for the generator A of a jump process between neighbouring cells."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from stochflow.density.krylov import arnoldi
from stochflow.jit import reduction, serial
from stochflow.numerics.compiled import Loop, share

_KRYLOV_STEPS, _TILE = 40, 1024
_LEAST_LEFT = 1e-3  # of the mass, after one exponential, whose errors are absolute
_FLOOR = 1e-200  # added to masses, so that none is subnormal

# exp(tA) = f(2B − I) for B = (I − tA / 24)⁻¹, where f(cos θ) = exp(−24 tan²(θ/2)) is smooth.
_RESOLVENTS = 24
_SERIES = np.fft.rfft(np.exp(-_RESOLVENTS * np.tan(np.arange(128) * np.pi / 128) ** 2)).real / 64
_SERIES[0] /= 2


class Generator(NamedTuple):
    """A, as the diagonals of SciPy's `dia_array`. The main one comes first."""

    diagonals: np.ndarray
    offsets: np.ndarray
    fastest: float
    """The greatest rate at which mass leaves a cell."""

    def matrix(self) -> sparse.dia_array:
        """A as a sparse matrix."""
        return sparse.dia_array(self[:2], shape=(self.diagonals.shape[1],) * 2)


def propagate(generator: Generator, masses: np.ndarray, time: float) -> np.ndarray:
    """The masses after `time`, with their sum and sign."""
    diagonals, offsets, rate = generator
    jumps, later = rate * time, np.zeros(len(masses))
    if not jumps > 0:
        return masses
    # Beyond so many jumps, a factorisation costs less than a polynomial.
    if len(offsets) == 3 and jumps > 1000:
        _resolvent_series(diagonals, time / _RESOLVENTS, masses, _SERIES, later)
    elif jumps > (1e6 if len(offsets) <= 5 else 3e6):
        later = rational(generator, masses, time)
    else:
        # Threads meet after each term, so it is the cost of one term that counts.
        _chebyshev(diagonals.size, diagonals, offsets, 2 / rate, masses, _bessel(jumps), later)
    if _normalise(later):
        return later
    return propagate(generator, propagate(generator, masses, time / 2), time / 2)


def sub_markov(generator: Generator, masses: np.ndarray, time: float) -> np.ndarray:
    """`propagate` for a generator that loses mass. What is left keeps its relative accuracy."""
    diagonals, offsets, rate = generator
    total, later, jumps = masses.sum(), np.zeros(len(masses)), rate * time
    if not (jumps > 0 and total > _FLOOR):
        return masses
    if jumps > 1e5:
        later = rational(generator, masses / total, time, conserves=False)
    else:
        _chebyshev(
            diagonals.size, diagonals, offsets, 2 / rate, masses / total, _bessel(jumps), later
        )
    if later.sum() > _LEAST_LEFT:
        return later.clip(0) * total
    return sub_markov(generator, sub_markov(generator, masses, time / 2), time / 2)


@reduction
def _normalise(masses: np.ndarray) -> bool:
    """Remove what rounding has done to sign and sum. False for the NaN of a method that failed."""
    total = 0.0
    for i in range(len(masses)):
        masses[i] = 0.0 if masses[i] < 0 else masses[i]
        total += masses[i]
    for i in range(len(masses)):
        masses[i] *= 1 / total
    return total > 0


@serial
def _bessel(x: float) -> np.ndarray:
    """e^−x I_0(x), and 2 e^−x I_k(x) for all k that matter, by Miller's backward recurrence."""
    weights, ratio = np.empty(int(10 * math.sqrt(x)) + 30), 0.0
    for k in range(len(weights) - 1, 0, -1):
        weights[k] = ratio = x / (2 * k + x * ratio)
    weights[0], value, total = 1.0, 2.0, 1.0
    for k in range(1, len(weights)):
        weights[k] = value = value * weights[k]
        total += value
    for k in range(len(weights)):
        weights[k] /= total
    return weights


@reduction
def _term(
    start: int,
    stop: int,
    diagonals: np.ndarray,
    offsets: np.ndarray,
    scale: float,
    weights: tuple[float, float],
    now: np.ndarray,
    then: np.ndarray,
    total: np.ndarray,
) -> float:
    """Add `now` to the total, and make `then` the next term. Returns the size of `now`."""
    (weight, gain), n, size = weights, len(now), 0.0
    for first in range(start, stop, _TILE):
        last = min(first + _TILE, stop)
        for i in range(np.uint64(first), np.uint64(last)):
            total[i] += weight * now[i]
            size += abs(now[i])
            then[i] = gain * (2 + scale * diagonals[0, i]) * now[i] - then[i] + _FLOOR
        for row in range(1, len(offsets)):
            low, high = max(first, -offsets[row]), min(last, n - offsets[row])
            target, source = np.uint64(low), np.uint64(low + offsets[row])
            for i in range(np.uint64(max(high - low, 0))):
                then[target + i] += gain * scale * diagonals[row, source + i] * now[source + i]
    return size


@Loop
def _chebyshev(
    threads: int,
    diagonals: np.ndarray,
    offsets: np.ndarray,
    scale: float,
    masses: np.ndarray,
    weights: np.ndarray,
    total: np.ndarray,
) -> None:
    """exp(τ(P − I)) m = e^−τ Σ' 2 I_k(τ) T_k(P) m for P = I + A/rate, in about 8 √τ terms.

    Strong drift makes the terms grow and cancel. Then the answer is NaN, and a shorter time helps.
    """
    terms = np.empty((2, len(masses)))
    for i in range(len(masses)):
        terms[0, i], terms[1, i] = masses[i] + _FLOOR, 0.0
    for k in range(len(weights)):
        size, now, then = 0.0, terms[k % 2], terms[1 - k % 2]
        weight, gain = weights[k], 1.0 if k else 0.5
        for thread in numba.prange(threads):
            start, stop = share(len(masses), thread, threads)
            size += _term(start, stop, diagonals, offsets, scale, (weight, gain), now, then, total)
        if weight * size < 1e-15:
            return
        if not weight * size < 10:
            break
    total[0] = math.nan


@serial
def _recur(factors: np.ndarray, x: np.ndarray) -> None:
    """x_i += factors_i x_(i−1), two at a time, since each step waits for the one before."""
    last = x[0]
    for i in range(1, len(x) - 1, 2):
        a, b, p, q = factors[i], factors[i + 1], x[i], x[i + 1]
        x[i], last = p + a * last, (q + b * p) + (a * b) * last
        x[i + 1] = last
    if len(x) % 2 == 0:
        x[-1] += factors[-1] * last


@reduction
def _resolvent_series(
    diagonals: np.ndarray, shift: float, masses: np.ndarray, series: np.ndarray, total: np.ndarray
) -> None:
    """On a line, a Chebyshev series in the resolvent needs about 35 solves, however stiff A is.

    The pivots are sums of positive numbers, as in the method of Grassmann, Taksar and Heyman.
    Strong drift gives NaN, as in `_chebyshev`.
    """
    n, back, forth = len(masses), diagonals[1], diagonals[2]
    down, up, inverse = np.zeros(n), np.zeros(n), np.empty(n)
    now, then, solved, turned = masses + _FLOOR, np.zeros(n), np.empty(n), np.empty(n)
    excess = 1.0
    for i in range(n):
        inverse[i] = 1 / (excess + shift * forth[i])
        if i + 1 < n:
            down[i + 1] = shift * forth[i] * inverse[i]
            up[n - 1 - i] = shift * back[i + 1] * inverse[i]
            excess = 1 + excess * up[n - 1 - i]
    for k in range(len(series) - 2):
        size, weight, gain = 0.0, series[k], 2.0 if k else 1.0
        for i in range(n):
            total[i] += weight * now[i]
            size += abs(now[i])
            solved[i] = now[i]
        if not size < 1e3:
            break
        if size * (abs(weight) + abs(series[k + 1]) + abs(series[k + 2])) < 1e-12:
            return
        _recur(down, solved)
        for i in range(n):
            turned[np.uint64(n - 1 - i)] = solved[i] * inverse[i]
        _recur(up, turned)
        for i in range(n):
            then[i] = gain * (2 * turned[np.uint64(n - 1 - i)] - now[i]) - then[i] + _FLOOR
        now, then = then, now
    total[0] = math.nan


def rational(
    generator: Any, masses: np.ndarray, time: float, *, conserves: bool = True
) -> np.ndarray:
    """Shift-and-invert Arnoldi (van den Eshof and Hochbruck, 2006), or NaN if it stalls."""
    shift = time / 10
    system = (sparse.eye_array(len(masses)) - shift * generator.matrix()).tocsc()
    solve = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
    previous, tolerance = np.zeros_like(masses), 1e-11 + 1e-17 * time * generator.fastest
    for basis, matrix, rest in arnoldi(solve, masses, 1.0, _KRYLOV_STEPS):
        with np.errstate(all="ignore"):
            exponent = (np.eye(len(matrix)) - np.linalg.inv(matrix)) * (time / shift)
            later = np.linalg.norm(masses) * linalg.expm(exponent)[:, 0] @ basis
            settled = rest < 1e-13 or abs(later - previous).sum() < tolerance
        if settled and (abs(later.sum() - 1) < 100 * tolerance or not conserves):
            return later
        previous = later
    return masses * math.nan
