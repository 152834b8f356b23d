"""Sorts real numbers in linear time, by the digits of their place between the least and the most.

Two passes of a radix sort leave few neighbours out of order, and insertion mends those. A crowd
that shares all its digits, as beside an outlier, is sorted again on its own range.
"""

import math

import numba
import numpy as np

from stochflow.jit import inline, serial
from stochflow.numerics.compiled import Loop, share

_SPARE_BITS = 8  # of a place, beyond those that it takes to count the numbers
_MOST_BITS = 12  # of a digit, whose counters then stay in the first cache
_CROWD = 16
_SHORTEST = 200  # NumPy sorts a shorter row as fast
_NANOSECONDS = 5


def sort_rows(rows: np.ndarray) -> np.ndarray:
    """Sort each row of a matrix in place, and return it."""
    if not _by_digits(rows, np.empty((len(rows), 0), np.int32)):
        rows.sort()
    return rows


def sorted_with_order(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row of a matrix sorted, and where in the row those numbers came from."""
    ascending, order = rows.copy(), np.empty(rows.shape, np.int32)
    if _by_digits(ascending, order):
        return ascending, order
    return np.sort(rows), rows.argsort().astype(np.int32)


def _by_digits(rows: np.ndarray, orders: np.ndarray) -> bool:
    if not _SHORTEST <= rows.shape[1] < 2**31:
        return False
    done = np.empty(len(rows), bool)
    _sort_each(_NANOSECONDS * (rows.size - rows.shape[1]), rows, orders, done)
    return np.count_nonzero(done) == len(done)


@Loop
def _sort_each(threads: int, rows: np.ndarray, orders: np.ndarray, done: np.ndarray) -> None:
    for thread in numba.prange(threads):
        begin, end = share(len(rows), thread, threads)
        for r in range(begin, end):
            done[r] = _sort(rows[r], orders[r])


@serial
def _sort(row: np.ndarray, orders: np.ndarray) -> bool:
    """It gives up on a range that is not finite. `orders` may be empty."""
    for i in range(len(orders)):
        orders[i] = i
    spare, spare_order, pending = np.empty_like(row), np.empty_like(orders), [(0, len(row))]
    while pending:
        start, stop = pending.pop()
        x, order = row[start:stop], orders[start:stop]
        low, high = _extremes(x)
        if low == high:
            continue
        bits = min((int(math.log2(len(x))) + _SPARE_BITS) // 2, _MOST_BITS)
        scale = (4.0**bits - 1) / (high - low)
        if scale == 0 or not math.isfinite(scale):
            return False
        ruler, starts = (low, scale), np.zeros((2, 1 << bits), np.uint32)
        for value in x:
            starts[0, _digit(value, ruler, 0, bits)] += 1
            starts[1, _digit(value, ruler, bits, bits)] += 1
        _deal(x, order, spare, spare_order, starts[0], ruler, 0, bits)
        _deal(spare[: len(x)], spare_order[: len(order)], x, order, starts[1], ruler, bits, bits)
        _mend(x, order, ruler, start, pending)
    return True


@inline
def _extremes(x: np.ndarray) -> tuple[float, float]:
    low, high, has_nan = math.inf, -math.inf, False
    for value in x:
        low, high = value if value < low else low, value if value > high else high
        has_nan |= value != value
    return math.nan if has_nan else low, high


@inline
def _place(value: float, ruler: tuple[float, float]) -> int:
    return int((value - ruler[0]) * ruler[1])


@inline
def _digit(value: float, ruler: tuple[float, float], shift: int, bits: int) -> np.uint64:
    return np.uint64(_place(value, ruler) >> shift & (1 << bits) - 1)


@inline
def _deal(
    x: np.ndarray,
    order: np.ndarray,
    new_x: np.ndarray,
    new_order: np.ndarray,
    counts: np.ndarray,
    ruler: tuple[float, float],
    shift: int,
    bits: int,
) -> None:
    """A stable sort by one digit, whose `counts` it uses up."""
    total = 0
    for k in range(len(counts)):
        counts[k], total = total, total + counts[k]
    for i in range(len(x)):
        digit = _digit(x[i], ruler, shift, bits)
        slot = counts[digit]
        new_x[slot], counts[digit] = x[i], slot + 1
        if len(order):
            new_order[slot] = order[i]


@inline
def _mend(
    x: np.ndarray, order: np.ndarray, ruler: tuple[float, float], start: int, crowds: list
) -> None:
    """Sort the numbers that share a place, or add their range to the `crowds`."""
    i = 1
    while i < len(x):
        j, value = i, x[i]
        may_crowd = value < x[i - 1] and i >= _CROWD
        if may_crowd and _place(x[i - _CROWD], ruler) == _place(value, ruler):
            while j and _place(x[j - 1], ruler) == _place(value, ruler):
                j -= 1
            while i + 1 < len(x) and _place(x[i + 1], ruler) == _place(value, ruler):
                i += 1
            crowds.append((start + j, start + i + 1))
        else:
            while j and x[j - 1] > value:
                x[j], x[j - 1] = x[j - 1], value
                if len(order):
                    order[j], order[j - 1] = order[j - 1], order[j]
                j -= 1
        i += 1
