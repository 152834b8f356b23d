"""The Fokker–Planck operator, linearised about a stationary law, and its slowest eigenvalues."""

import functools
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from stochflow.density.krylov import deviation, shifted_solve
from stochflow.density.scheme import Scheme
from stochflow.errors import InputError

NUDGE = 1e-5
"""The relative change of the masses, in a difference that stands for a derivative."""

_MAX_VECTORS, _MAX_NUMBERS = 900, 2**28  # in a Krylov basis
_CONVERGED = 1e-6


class Linearisation:
    """L = A + feedback, where A has the rates at the law and the feedback is their change with it.

    It acts on relative changes v of the masses, with the inner product Σ weights · u · v. The
    eigenvalues near the imaginary axis are the largest of its resolvent (rate − L)⁻¹.
    """

    def __init__(self, scheme: Scheme, masses: np.ndarray) -> None:
        self.scheme, self.masses, self.weights = scheme, masses, np.maximum(masses, 1e-14)
        generator = scheme.rates(0.0, masses).generator.matrix()
        x = scheme.grid.points.numpy()
        x = x - masses @ x
        if scheme.periodic:
            turns = 2 * np.pi * x / np.diff(scheme.grid.bounds)[:, 0]
            x = np.c_[np.sin(turns), 1 - np.cos(turns)]
        self.rate = 2 * max(np.sqrt(masses @ (generator.T @ c) ** 2 / (masses @ c**2)) for c in x.T)
        self._system = (self.rate * sparse.eye_array(len(masses)) - generator).tocsc()
        self.has_feedback = bool(self._feedback(scheme.generic()).any())

    @functools.cached_property
    def _factors(self) -> Any:
        return splu(self._system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)

    def _feedback(self, v: np.ndarray) -> np.ndarray:
        masses, size = self.masses, deviation(v, self.masses) or 1.0
        moved = (masses * np.exp((sign * NUDGE / size * v).clip(-1, 1)) for sign in (1, -1))
        up, down = (self.scheme.rates(0.0, m / m.sum()).generator.matrix() @ masses for m in moved)
        return (up - down) * size / (2 * NUDGE) / self.weights

    def _frozen(self, v: np.ndarray) -> np.ndarray:
        return self._factors.solve(self.weights * v) / self.weights

    def resolvent(self, v: np.ndarray) -> np.ndarray:
        """(rate − L)⁻¹ v."""
        if not self.has_feedback:
            return self._frozen(v)
        return shifted_solve(
            lambda u: self._frozen(self._feedback(u)), 1.0, self._frozen(v), self.weights, 1e-7
        )

    def leading(self, count: int, multiplicity: int) -> np.ndarray:
        """The `count` eigenvalues with the largest real parts, among changes that keep the mass.

        Arnoldi's process runs on so many vectors at once, since one finds each eigenvalue only
        once. It goes on until a half as long again changes nothing: an eigenvalue that oscillates
        fast may decay slowly, and yet be found late.
        """
        n, root = len(self.masses), np.sqrt(self.weights)
        most = min(_MAX_VECTORS, _MAX_NUMBERS // n, n - 1)
        basis, matrix = (
            np.empty((most + multiplicity + 1, n)),
            np.zeros((most + multiplicity + 1, most)),
        )
        basis[0], size = root / np.linalg.norm(root), 1  # the others are orthogonal to it: no mass
        rng, found = np.random.default_rng(0), None
        checkpoint = 2 * count + 8 * multiplicity

        def extend(vector: np.ndarray) -> np.ndarray:
            overlaps = np.zeros(size + 1)
            for _ in range(2):  # one pass loses orthogonality as the vector shrinks
                overlaps[:size] += (part := basis[:size] @ vector)
                vector = vector - part @ basis[:size]
            overlaps[size] = np.linalg.norm(vector)
            basis[size] = vector / (overlaps[size] or 1.0)
            return overlaps

        for size in range(1, multiplicity + 1):  # noqa: B007
            extend(root * self._frozen(rng.standard_normal(n)))
        for k in range(1, most + 1):
            size = k + multiplicity
            matrix[: size + 1, k - 1] = extend(root * self.resolvent(basis[k] / root))
            if k in (checkpoint, most):
                before, found = found, self._converged(matrix[1 : size + 1, :k])[:count]
                if len(found) == count and (k == n - 1 or _same(before, found, self.rate)):
                    return found
                checkpoint += checkpoint // 2
        raise InputError(
            f"the {count + 1} leading eigenvalues did not settle within {most} vectors; ask for "
            "fewer, or use fewer cells"
        )

    def _converged(self, matrix: np.ndarray) -> np.ndarray:
        """The eigenvalues of L that the basis has found, from the right, and upper ones first."""
        k = matrix.shape[1]
        values, vectors = linalg.eig(matrix[:k])
        good = np.linalg.norm(matrix[k:] @ vectors, axis=0) < _CONVERGED * abs(values)
        found = self.rate - 1 / values[good]
        return found[np.lexsort((-found.imag, -found.real))]


def _same(before: np.ndarray | None, after: np.ndarray, rate: float) -> bool:
    if before is None or len(before) != len(after):
        return False
    return bool((abs(before.real - after.real) < 1e-4 * (abs(after) + rate)).all())
