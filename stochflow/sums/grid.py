"""Convolution with a smooth function through a grid, in up to three dimensions.

The weights are spread on the grid with B-splines, convolved by FFT and read back with the same
splines, as in smooth particle-mesh Ewald (Essmann et al., 1995).
"""

import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.polynomial import Polynomial

from stochflow.jit import inline, serial
from stochflow.numerics.compiled import Loop, share

ORDER = 10
MAX_CELLS = 2**23
_TILE = 128


class Lattice(NamedTuple):
    """An FFT grid of `shape` cells. Unless it is `periodic`, the points fill only part of it."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    periodic: bool = False

    def offsets(self) -> np.ndarray:
        """The differences at which to sample the function, `[*shape, d]`, in FFT order."""
        axes = [np.fft.fftfreq(n, 1 / n) * h for n, h in zip(self.shape, self.spacing, strict=True)]
        return np.stack(np.meshgrid(*axes, indexing="ij"), -1)

    def transfer(self, samples: np.ndarray) -> torch.Tensor:
        """The spectrum of the function, with the blur of two splines divided out."""
        spectrum = np.fft.rfftn(samples)
        for axis, n in enumerate(self.shape):
            angles = 2 * np.pi * np.arange(spectrum.shape[axis]) / n
            blur = abs(np.exp(1j * np.outer(angles, np.arange(ORDER))) @ _AT_NODES) ** 2
            spectrum /= blur.reshape(-1, *[1] * (len(self.shape) - 1 - axis))
        return torch.from_numpy(spectrum)


Grid = tuple[Lattice, torch.Tensor]
"""A lattice, and the transfer of a function on it."""


def fft_size(cells: float) -> int:
    """The next size of the form 2^k times 4, 5, 6 or 7: few enough sizes to be worth caching."""
    unit = 2 ** max(2, math.ceil(cells).bit_length() - 3)
    return math.ceil(cells / unit) * unit


def grid_sum(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    box: np.ndarray,
    lattice: Lattice,
    transfer: torch.Tensor,
    gradient: bool,
) -> np.ndarray:
    """Σ_j w_j f(x − y_j) as `[M, 1]`, or its gradient as `[M, d]`. `box` is from `bounds`."""
    rate = 1 / np.array(lattice.spacing)
    used = tuple(int(n) + ORDER + 1 for n in (box[1] - box[0]) * rate)
    cost = ORDER ** len(used) / 2
    layers = torch.get_num_threads() if len(y) * cost > 1e5 + 4 * math.prod(used) else 1
    grids = np.zeros((layers, *[1] * (3 - len(used)), *used))
    _spread(len(y) * cost * (layers > 1), y, w, box[0], rate, grids)
    masses = (grids.sum(0) if layers > 1 else grids).reshape(used)
    if lattice.periodic:
        wrap = np.ix_(*(np.arange(n) % size for n, size in zip(used, lattice.shape, strict=True)))
        masses, unfolded = np.zeros(lattice.shape), masses
        np.add.at(masses, wrap, unfolded)
    spectrum = torch.fft.rfftn(torch.from_numpy(masses), lattice.shape).mul_(transfer)
    field = torch.fft.irfftn(spectrum, lattice.shape).numpy()
    field = np.ascontiguousarray(field[wrap if lattice.periodic else tuple(map(slice, used))])
    out = np.empty((len(x), len(used) if gradient else 1))
    _gather(len(x) * cost, x, box[0], rate, field.reshape(grids.shape[1:]), gradient, out)
    return out


def bounds(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The least and the greatest value of each coordinate in either array, `[2, d]`."""
    d = x.shape[1]
    # NumPy reduces long rows far faster than it does a few long columns.
    rows = [z[: len(z) // 256 * 256].reshape(-1, 256 * d) for z in (y, x) if len(z) >= 256]
    ends = [end(z, 0).reshape(256, d) for z in rows for end in (np.min, np.max)]
    few = np.concatenate([*ends, y[-256:], x[-256:]]).T.copy()
    return np.array([few.min(1), few.max(1)], float)


def _spline_pieces() -> np.ndarray:
    """`[value or slope, node, power]`: each node's weight as a polynomial in the offset u − ½."""
    u, zero = Polynomial([0.5, 1.0]), Polynomial([0.0])
    pieces = [Polynomial([1.0])]
    for n in range(1, ORDER):
        pairs = zip([zero, *pieces], [*pieces, zero], strict=True)
        pieces = [((u + n - k) * a + (k + 1 - u) * b) / n for k, (a, b) in enumerate(pairs)]
    return np.array([[p.coef for p in pieces], [np.r_[p.deriv().coef, 0] for p in pieces]])


PIECES = _spline_pieces()
_AT_NODES = PIECES[0] @ (-0.5) ** np.arange(ORDER)


@serial
def _locate(
    points: np.ndarray,
    origin: np.ndarray,
    rate: np.ndarray,
    slopes: bool,
    nodes: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Each point's first node, and `weights[value or slope, axis, node, point]`.

    With fewer than three coordinates, the leading axes keep a single node of weight one.
    """
    d = len(rate)
    for k in range(d):
        axis, offsets = 3 - d + k, weights[2, 0, 0]
        for i in range(len(points)):
            position = (points[i, k] - origin[k]) * rate[k]
            nodes[axis, i] = np.int32(position)
            offsets[i] = position - np.int32(position) - 0.5
        for kind in range(2 if slopes else 1):
            for node in range(ORDER):
                row = weights[kind, axis, node]
                for i in range(_TILE):
                    total = PIECES[kind, node, ORDER - 1]
                    for power in range(ORDER - 2, -1, -1):
                        total = total * offsets[i] + PIECES[kind, node, power]
                    row[i] = total


@inline
def _workspace(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, int]:
    weights = np.ones((3, 3, ORDER, _TILE + 8))
    return (
        np.zeros((3, _TILE), np.int64),
        weights,
        min(grid.shape[0], ORDER),
        min(grid.shape[1], ORDER),
    )


@inline
def _column(weights: np.ndarray, kind: int, i: int) -> tuple[float, ...]:
    """The last axis's weights as a tuple, which stays in registers."""
    w = weights[kind, 2]
    return w[0, i], w[1, i], w[2, i], w[3, i], w[4, i], w[5, i], w[6, i], w[7, i], w[8, i], w[9, i]


@serial
def _spread_part(
    y: np.ndarray, w: np.ndarray, origin: np.ndarray, rate: np.ndarray, grid: np.ndarray
) -> None:
    nodes, weights, planes, rows = _workspace(grid)
    flat, (_, height, width) = grid.reshape(-1), grid.shape
    for start in range(0, len(y), _TILE):
        _locate(y[start : start + _TILE], origin, rate, False, nodes, weights)
        for i in range(min(_TILE, len(y) - start)):
            last = _column(weights, 0, i)
            for a in range(planes):
                for b in range(rows):
                    mass = w[start + i] * weights[0, 0, a, i] * weights[0, 1, b, i]
                    at = np.uint64(
                        ((nodes[0, i] + a) * height + nodes[1, i] + b) * width + nodes[2, i]
                    )
                    for c in range(ORDER):
                        flat[at + np.uint64(c)] += mass * last[c]


@serial
def _gather_part(
    x: np.ndarray,
    origin: np.ndarray,
    rate: np.ndarray,
    grid: np.ndarray,
    gradient: bool,
    out: np.ndarray,
) -> None:
    nodes, weights, planes, rows = _workspace(grid)
    flat, (_, height, width), d = grid.reshape(-1), grid.shape, len(rate)
    for start in range(0, len(x), _TILE):
        _locate(x[start : start + _TILE], origin, rate, gradient, nodes, weights)
        for i in range(min(_TILE, len(x) - start)):
            last, last_slope = _column(weights, 0, i), _column(weights, 1, i)
            value = first = second = third = 0.0
            for a in range(planes):
                for b in range(rows):
                    at = np.uint64(
                        ((nodes[0, i] + a) * height + nodes[1, i] + b) * width + nodes[2, i]
                    )
                    line = slope = 0.0
                    for c in range(ORDER):
                        line += flat[at + np.uint64(c)] * last[c]
                        slope += flat[at + np.uint64(c)] * last_slope[c]
                    plane, row = weights[0, 0, a, i], weights[0, 1, b, i]
                    value += plane * row * line
                    first += weights[1, 0, a, i] * row * line
                    second += plane * weights[1, 1, b, i] * line
                    third += plane * row * slope
            if not gradient:
                out[start + i, 0] = value
                continue
            out[start + i, d - 1] = third * rate[d - 1]
            if d > 1:
                out[start + i, d - 2] = second * rate[d - 2]
            if d > 2:
                out[start + i, 0] = first * rate[0]


@Loop
def _spread(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    origin: np.ndarray,
    rate: np.ndarray,
    grids: np.ndarray,
) -> None:
    for layer in numba.prange(len(grids)):
        first, last = share(len(y), layer, len(grids))
        _spread_part(y[first:last], w[first:last], origin, rate, grids[layer])


@Loop
def _gather(
    threads: int,
    x: np.ndarray,
    origin: np.ndarray,
    rate: np.ndarray,
    grid: np.ndarray,
    gradient: bool,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(x), thread, threads)
        _gather_part(x[first:last], origin, rate, grid, gradient, out[first:last])
