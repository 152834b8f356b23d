"""A Gaussian prior for the error of a transform, in units where every mean is one.

At each of some common scales s, the error is the density of independent exponentials of mean s,
times a random function. An interaction of k coordinates in that function has the variance
`INTERACTION`^k. Between the points a / s and b / s, its transform then has the covariance

    Π_j H_j / ((1 + a_j)(1 + b_j)),        H_j = 1 + INTERACTION · a_j b_j / (1 + a_j + b_j).

Face k has the same function without coordinate k. The interior and each face add one of their own.
"""

import functools
from typing import NamedTuple

import numpy as np

from stochflow.jit import cached
from stochflow_rbm.work import side_by_side

# These were tuned on dense models, feedback networks and tandems with d from 2 to 30.
LEAST_SCALE, SCALE_RATIO = 0.08, 1.6
CROWDING, LARGEST_SCALE = (0.5, 3.5), (0.8, 2.5)
"""Coordinates that rise and fall together reach larger common scales."""
INTERACTION = 0.45
INTERIOR_ALONE, FACE_ALONE = 0.5, 0.5
"""The variances of their own functions, beside 1 for the shared one."""

_BLOCK = 32  # points in the innermost loop, which also takes their conjugates
_LANES = 2 * _BLOCK


class Observations(NamedTuple):
    """The complex numbers terms · (φ_0(x), φ_1(x), …, φ_d(x)), for faces of mass one."""

    x: np.ndarray  # [n, d]
    terms: np.ndarray  # [n, 1 + d]


def scales(crowding: float) -> np.ndarray:
    """The common scales for a model with this `structure.crowding`."""
    largest = np.interp(crowding, CROWDING, LARGEST_SCALE)
    count = 1 + round(np.log(largest / LEAST_SCALE) / np.log(SCALE_RATIO))
    return np.geomspace(LEAST_SCALE, largest, count)


def covariance(observations: Observations, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance `[2n, 2n]` of their real and imaginary parts, which alternate, at scales s.

    Only its lower triangle is set. Second comes the size of the terms that cancel in each variance.
    """
    # A pair costs in proportion to the coordinates that its later point uses.
    order = np.argsort(-np.count_nonzero(observations.x, axis=1), kind="stable")
    a, terms = _at_each_scale(observations.x[order], observations.terms[order], s[:, None])
    matrix, columns = np.zeros((2 * len(a), 2 * len(a))), (_in_blocks(a), _in_blocks(terms))
    fill = functools.partial(_fill, a, terms, *columns, order, matrix)
    side_by_side([functools.partial(fill, 0), functools.partial(fill, 1)])
    sizes = (abs(terms) ** 2).sum((1, 2))[order.argsort()]
    return matrix, sizes.repeat(2)


def _at_each_scale(
    x: np.ndarray, terms: np.ndarray, s: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """a `[n, scales, d]`, and the terms with all factors but the H_j. Their sum is appended."""
    a, mass = x[:, None] * s, s * np.exp(-s)
    terms = terms[:, None] * np.sqrt(mass) * (1 / (1 + a)).prod(2, keepdims=True)
    terms[..., 1:] *= (1 + a) / s * mass.sum() / (mass / s).sum()  # small scales meet faces often
    return a, np.dstack([terms, terms.sum(2)])


def _in_blocks(array: np.ndarray) -> np.ndarray:
    """`[n, scales, m]` → `[blocks, scales, m, real or imaginary, points and conjugates]`."""
    padded = np.pad(array, [(0, -len(array) % _BLOCK), (0, 0), (0, 0)])
    blocks = padded.reshape(-1, _BLOCK, *array.shape[1:])
    points, lanes = np.moveaxis(blocks, 1, -1), np.empty((len(blocks), *array.shape[1:], 2, _LANES))
    lanes[..., 0, :_BLOCK] = lanes[..., 0, _BLOCK:] = points.real
    lanes[..., 1, :_BLOCK], lanes[..., 1, _BLOCK:] = points.imag, -points.imag
    return lanes


_compiled = cached(fastmath=True, error_model="numpy", nogil=True)
_inlined = cached(fastmath=True, error_model="numpy", inline="always")


@_inlined
def _get(parts: np.ndarray, row: int, lane: int) -> complex:
    """Real and imaginary parts are stored apart, so that the loops over lanes vectorise."""
    return complex(parts[row, 0, lane], parts[row, 1, lane])


@_inlined
def _put(parts: np.ndarray, row: int, lane: int, value: complex) -> None:
    parts[row, 0, lane], parts[row, 1, lane] = value.real, value.imag


_PRODUCT, _LEFT, _RIGHT, _ALONE, _TOTAL = range(5)


@_compiled
def _fill(
    a: np.ndarray,
    terms: np.ndarray,
    b_blocks: np.ndarray,
    term_blocks: np.ndarray,
    order: np.ndarray,
    matrix: np.ndarray,
    parity: int,
) -> None:
    """Every other block of columns. Point i belongs in place `order[i]` of the matrix."""
    sums = np.empty((5, 2, _LANES))
    for block in range(parity, len(b_blocks), 2):
        first = _BLOCK * block
        for i in range(first, len(a)):
            sums[_TOTAL] = 0
            for s in range(a.shape[1]):
                _add_scale(a[i, s], terms[i, s], b_blocks[block, s], term_blocks[block, s], sums)
            for lane in range(min(_BLOCK, i + 1 - first)):
                plain, conjugate = _get(sums, _TOTAL, lane), _get(sums, _TOTAL, lane + _BLOCK)
                plus, minus = plain + conjugate, plain - conjugate
                row, column = 2 * order[i], 2 * order[first + lane]
                below, above = plus.imag, minus.imag
                if row < column:
                    row, column, below, above = column, row, above, below
                matrix[row, column], matrix[row + 1, column + 1] = plus.real, -minus.real
                matrix[row + 1, column], matrix[row, column + 1] = below, above


@_inlined
def _add_scale(
    a: np.ndarray, t: np.ndarray, b: np.ndarray, u: np.ndarray, sums: np.ndarray
) -> None:
    """Add Σ_kl t_k u_l Cov(φ_k(a), φ_l(b)) to the total. Face k lacks the factor H_k = 1 / g."""
    d = len(a)
    t_interior, t_sum = INTERIOR_ALONE * t[0], t[d + 1]
    for m in range(_LANES):
        _put(sums, _PRODUCT, m, 1 + 0j)
        _put(sums, _LEFT, m, t_sum)
        _put(sums, _RIGHT, m, _get(u, d + 1, m))
        _put(sums, _ALONE, m, t_interior * _get(u, 0, m))
    for j in range(d):
        a_j, t_j = a[j], t[j + 1]
        if a_j == 0:
            t_j *= FACE_ALONE
            for m in range(_LANES):
                _put(sums, _ALONE, m, _get(sums, _ALONE, m) + t_j * _get(u, j + 1, m))
            continue
        shift, slope = 1 + a_j, 1 + INTERACTION * a_j
        for m in range(_LANES):
            b_j, u_j = _get(b, j, m), _get(u, j + 1, m)
            top, bottom = shift + slope * b_j, shift + b_j
            top_2, bottom_2 = top.real**2 + top.imag**2, bottom.real**2 + bottom.imag**2
            turn, inverse = top * bottom.conjugate(), 1 / (top_2 * bottom_2)
            H, g = turn * (top_2 * inverse), turn.conjugate() * (bottom_2 * inverse)
            _put(sums, _PRODUCT, m, _get(sums, _PRODUCT, m) * H)
            _put(sums, _LEFT, m, _get(sums, _LEFT, m) + t_j * (g - 1))
            _put(sums, _RIGHT, m, _get(sums, _RIGHT, m) + u_j * (g - 1))
            _put(sums, _ALONE, m, _get(sums, _ALONE, m) + t_j * u_j * g * (1 + FACE_ALONE - g))
    for m in range(_LANES):
        both = _get(sums, _LEFT, m) * _get(sums, _RIGHT, m) + _get(sums, _ALONE, m)
        _put(sums, _TOTAL, m, _get(sums, _TOTAL, m) + _get(sums, _PRODUCT, m) * both)
