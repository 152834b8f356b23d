"""Moves expansions from one centre to another.

Each is turned so that the move lies along an axis, moved there by a fixed sparse matrix, and turned
back. In space that takes O(degree³) operations, where a move in any direction takes O(degree⁴).
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse, special

from stochflow.jit import serial
from stochflow.numerics.compiled import Loop, share
from stochflow.sums.multipole.harmonics import Basis, Cells, basis, derivative, exchange
from stochflow.sums.multipole.images import Images
from stochflow.sums.multipole.interactions import Links, next_target
from stochflow.sums.multipole.lanes import LANES, every, load, store

UP, ACROSS, DOWN = range(3)
"""Moments to the parent's moments; moments to a distant cell's field; a field to the child's."""

# The rows of the table that describes the moves in the lanes.
_COS_AZIMUTH, _SIN_AZIMUTH, _COS_POLAR, _SIN_POLAR, _RATIO_IN, _RATIO_OUT, _FACTOR, _ONE = range(8)
_BLOCK = 16


class Matrix(NamedTuple):
    """A matrix in compressed rows."""

    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Move(NamedTuple):
    """One `kind` of move. `axial` does it over unit distance, and `swap` exchanges y and z."""

    kind: int
    is_planar: bool
    terms: Basis
    axial: Matrix
    swap: Matrix


def translate(kind: int, links: Links, images: Images, source: Cells, target: Cells) -> None:
    """For each link, add the expansion of its source cell to that of its target cell."""
    move = _move(source.centre.shape[1], kind)
    nanoseconds = 2 * len(links.source) * source.series.shape[1]
    _in_threads(nanoseconds, *move, links, images, source, target)


@functools.cache
def _move(dimension: int, kind: int) -> Move:
    slope = derivative(dimension, 0 if dimension == 2 else 2)
    if kind == ACROSS:
        axial = _across(dimension)
    else:
        shift = term = np.eye(slope.shape[0])
        for power in range(1, basis(dimension).degree[-1] + 1):  # the exponential of the slope
            shift = shift + (term := slope @ term / power)
        signs = (-1.0) ** basis(dimension).degree.repeat(2)
        axial = signs[:, None] * shift * signs if kind == UP else shift.T
    swap = exchange(3, 1, 2) if dimension == 3 else np.eye(1)
    return Move(kind, dimension == 2, basis(dimension), _compressed(axial), _compressed(swap))


def _across(dimension: int) -> np.ndarray:
    """The term of degree k in the field of the moment of degree n, but for −log r in the plane."""
    (n, m, *_), factorial = basis(dimension), special.factorial
    k = n[:, None]
    if dimension == 2:
        matrix = (-1.0) ** k * factorial(n + k - 1) / (factorial(n) * factorial(k))
        return np.kron(matrix, np.diag([1, -1]))
    norms = np.sqrt(factorial(n + m) * factorial(n - m))
    matrix = (-1.0) ** (k + m) * factorial(n + k) / np.outer(norms, norms)
    return np.kron(matrix * (m == m[:, None]), np.eye(2))


def _compressed(matrix: np.ndarray | sparse.csr_array) -> Matrix:
    rows = sparse.csr_array(matrix)
    return Matrix(rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), rows.data)


@serial
def _multiply(matrix: Matrix, rows: np.ndarray, out: np.ndarray) -> None:
    ends, columns, values = matrix
    for row in range(len(out)):
        total = every(0.0)
        for entry in range(ends[row], ends[row + 1]):
            total = total + every(values[entry]) * load(rows, columns[entry])
        store(out, row, total)


@serial
def _turn(
    terms: Basis, rows: np.ndarray, table: np.ndarray, angle: int, sign: float, ratio: int
) -> None:
    """Multiply each term by ratioⁿ exp(sign · i m angle). Both are rows of the table."""
    base = load(table, ratio)
    cos_step, sin_step = base * load(table, angle), base * load(table, angle + 1) * every(sign)
    cos_first, sin_first = every(1.0), every(0.0)
    cosine, sine = cos_first, sin_first
    for j in range(1, len(terms.degree)):
        if terms.degree[j] == terms.order[j]:
            cosine = cos_first * cos_step - sin_first * sin_step
            sine = sin_first * cos_step + cos_first * sin_step
            cos_first, sin_first = cosine, sine
        else:
            cosine, sine = cosine * base, sine * base
        a, b = load(rows, 2 * j), load(rows, 2 * j + 1)
        store(rows, 2 * j, a * cosine - b * sine)
        store(rows, 2 * j + 1, b * cosine + a * sine)


@serial
def _describe(
    move: Move,
    links: Links,
    images: Images,
    source: Cells,
    target: Cells,
    first: int,
    last: int,
    table: np.ndarray,
    logs: np.ndarray,
) -> None:
    """The directions and scales of some links, one in each lane."""
    for lane, link in enumerate(range(first, last)):
        a, b, image = links.source[link], links.target[link], links.image[link]
        x = target.centre[b, 0] - source.centre[a, 0] - images.shifts[image, 0]
        y = target.centre[b, 1] - source.centre[a, 1] - images.shifts[image, 1]
        z = 0.0
        if not move.is_planar:
            z = target.centre[b, 2] - source.centre[a, 2] - images.shifts[image, 2]
        flat, r = math.sqrt(x * x + y * y), math.sqrt(x * x + y * y + z * z)
        table[_COS_AZIMUTH, lane] = x / flat if flat else 1.0
        table[_SIN_AZIMUTH, lane] = y / flat if flat else 0.0
        table[_COS_POLAR, lane], table[_SIN_POLAR, lane] = z / r, flat / r
        table[_RATIO_IN, lane] = r / source.radius[a] if move.kind == DOWN else source.radius[a] / r
        table[_RATIO_OUT, lane] = r / target.radius[b] if move.kind == UP else target.radius[b] / r
        table[_FACTOR, lane] = images.weights[image]
        if move.kind == ACROSS and move.is_planar:
            logs[lane] = math.log(r)
        elif move.kind == ACROSS:
            table[_FACTOR, lane] /= r


@serial
def _gather(series: np.ndarray, cells: np.ndarray, rows: np.ndarray) -> None:
    """Put the series of each cell into a lane, a few rows at a time for the sake of the cache."""
    for first in range(0, len(rows), _BLOCK):
        top = np.uint64(min(first, len(rows) - _BLOCK))
        for lane in range(len(cells)):
            cell = np.uint64(cells[lane])
            for j in range(np.uint64(_BLOCK)):
                rows[top + j, lane] = series[cell, top + j]


@serial
def _scatter(rows: np.ndarray, factors: np.ndarray, cells: np.ndarray, series: np.ndarray) -> None:
    """Add each lane to the series of its cell, in the order of the lanes."""
    start = 0
    while start < len(cells):
        stop, cell = next_target(cells, start + 1), np.uint64(cells[start])
        for j in range(0, len(rows), 2):
            at = np.uint64(j)
            cosine, sine = series[cell, at], series[cell, at + np.uint64(1)]
            for lane in range(np.uint64(start), np.uint64(stop)):
                cosine += factors[lane] * rows[at, lane]
                sine += factors[lane] * rows[at + np.uint64(1), lane]
            series[cell, at], series[cell, at + np.uint64(1)] = cosine, sine
        start = stop


@serial
def _translate(
    move: Move,
    links: Links,
    images: Images,
    source: Cells,
    target: Cells,
    start: int,
    stop: int,
) -> None:
    size, terms = source.series.shape[1], move.terms
    space = np.zeros((2 * size + 1) * LANES)
    skip = np.int64(-space.ctypes.data % 64) // 8  # vectors that straddle cache lines are slow
    rows, other = space[skip : skip + 2 * size * LANES].reshape(2, size, LANES)
    table, logs = np.ones((8, LANES)), np.zeros(LANES)
    for first in range(start, stop, LANES):
        last = min(first + LANES, stop)
        _describe(move, links, images, source, target, first, last, table, logs)
        _gather(source.series, links.source[first:last], rows)
        _turn(terms, rows, table, np.int64(_COS_AZIMUTH), -1.0, np.int64(_RATIO_IN))
        if move.is_planar:
            _multiply(move.axial, rows, other)
            for lane in range(LANES):
                other[0, lane] -= logs[lane] * rows[0, lane]
        else:
            _multiply(move.swap, rows, other)
            _turn(terms, other, table, np.int64(_COS_POLAR), 1.0, np.int64(_ONE))
            _multiply(move.swap, other, rows)
            _multiply(move.axial, rows, other)
            _multiply(move.swap, other, rows)
            _turn(terms, rows, table, np.int64(_COS_POLAR), -1.0, np.int64(_ONE))
            _multiply(move.swap, rows, other)
        _turn(terms, other, table, np.int64(_COS_AZIMUTH), 1.0, np.int64(_RATIO_OUT))
        _scatter(other, table[_FACTOR], links.target[first:last], target.series)


@Loop
def _in_threads(
    threads: int,
    kind: int,
    is_planar: bool,
    terms: Basis,
    axial: Matrix,
    swap: Matrix,
    links: Links,
    images: Images,
    source: Cells,
    target: Cells,
) -> None:
    for thread in numba.prange(threads):
        move = Move(kind, is_planar, terms, axial, swap)  # numba's threads take no nested tuples
        start, stop = share(len(links.target), thread, threads)
        start, stop = next_target(links.target, start), next_target(links.target, stop)
        _translate(move, links, images, source, target, start, stop)
