"""Σ_j w_j (offset + x · y_j)^degree, through the moments of the y or over all pairs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

from stochflow.jit import inline, reduction, serial
from stochflow.numerics.compiled import Loop, share
from stochflow.numerics.multiply import add_dots, dots
from stochflow.numerics.pairwise import DOTS, TOTAL, Plan, Term, transform

_MAX_MOMENTS = 2**22


def polynomial_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, offset: float, degree: int, gradient: bool
) -> np.ndarray:
    """The sum or its gradient, with the shapes of `radial_sum`."""
    (replicas, n, d), m = y.shape, x.shape[1]
    rows = (d + 1) ** (degree - 1)
    if rows * (d + 1) > _MAX_MOMENTS or rows * (d + 8) * (n + m) > n * m * (d + 16):
        return _plan(x.dtype, d, degree, gradient)(y, w, x, np.array([offset]))
    cost = replicas * (n + m) * (2 + 0.02 * rows * (d + 8))
    parts = 1 if n + m < 4096 else -(-torch.get_num_threads() // replicas)
    moments = np.zeros((replicas, parts, rows, d + 1))
    out = np.empty((replicas, m, d if gradient else 1), x.dtype)
    _by_moments(cost, y, w, x, math.sqrt(offset), degree, gradient, moments, out)
    return out


@functools.cache
def _plan(dtype: np.dtype, d: int, degree: int, gradient: bool) -> Plan:
    products = Term(0, DOTS, 0, d)
    step = _power(dtype.type, degree - gradient, degree if gradient else 1)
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
def _monomials(
    x: np.ndarray, root: float, degree: int, first: np.ndarray, table: np.ndarray
) -> None:
    """A column for each x: (x, root) in `first`, and its products of `degree` − 1 in `table`."""
    (n, d), known = x.shape, 1
    for k in range(d):
        for i in range(n):
            first[k, i] = x[i, k]
    for i in range(n):
        first[d, i], table[0, i] = root, 1
    for _ in range(degree - 1):
        for k in range(d, 0, -1):
            for row in range(known):
                for i in range(n):
                    table[k * known + row, i] = table[row, i] * first[k, i]
        for row in range(known):
            for i in range(n):
                table[row, i] *= first[0, i]
        known *= d + 1


@inline
def _tables(x: np.ndarray, rows: int) -> tuple[int, np.ndarray, np.ndarray]:
    tile = min(len(x), 512 if rows < 16 else 64)
    return (
        tile,
        np.empty((x.shape[1] + 1, tile + 16), x.dtype),
        np.empty((rows, tile + 16), x.dtype),
    )


@reduction
def _analyse(y: np.ndarray, w: np.ndarray, root: float, degree: int, moments: np.ndarray) -> None:
    rows, d = len(moments), y.shape[1]
    tile, first, table = _tables(y, rows)
    loads = np.empty((tile, d + 1), y.dtype)
    for start in range(0, len(y), max(tile, 1)):
        points, weights = y[start : start + tile], w[start : start + tile]
        _monomials(points, root, degree, first, table)
        if d < 8:  # too few columns to fill a vector
            for row in range(rows):
                for k in range(d + 1):
                    total = y.dtype.type(0)
                    for i in range(len(points)):
                        total += weights[i] * table[row, i] * first[k, i]
                    moments[row, k] += total
            continue
        for i in range(len(points)):
            weight = weights[i]
            for k in range(d):
                loads[i, k] = weight * points[i, k]
            loads[i, d] = weight * root
        add_dots((table, loads[: len(points)], moments))


@serial
def _evaluate(
    x: np.ndarray, root: float, degree: int, gradient: bool, parts: np.ndarray, out: np.ndarray
) -> None:
    _, rows, width = parts.shape
    tile, first, table = _tables(x, rows)
    sums, moments = np.empty_like(first), np.zeros((width, rows), x.dtype)
    for part in range(len(parts)):
        for row in range(rows):
            for k in range(width):
                moments[k, row] += parts[part, row, k] * (degree if gradient else 1)
    for start in range(0, len(x), max(tile, 1)):
        points, results = x[start : start + tile], out[start : start + tile]
        _monomials(points, root, degree, first, table)
        dots((moments, table, sums[:, : len(points)]))
        for k in range(0 if gradient else width):
            for i in range(len(points)):
                sums[0, i] = sums[k, i] * first[k, i] + (sums[0, i] if k else 0)
        for k in range(out.shape[1]):
            for i in range(len(points)):
                results[i, k] = sums[k, i]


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
