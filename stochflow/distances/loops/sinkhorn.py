"""One round of Sinkhorn's iteration: build the plan of two potentials, then balance it."""

import math

import numba
import numpy as np

from stochflow.distances.loops.multiply import squares
from stochflow.jit import inline, reduction, serial
from stochflow.numerics.compiled import Loop
from stochflow.numerics.elementary import any_log, exp

RANGE, SINGLE_RANGE = 300.0, 80.0
"""Entries of a plan are kept within exp(±RANGE), so that their products stay normal numbers."""

_ROWS, _COLUMNS = 64, 256


class Plan:
    """exp((f_i + g_j − ‖x_i − y_j‖^p) / ε), a density against the weights a ⊗ b.

    If `x is y`, then f is g, and only the upper triangle is stored. A `single` plan is stored in
    float32, within exp(±SINGLE_RANGE). Its sums are in float64 all the same.
    """

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        p: float,
        period: float,
        single: bool,
    ) -> None:
        n, m, self._own = len(x), len(y), x is y
        self.f = np.zeros(n)
        self.g = self.f if self._own else np.zeros(m)
        self._geometry, self._weights = (x, np.ascontiguousarray(y.T), p, period), (a, b)
        size = n * (n + 1) // 2 if self._own else n * m
        self._entries, self._excess = np.empty(size, np.float32 if single else float), 0.0

    def relax(self, epsilon: float, sweeps: int, tolerance: float) -> tuple[float, float]:
        """Improve f and g. Returns the dual objective, and the mass that was last misplaced."""
        plan = self._entries, self._own, self.f, self.g, epsilon
        _fill(self._entries.size * (1 + 0.05 * len(self._geometry[1])), *plan, *self._geometry)
        value, misplaced, self._excess = _balance(
            *plan, *self._weights, self._excess, sweeps, tolerance
        )
        return value, misplaced


@inline
def _range(entries: np.ndarray) -> float:
    return RANGE if entries.itemsize == 8 else SINGLE_RANGE


@inline
def _row(entries: np.ndarray, own: bool, i: int, width: int, start: int) -> np.ndarray:
    """Row i of the plan from column `start` on."""
    origin = i * width - own * (i * (i + 1) // 2)
    return entries[origin + start : origin + width]


@serial
def _costs(x: np.ndarray, columns: np.ndarray, p: float, period: float, out: np.ndarray) -> None:
    """Differences come before squares, so nothing cancels far from the origin."""
    flat = out.reshape(-1)
    if period:
        for i in range(len(x)):
            for k in range(len(columns)):
                at = x[i, k]
                for j in range(out.shape[1]):
                    gap = min(abs(at - columns[k, j]), period - abs(at - columns[k, j]))
                    out[i, j] = gap * gap + (out[i, j] if k else 0.0)
    else:
        squares((x, columns, out))
    if p == 1:
        for j in range(len(flat)):
            flat[j] = math.sqrt(flat[j])
    elif p != 2:
        for j in range(len(flat)):
            flat[j] = exp(0.5 * p * any_log(flat[j]))


@serial
def _fill_rows(
    top: int,
    entries: np.ndarray,
    own: bool,
    f: np.ndarray,
    g: np.ndarray,
    epsilon: float,
    x: np.ndarray,
    columns: np.ndarray,
    p: float,
    period: float,
) -> None:
    points, room, rate = x[top : top + _ROWS], np.empty(_ROWS * _COLUMNS), 1 / epsilon
    limit = _range(entries)
    for left in range(top if own else 0, len(g), _COLUMNS):
        width = min(_COLUMNS, len(g) - left)
        tile = room[: len(points) * width].reshape(len(points), width)
        _costs(points, columns[:, left : left + width], p, period, tile)
        for i in range(top, top + len(points)):
            start = max(left, i) if own else left
            costs, theirs, mine = tile[i - top, start - left :], g[start:], f[i]
            row = _row(entries, own, i, len(g), start)
            for j in range(len(costs)):
                power = min(max((mine + theirs[j] - costs[j]) * rate, -limit), limit)
                row[j] = exp(power)


@Loop
def _fill(
    threads: int,
    entries: np.ndarray,
    own: bool,
    f: np.ndarray,
    g: np.ndarray,
    epsilon: float,
    x: np.ndarray,
    columns: np.ndarray,
    p: float,
    period: float,
) -> None:
    for thread in numba.prange(threads):
        for top in range(np.int64(thread) * _ROWS, len(x), threads * _ROWS):
            _fill_rows(top, entries, own, f, g, epsilon, x, columns, p, period)


@inline
def _overshoot(marginal: float, excess: float) -> float:
    """The factor 1 / marginal, taken further. For an excess below 1, the dual still rises."""
    return (1 + excess * (1 - marginal) / max(marginal, 1.0)) / marginal


@reduction
def _balance(
    entries: np.ndarray,
    own: bool,
    f: np.ndarray,
    g: np.ndarray,
    epsilon: float,
    a: np.ndarray,
    b: np.ndarray,
    excess: float,
    sweeps: int,
    tolerance: float,
) -> tuple[float, float, float]:
    """Scale the rows by u and the columns by v. A row is read from memory once in a sweep.

    A symmetric plan has one scaling, of which each entry in turn gets its best value. Others are
    over-relaxed, by the excess that Young's theory gives for the rate of convergence so far.
    """
    n, m = len(a), len(b)
    u, v, loads, sums = np.ones(n), np.ones(m), b.copy(), np.empty(m)
    misplaced = before = mass = math.inf
    for sweep in range(sweeps):
        misplaced = mass = 0.0
        for j in range(m):
            sums[j] = 0.0
        for i in range(n):
            start, total = i + 1 if own else 0, 0.0
            row, theirs, below = _row(entries, own, i, m, start), loads[start:], sums[start:]
            for j in range(len(row)):
                total += row[j] * theirs[j]
            if own:
                total, diagonal = total + sums[i], a[i] * _row(entries, own, i, m, i)[0]
                misplaced += a[i] * abs(u[i] * (total + diagonal * u[i]) - 1)
                u[i] = v[i] = 2 / (total + math.hypot(total, 2 * math.sqrt(diagonal)))
                loads[i] = a[i] * u[i]
                mass += loads[i] * (2 * sums[i] + diagonal * u[i])
            else:
                misplaced += a[i] * abs(u[i] * total - 1)
                u[i] *= _overshoot(u[i] * total, excess)
            load = a[i] * u[i]
            for j in range(len(row)):
                below[j] += row[j] * load
        for j in range(0 if own else m):
            misplaced += b[j] * abs(v[j] * sums[j] - 1)
            v[j] *= _overshoot(v[j] * sums[j], excess)
            loads[j] = b[j] * v[j]
            mass += loads[j] * sums[j]
        if misplaced < tolerance:
            break
        if sweep % 4 == 3:
            rate, before = (misplaced / before) ** 0.25, misplaced
            if excess**0.75 < rate < 1:
                plain = (rate + excess) ** 2 / (rate * (1 + excess) ** 2)
                excess = min(2 / (1 + math.sqrt(max(1 - plain, 0.0))) - 1, 0.4 + 0.59 * excess)
    value, high = epsilon * (1 - mass), 1.0
    for potential, scaling in ((f, u), (g, v)):
        largest = 0.0
        for i in range(len(scaling)):
            potential[i] += (0.5 if own else 1.0) * epsilon * any_log(scaling[i])
            largest = max(largest, scaling[i])
        high *= largest
    for potential, weights in ((f, a), (g, b)):
        for i in range(len(weights)):
            value += weights[i] * potential[i]
    # Scalings this large can give weight to the entries that were held within the range.
    return value, misplaced if high < math.exp(_range(entries) - 25) else math.inf, excess
