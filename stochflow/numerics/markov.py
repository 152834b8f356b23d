"""exp(tA) m for the generator A of a jump process between neighbouring cells."""

import math

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from stochflow.numerics.compiled import serial
from stochflow.numerics.krylov import arnoldi

_KRYLOV_STEPS = 40


def propagate(generator: sparse.dia_array, masses: np.ndarray, time: float) -> np.ndarray:
    """The masses after `time`. They keep their sum and their sign. The main diagonal comes first."""
    rate = -generator.data[0].min()
    jumps = rate * time
    flat = np.count_nonzero(abs(generator.offsets) > 1) <= 2
    # Beyond this many jumps, a factorisation costs less than following them all.
    if jumps > (1500 + 3e6 / len(masses) if flat else 6000):
        later = _rational(generator, masses, time)
        if later is None:
            return propagate(generator, propagate(generator, masses, time / 2), time / 2)
    elif jumps > 0:
        later = _uniformise(
            generator.data / rate, generator.offsets.astype(np.int64), masses, jumps
        )
    else:
        later = masses
    return later / later.sum()


@serial
def _uniformise(
    diagonals: np.ndarray, offsets: np.ndarray, masses: np.ndarray, jumps: float
) -> np.ndarray:
    """Σ_k Poisson(k) (I + A/rate)^k m: every term is non-negative (Jensen, 1953)."""
    n, spread = len(masses), 7.5 * math.sqrt(jumps) + 12
    now, then, total = (
        masses + 1e-200,
        np.empty(n),
        np.zeros(n),
    )  # the floor keeps clear of subnormals
    stay = np.maximum(1 + diagonals[0], 0.0)
    for k in range(int(jumps + spread)):
        if k > jumps - spread:
            chance = math.exp(k * math.log(jumps) - jumps - math.lgamma(k + 1))
            for i in range(n):
                total[i] += chance * now[i]
        for i in range(n):
            then[i] = stay[i] * now[i] + 1e-200
        for row in range(1, len(offsets), 2):
            shift = offsets[row]
            up, down = diagonals[row, shift:], diagonals[row + 1, : n - shift]
            upper, lower = now[shift:], now[: n - shift]
            into_lower, into_upper = then[: n - shift], then[shift:]
            for i in range(n - shift):
                into_lower[i] += up[i] * upper[i]
            for i in range(n - shift):
                into_upper[i] += down[i] * lower[i]
        now, then = then, now
    return total


def _rational(generator: sparse.dia_array, masses: np.ndarray, time: float) -> np.ndarray | None:
    """Shift-and-invert Arnoldi (van den Eshof and Hochbruck, 2006), or `None` if it stalls."""
    shift = time / 10
    system = (sparse.eye_array(len(masses)) - shift * generator).tocsc()
    solve = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
    previous, tolerance = np.zeros_like(masses), 1e-11 + 1e-17 * time * -generator.data[0].min()
    for basis, matrix, rest in arnoldi(solve, masses, 1.0, _KRYLOV_STEPS):
        with np.errstate(all="ignore"):
            exponent = (np.eye(len(matrix)) - np.linalg.inv(matrix)) * (time / shift)
            later = np.linalg.norm(masses) * linalg.expm(exponent)[:, 0] @ basis
            settled = rest < 1e-13 or abs(later - previous).sum() < tolerance
        if settled and abs(later.sum() - 1) < 100 * tolerance:
            return later.clip(0)
        previous = later
    return None
