"""The sum over the pairs of points in neighbouring cells."""

import math

import numba
import numpy as np

from stochflow.jit import inline, reduction, serial
from stochflow.numerics.compiled import Loop
from stochflow.numerics.elementary import log
from stochflow.sums.multipole.images import Images
from stochflow.sums.multipole.interactions import Links, next_target
from stochflow.sums.tree import Tree

_BUFFER = 768  # sources, which stay in the fastest cache while all targets of a leaf see them


def add_direct(
    links: Links,
    images: Images,
    sources: Tree,
    w: np.ndarray,
    targets: Tree,
    coincident: float,
    out: np.ndarray,
) -> None:
    """Add the sum to `out`, `[M, 1]`, or its gradient to `[M, d]`.

    A pair of equal points has the value `coincident`, and no gradient.
    """
    _in_threads(1000 * len(links.source), links, images, sources, w, targets, coincident, out)


@inline
def _inverse_cube(square: float) -> float:
    """r⁻³ to 10⁻⁹, by products alone: a guess from the bits, and two series in what it misses."""
    guess = np.int64(0x5FE6EB50C7B537A9 - (np.float64(square).view(np.int64) >> 1)).view(np.float64)
    miss = 1 - square * guess * guess
    guess *= 1 + miss * (1 / 2 + miss * (3 / 8 + miss * (5 / 16)))
    inverse = guess * guess
    return inverse * guess * (2.5 - 1.5 * square * inverse)


@reduction
def _add_values(
    buffer: np.ndarray, count: int, points: np.ndarray, coincident: float, out: np.ndarray
) -> None:
    for i in range(len(points)):
        x, y, z, total = points[i, 0], points[i, 1], points[i, -1], 0.0
        if points.shape[1] == 2:
            for j in range(count):
                square = (buffer[0, j] - x) ** 2 + (buffer[1, j] - y) ** 2
                total += buffer[3, j] * (-0.5 * log(square) if square else coincident)
        else:
            for j in range(count):
                square = (buffer[0, j] - x) ** 2 + (buffer[1, j] - y) ** 2 + (buffer[2, j] - z) ** 2
                total += buffer[3, j] * (1 / math.sqrt(square) if square else coincident)
        out[i, 0] += total


@reduction
def _add_gradients(buffer: np.ndarray, count: int, points: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, -1]
        first = second = third = 0.0
        if points.shape[1] == 2:
            for j in range(count):
                a, b = buffer[0, j] - x, buffer[1, j] - y
                square = a * a + b * b
                pull = buffer[3, j] / square if square else 0.0
                first, second = first + pull * a, second + pull * b
        else:
            for j in range(count):
                a, b, c = buffer[0, j] - x, buffer[1, j] - y, buffer[2, j] - z
                square = a * a + b * b + c * c
                pull = buffer[3, j] * _inverse_cube(square) if square else 0.0
                first, second, third = first + pull * a, second + pull * b, third + pull * c
            out[i, 2] += third
        out[i, 0] += first
        out[i, 1] += second


@serial
def _one_target(
    links: Links,
    start: int,
    stop: int,
    images: Images,
    sources: Tree,
    w: np.ndarray,
    targets: Tree,
    coincident: float,
    out: np.ndarray,
) -> None:
    """Copy the sources of these links side by side, so that the loops over them are long."""
    buffer, count, cell = np.empty((4, _BUFFER)), 0, links.target[start]
    points = targets.points[targets.start[cell] : targets.stop[cell]]
    sums = out[targets.start[cell] : targets.stop[cell]]
    for link in range(start, stop):
        source, image = links.source[link], links.image[link]
        first, last = sources.start[source], sources.stop[source]
        while first < last:
            taken = min(last - first, _BUFFER - count)
            to, start_at = np.uint64(count), np.uint64(first)
            for k in range(points.shape[1]):
                shift = images.shifts[image, k]
                for j in range(np.uint64(taken)):
                    buffer[k, to + j] = sources.points[start_at + j, k] + shift
            for j in range(np.uint64(taken)):
                buffer[3, to + j] = w[start_at + j] * images.weights[image]
            first, count = first + taken, count + taken
            if count == _BUFFER or (first == last and link == stop - 1):
                if out.shape[1] == 1:
                    _add_values(buffer, count, points, coincident, sums)
                else:
                    _add_gradients(buffer, count, points, sums)
                count = 0


@Loop
def _in_threads(
    threads: int,
    links: Links,
    images: Images,
    sources: Tree,
    w: np.ndarray,
    targets: Tree,
    coincident: float,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        start, turn = np.int64(0), 0
        while start < len(links.target):
            stop = next_target(links.target, start + 1)
            if turn % threads == thread:
                _one_target(links, start, stop, images, sources, w, targets, coincident, out)
            start, turn = stop, turn + 1
