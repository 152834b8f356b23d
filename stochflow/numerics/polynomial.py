"""Σ_j w_j (offset + x · y_j)^degree, through the moments of the y or over all pairs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

from stochflow.numerics.compiled import Loop, serial, share
from stochflow.numerics.multiply import add_dots, dots
from stochflow.numerics.pairwise import DOTS, TOTAL, Plan, Term, transform

_TILE, _MAX_MOMENTS = 64, 2**22


def polynomial_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, offset: float, degree: int, gradient: bool
) -> np.ndarray:
    """The sum or its gradient, with the shapes of `radial_sum`."""
    (replicas, n, d), m = y.shape, x.shape[1]
    rows = (d + 1) ** (degree - 1)
    if rows * (d + 1) > _MAX_MOMENTS or rows * (d + 8) * (n + m) > n * m * (d + 16):
        return _plan(x.dtype.type, d, degree, gradient)(y, w, x, np.array([offset]))
    cost = replicas * (n + m) * (2 + 0.02 * rows * (d + 8))
    parts = min(-(-torch.get_num_threads() // replicas), 1 + n // 4096)
    moments = np.zeros((replicas, parts, rows, d + 1))
    out = np.empty((replicas, m, d if gradient else 1), x.dtype)
    _by_moments(cost, y, w, x, math.sqrt(offset), degree, gradient, moments, out)
    return out


@functools.cache
def _plan(real: type, d: int, degree: int, gradient: bool) -> Plan:
    products = Term(0, DOTS, 0, d)
    step = _power(real, degree - gradient, degree if gradient else 1)
    return Plan([products], [step], [products if gradient else Term(0, TOTAL)], symmetric=True)


@transform
def _power(real: Any, degree: int, factor: int) -> Callable:
    def apply(m: Any, entries: int, numbers: Any) -> None:
        offset = real(numbers[0])
        for i in range(entries):
            base, power = offset + m[i], real(factor)
            for _ in range(degree):
                power *= base
            m[i] = power

    return apply


@serial
def _monomials(x: np.ndarray, root: float, degree: int, table: np.ndarray) -> None:
    """All products of `degree` − 1 entries of (x, root), with a column of `table` for each x."""
    n, d = x.shape
    if degree == 1:
        table[0] = 1
        return
    for i in range(n):
        for k in range(d):
            table[k, i] = x[i, k]
        table[d, i] = root
    # The last rows keep the factors, while the products grow in place from the top down.
    known, factors = d + 1, len(table) - d - 1
    for k in range(d + 1 if degree > 2 else 0):
        for i in range(n):
            table[factors + k, i] = table[k, i]
    for _ in range(degree - 2):
        for k in range(d, -1, -1):
            for row in range(known):
                for i in range(n):
                    table[k * known + row, i] = table[row, i] * table[factors + k, i]
        known *= d + 1


@serial
def _analyse(y: np.ndarray, w: np.ndarray, root: float, degree: int, moments: np.ndarray) -> None:
    rows, d = len(moments), y.shape[1]
    table = np.empty((rows + d + 1, _TILE), y.dtype)
    loads = np.empty((_TILE, d + 1), y.dtype)
    for start in range(0, len(y), _TILE):
        n = min(_TILE, len(y) - start)
        _monomials(y[start : start + n], root, degree, table)
        for i in range(n):
            weight = w[start + i]
            for k in range(d):
                loads[i, k] = weight * y[start + i, k]
            loads[i, d] = weight * root
        add_dots((table[:rows, :n], loads[:n], moments))


@serial
def _evaluate(
    x: np.ndarray, root: float, degree: int, gradient: bool, parts: np.ndarray, out: np.ndarray
) -> None:
    (_, rows, width), d = parts.shape, x.shape[1]
    table, sums = np.empty((rows + width, _TILE), x.dtype), np.empty((_TILE, width), x.dtype)
    moments = np.zeros((rows, width), x.dtype)
    for part in range(len(parts)):
        for row in range(rows):
            for k in range(width):
                moments[row, k] += parts[part, row, k] * (degree if gradient else 1)
    for start in range(0, len(x), _TILE):
        n = min(_TILE, len(x) - start)
        _monomials(x[start : start + n], root, degree, table)
        dots((table[:rows, :n].T, moments, out[start : start + n] if gradient else sums[:n]))
        for i in range(0 if gradient else n):
            total = root * sums[i, d]
            for k in range(d):
                total += x[start + i, k] * sums[i, k]
            out[start + i, 0] = total


@Loop
def _by_moments(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    root: float,
    degree: int,
    gradient: bool,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    replicas, parts = moments.shape[:2]
    for task in numba.prange(replicas * parts):
        r, part = divmod(np.int64(task), parts)
        a, b = share(y.shape[1], part, parts)
        _analyse(y[r, a:b], w[r, a:b], root, degree, moments[r, part])
    for task in numba.prange(replicas * parts):
        r, part = divmod(np.int64(task), parts)
        a, b = share(x.shape[1], part, parts)
        _evaluate(x[r, a:b], root, degree, gradient, moments[r], out[r, a:b])
