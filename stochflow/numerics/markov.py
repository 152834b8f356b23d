"""exp(tA) m for the generator A of a jump process between neighbouring cells."""

import math

import numpy as np
from scipy import linalg, sparse, special
from scipy.sparse.linalg import splu

from stochflow.numerics.compiled import reduction
from stochflow.numerics.krylov import arnoldi

_KRYLOV_STEPS, _TILE = 40, 1024


def propagate(generator: sparse.dia_array, masses: np.ndarray, time: float) -> np.ndarray:
    """The masses after `time`, with their sum and sign. The main diagonal of A comes first."""
    rate = -generator.data[0].min()
    jumps, flat = rate * time, np.count_nonzero(abs(generator.offsets) > 1) <= 2
    if not jumps > 0:
        return masses
    # Beyond this many jumps, a factorisation costs less than a polynomial.
    if jumps > (1e6 if flat else 3e6):
        later = _rational(generator, masses, time)
    else:
        weights = special.ive(np.arange(int(10 * math.sqrt(jumps)) + 30), jumps)
        later = _chebyshev(
            generator.data * (2 / rate), generator.offsets.astype(np.int64), masses, weights
        )
    if later is None:
        return propagate(generator, propagate(generator, masses, time / 2), time / 2)
    later = later.clip(0)
    return later / later.sum()


@reduction
def _chebyshev(
    diagonals: np.ndarray, offsets: np.ndarray, masses: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """exp(τ(P − I)) m = e^−τ Σ' 2 I_k(τ) T_k(P) m for P = I + A/rate, in about 8 √τ terms.

    Strong drift makes the terms grow and cancel. Then the answer is `None`, and a shorter time
    helps.
    """
    n = len(masses)
    now, then, total = masses + 1e-200, np.zeros(n), np.zeros(n)  # the floor avoids subnormals
    for k, weight in enumerate(weights):
        factor, size = 2 * weight if k else weight, 0.0
        for first in range(0, n, _TILE):
            last = min(first + _TILE, n)
            for i in range(np.uint64(first), np.uint64(last)):
                total[i] += factor * now[i]
                size += abs(now[i])
                then[i] = (2 + diagonals[0, i]) * now[i] - then[i] + 1e-200
            for row in range(1, len(offsets)):
                low, high = max(first, -offsets[row]), min(last, n - offsets[row])
                target, source = np.uint64(low), np.uint64(low + offsets[row])
                for i in range(np.uint64(max(high - low, 0))):
                    then[target + i] += diagonals[row, source + i] * now[source + i]
        if not factor * size < 10:
            return None
        if factor * size < 1e-15:
            return total
        if k == 0:
            then *= 0.5
        now, then = then, now
    return None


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
            return later
        previous = later
    return None
