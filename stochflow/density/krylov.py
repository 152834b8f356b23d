"""Arnoldi's process in a weighted inner product."""

from collections.abc import Callable, Iterator

import numpy as np

Map = Callable[[np.ndarray], np.ndarray]


def arnoldi(
    apply: Map,
    start: np.ndarray,
    weights: np.ndarray | float,
    steps: int,
    noise: float = 0.0,
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """After each step: the orthonormal rows, the operator in that basis, and the remainder.

    It ends early once the remainder is down to rounding, or to the `noise` in the operator.
    """

    def norm(v: np.ndarray) -> float:
        return float(np.sqrt(v @ (weights * v)))

    basis, matrix = np.empty((steps + 1, len(start))), np.zeros((steps + 1, steps))
    basis[0] = start / norm(start)
    for k in range(1, steps + 1):
        image = apply(basis[k - 1])
        for _ in range(2):  # one pass loses orthogonality as the image shrinks
            overlaps = basis[:k] @ (weights * image)
            image = image - overlaps @ basis[:k]
            matrix[:k, k - 1] += overlaps
        matrix[k, k - 1] = rest = norm(image)
        yield basis[:k], matrix[:k, :k], rest
        if not rest > max(1e-13 * abs(matrix).max(), noise):
            return
        basis[k] = image / rest


def shifted_solve(
    apply: Map, shift: float, right: np.ndarray, weights: np.ndarray, rtol: float
) -> np.ndarray:
    """x with shift · x − apply(x) = right."""
    size = np.sqrt(weights @ right**2)
    for basis, matrix, rest in arnoldi(apply, right, weights, 60):
        y = np.linalg.lstsq(
            shift * np.eye(len(matrix)) - matrix, np.eye(len(matrix))[0], rcond=1e-8
        )[0]
        x = size * y @ basis
        if rest * abs(y[-1]) < rtol:
            break
    return x


def deviation(v: np.ndarray, weights: np.ndarray) -> float:
    """The standard deviation of v, for weights that sum to one."""
    return float(np.sqrt(weights @ (v - weights @ v) ** 2))
