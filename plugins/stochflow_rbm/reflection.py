"""The push that brings a point back to the orthant: a linear complementarity problem.

Given q, find y ≥ 0 with w = q + R y ≥ 0 and y·w = 0. A solution exists for every q exactly when
the process does. `pushes` is Rᵀ, so that the push of a face is a contiguous row.
"""

import numpy as np

from stochflow.jit import cached

compiled = cached(fastmath={"contract", "reassoc"}, error_model="numpy", nogil=True)


@compiled
def push(q: np.ndarray, pushes: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    """Fill w and y.

    Few faces are active as a rule, and Gauss–Seidel sweeps then settle at once. Where they do not,
    Lemke's method takes over.
    """
    d = len(w)
    for k in range(d):
        w[k], y[k] = q[k], 0.0
    for _ in range(40):
        settled = True
        for k in range(d):
            if w[k] < 0 or y[k] > 0:
                change = max(-w[k] / pushes[k, k], -y[k])
                y[k] += change
                if change != 0:
                    for j in range(d):
                        w[j] += change * pushes[k, j]
                settled &= abs(change) <= 1e-9 * y[k] < 1e200
        if settled:
            return
    _lemke(q, pushes, y)
    for j in range(d):
        w[j] = q[j]
        for k in range(d):
            w[j] += y[k] * pushes[k, j]


@compiled
def _lemke(q: np.ndarray, pushes: np.ndarray, y: np.ndarray) -> None:
    """Complementary pivoting on w − R y − c z = q, which ends for a completely-S R (Eaves 1971)."""
    d = len(q)
    table, basis = np.zeros((d, 2 * d + 2)), np.arange(d)  # columns: w, y, z, right-hand side
    row, entering = 0, 2 * d
    for j in range(d):
        # Rows in units of their own face's push. An irregular c breaks ties.
        table[j, j], table[j, 2 * d] = 1.0, -1 - np.sin(j + 1.0) / 3
        table[j, -1], y[j] = q[j] / pushes[j, j], 0.0
        for k in range(d):
            table[j, d + k] = -pushes[k, j] / pushes[j, j]
        if table[j, -1] / table[j, 2 * d] > table[row, -1] / table[row, 2 * d]:
            row = j
    for _ in range(1000 * d):
        pivot = table[row, entering]
        for k in range(2 * d + 2):
            table[row, k] /= pivot
        for j in range(d):
            factor = table[j, entering] * (j != row)
            for k in range(2 * d + 2):
                table[j, k] -= factor * table[row, k]
        leaving, basis[row] = basis[row], entering
        if leaving == 2 * d:
            break
        entering, least = (leaving + d) % (2 * d), np.inf
        for j in range(d):
            if table[j, entering] > 0 and table[j, -1] / table[j, entering] < least:
                row, least = j, table[j, -1] / table[j, entering]
    for j in range(d):
        if d <= basis[j] < 2 * d:
            y[basis[j] - d] = max(table[j, -1], 0.0)


@compiled
def push_all(q: np.ndarray, pushes: np.ndarray) -> np.ndarray:
    """y for each row of q, `[n, d]`."""
    w, y = np.empty(len(pushes)), np.empty_like(q)
    for i in range(len(q)):
        push(q[i], pushes, w, y[i])
    return y
