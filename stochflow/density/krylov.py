"""Arnoldi's process in a weighted inner product."""

from collections.abc import Callable, Iterator

import numpy as np


def arnoldi(
    apply: Callable[[np.ndarray], np.ndarray],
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
