"""Harmonic polynomials, in which both the sources of a cell and the field inside it are expanded.

Term j has a degree n and an order m, and two rows: 2j goes with cos mφ and 2j + 1 with sin mφ. In
the plane they are the parts of (x + iy)ⁿ. In space they are the solid harmonics R in Schmidt's
normalisation, so that 1 / ‖x − y‖ = Σ R(x) R(y) / ‖x‖²ⁿ⁺¹ and rotations are orthogonal matrices.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stochflow.jit import reduction, serial
from stochflow.sums.multipole.lanes import LANES, every, load, store
from stochflow.sums.tree import Tree

DEGREE = {2: 20, 3: 17}
"""The highest degree in the plane and in space. It sets the speed, and not the accuracy."""


class Basis(NamedTuple):
    """The terms, by order and then by degree, with the factors of their recurrence."""

    degree: np.ndarray
    order: np.ndarray
    last: np.ndarray
    before_last: np.ndarray


class Cells(NamedTuple):
    """A ball around each cell of a tree, and a series in the rows at (x − centre) / radius."""

    centre: np.ndarray
    radius: np.ndarray
    series: np.ndarray


def empty_cells(tree: Tree) -> Cells:
    """Series of zeros. The ball around one point is not quite empty, so it can hold a slope."""
    sides = tree.high - tree.low
    radius = np.sqrt(np.square(sides).sum(1)) / 2 + 1e-150
    rows = 2 * len(basis(sides.shape[1]).degree)
    return Cells(tree.low + sides / 2, radius, np.zeros((len(sides), rows)))


@functools.cache
def basis(dimension: int) -> Basis:
    """The terms in the plane or in space."""
    top = DEGREE[dimension]
    if dimension == 2:
        return Basis(np.arange(top + 1), np.arange(top + 1), np.ones(top + 1), np.zeros(top + 1))
    m, n = np.ascontiguousarray(np.triu_indices(top + 1))
    with np.errstate(all="ignore"):
        diagonal = np.where(m > 1, np.sqrt(1 - 0.5 / m), 1)
        last = np.where(n > m, (2 * n - 1) / np.sqrt(n * n - m * m), diagonal)
        before_last = np.where(n > m, np.sqrt(((n - 1) ** 2 - m * m) / (n * n - m * m)), 0)
    return Basis(n, m, last, before_last)


@functools.cache
def exchange(dimension: int, first: int, second: int) -> sparse.csr_array:
    """The matrix by which exchanging two coordinates acts on the rows."""
    terms, axes = basis(dimension), [0, 1, 2]
    axes[first], axes[second] = second, first
    points = np.random.default_rng(0).standard_normal((4 * LANES, 3)) * (np.arange(3) < dimension)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    before, after = (_values(terms, z) for z in (points, points[:, axes]))
    matrix = np.zeros((len(before), len(before)))
    for n in range(DEGREE[dimension] + 1):
        rows = np.flatnonzero(terms.degree.repeat(2) == n)
        matrix[np.ix_(rows, rows)] = np.linalg.lstsq(before[rows].T, after[rows].T)[0].T
    return sparse.csr_array(np.where(abs(matrix) > 1e-11, matrix, 0))


@functools.cache
def derivative(dimension: int, axis: int) -> sparse.csr_array:
    """D, with ∂R/∂x_axis = D R. It is simplest along x in the plane, and along z in space."""
    (n, m, *_), simplest = basis(dimension), 0 if dimension == 2 else 2
    if axis != simplest:
        swap = exchange(dimension, axis, simplest)
        matrix = (swap @ derivative(dimension, simplest) @ swap).toarray()
        return sparse.csr_array(np.where(abs(matrix) > 1e-11, matrix, 0))
    factors = n if dimension == 2 else np.sqrt(n * n - m * m)
    return sparse.csr_array(np.kron(np.diag(factors[1:], -1), np.eye(2)))


def _values(terms: Basis, points: np.ndarray) -> np.ndarray:
    """`[rows, points]`, for a multiple of `LANES` points."""
    blocks = np.empty((len(points) // LANES, 2 * len(terms.degree), LANES))
    for block, part in zip(blocks, points.reshape(-1, LANES, 3), strict=True):
        _recur(terms, part.T.copy(), block)
    return np.hstack(list(blocks))


@serial
def _recur(terms: Basis, points: np.ndarray, rows: np.ndarray) -> None:
    """The rows at `LANES` points, `[3, LANES]`."""
    x, y, z = load(points, 0), load(points, 1), load(points, 2)
    square, cosine, sine = x * x + y * y + z * z, every(1.0), every(0.0)
    store(rows, 0, cosine)
    store(rows, 1, sine)
    now, before = every(1.0), every(0.0)
    for j in range(1, len(terms.degree)):
        a, b = every(terms.last[j]), every(terms.before_last[j])
        if terms.degree[j] == terms.order[j]:
            cosine, sine = a * (cosine * x - sine * y), a * (sine * x + cosine * y)
            now, before = every(1.0), every(0.0)
        else:
            now, before = a * z * now - b * square * before, now
        store(rows, 2 * j, now * cosine)
        store(rows, 2 * j + 1, now * sine)


@serial
def _at_points(
    terms: Basis, points: np.ndarray, centre: np.ndarray, radius: float, rows: np.ndarray
) -> None:
    """The rows at up to `LANES` points of one cell."""
    scaled = np.zeros((3, LANES))
    for i in range(len(points)):
        for k in range(points.shape[1]):
            scaled[k, i] = (points[i, k] - centre[k]) / radius
    _recur(terms, scaled, rows)


@reduction
def expand(terms: Basis, tree: Tree, cells: Cells, w: np.ndarray) -> None:
    """Add Σ w R over the points of each leaf to its series, which then holds its moments."""
    rows = np.empty((cells.series.shape[1], LANES))
    for cell in range(len(tree.child)):
        for first in range(tree.start[cell], 0 if tree.child[cell] else tree.stop[cell], LANES):
            last = min(first + LANES, tree.stop[cell])
            _at_points(terms, tree.points[first:last], cells.centre[cell], cells.radius[cell], rows)
            weights = w[first:last]
            for j in range(len(rows)):
                total = 0.0
                for i in range(len(weights)):
                    total += weights[i] * rows[j, i]
                cells.series[cell, j] += total


@serial
def evaluate(
    terms: Basis, tree: Tree, cells: Cells, leaves: np.ndarray, series: np.ndarray, out: np.ndarray
) -> None:
    """Add the polynomials `series[column, leaf]` to the columns of `out`, at each leaf's points."""
    rows, sums = np.empty((series.shape[2], LANES)), np.empty((1, LANES))
    for leaf in range(len(leaves)):
        cell = leaves[leaf]
        for first in range(tree.start[cell], tree.stop[cell], LANES):
            last = min(first + LANES, tree.stop[cell])
            _at_points(terms, tree.points[first:last], cells.centre[cell], cells.radius[cell], rows)
            for column in range(len(series)):
                total = every(0.0)
                for j in range(len(rows)):
                    total = total + every(series[column, leaf, j]) * load(rows, j)
                store(sums, 0, total)
                for i in range(last - first):
                    out[first + i, column] += sums[0, i]
