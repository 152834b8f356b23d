"""Σ_j w_j f(‖x − y_j‖) over all pairs, for the built-in radial profiles."""

import math
from typing import NamedTuple

import numba
import numpy as np
import torch

from stochflow.numerics.compiled import Loop, reduction, serial, share
from stochflow.numerics.elementary import decay, log

GAUSSIAN, MATERN, POWER, DISTANCE = range(4)
_TILE = 256


class Profile(NamedTuple):
    """exp(−r²/2), (1 + a r + b r²) exp(−r), (1 + r²)^−a or −r, as `family` says."""

    family: int
    a: float = 0.0
    b: float = 0.0


def pair_nanoseconds(dimension: int) -> float:
    """The rough cost of one pair."""
    return 0.35 + 0.06 * dimension


def radial_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, scale: np.ndarray, profile: Profile, gradient: bool
) -> np.ndarray:
    """The sum at r = ‖scale · (x − y)‖ as `[R, M, 1]`, or its gradient in x as `[R, M, d]`.

    `y` is `[R, N, d]`, `w` `[R, N]` and `x` `[R, M, d]`.
    """
    if (
        x.shape[2] >= 8
        and min(y.shape[1], x.shape[1]) >= _TILE
        and profile.family in (GAUSSIAN, POWER)
    ):
        centre = y.mean(1, keepdims=True)
        near, far = (y - centre) * scale, (x - centre) * scale
        # Expanding the square loses eps · ‖x‖², which only smooth profiles and compact clouds can
        # bear.
        if max((z * z).sum(-1).max() for z in (near, far)) < 1e4:
            sums = np.stack(
                [_by_products(*one, profile, gradient) for one in zip(near, w, far, strict=True)]
            )
            return (far * sums[..., :1] - sums[..., 1:]) * scale if gradient else sums
    out = np.zeros(x.shape if gradient else (*x.shape[:2], 1))
    cost = w.size * x.shape[1] * pair_nanoseconds(x.shape[2])
    _radial_sum(cost, y, w, x, scale, tuple(profile), gradient, out)
    return out


def _by_products(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, profile: Profile, gradient: bool
) -> np.ndarray:
    """Σ_j w_j f, or Σ_j w_j (f'/r) (1, y_j), by matrix products."""
    # BLAS keeps a product to one thread while it has under 2¹⁸ terms, and the loop has its own.
    side = max(16, min(96, math.isqrt(2**18 // (x.shape[1] + 2)) // 8 * 8))

    def blocks(*columns: np.ndarray) -> np.ndarray:
        table = np.column_stack(columns)
        return np.pad(table, ((0, -len(table) % side), (0, 0))).reshape(-1, side, table.shape[1])

    rows = blocks(x, (x * x).sum(1), np.ones(len(x)))
    columns = np.ascontiguousarray(blocks(-2 * y, np.ones(len(y)), (y * y).sum(1)).mT)
    loads = blocks(w, w[:, None] * y) if gradient else blocks(w)
    shared = len(x) // side if np.array_equal(x, y[: len(x)]) else 0
    out = np.zeros((torch.get_num_threads(), len(rows), side, loads.shape[2]))
    _products(len(x) * len(y), rows, columns, loads, shared, tuple(profile), gradient, out)
    return out.sum(0).reshape(-1, loads.shape[2])[: len(x)]


@serial
def _weigh(
    r2: np.ndarray, w: np.ndarray, profile: tuple[int, float, float], gradient: bool
) -> None:
    """Replace r² by w f(r), or by w f'(r) / r. The slope of a kink at r = 0 counts as 0."""
    family, a, b = profile
    if family == GAUSSIAN:
        sign = -1.0 if gradient else 1.0
        for j in range(len(w)):
            r2[j] = sign * w[j] * decay(0.5 * r2[j])
    elif family == MATERN:
        for j in range(len(w)):
            r = math.sqrt(r2[j])
            slope = ((a - 1) / r if r > 0 else 0.0) + 2 * b - a - b * r
            r2[j] = w[j] * decay(r) * (slope if gradient else 1 + r * (a + b * r))
    elif family == POWER:
        power, factor = (a + 1, -2 * a) if gradient else (a, 1.0)
        for j in range(len(w)):
            r2[j] = factor * w[j] * decay(power * log(1 + r2[j]))
    else:
        for j in range(len(w)):
            r = math.sqrt(r2[j])
            r2[j] = -w[j] * ((1 / r if r > 0 else 0.0) if gradient else r)


@serial
def _distances(x: np.ndarray, tile: np.ndarray, scale: np.ndarray, r2: np.ndarray) -> None:
    """Differences come before squares, so nothing cancels far from the origin."""
    d = len(x)
    for j in range(len(r2)):
        r2[j] = 0.0
    for k in range(0, d - 3, 4):
        x0, x1, x2, x3 = x[k], x[k + 1], x[k + 2], x[k + 3]
        s0, s1, s2, s3 = scale[k], scale[k + 1], scale[k + 2], scale[k + 3]
        y0, y1, y2, y3 = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
        for j in range(len(r2)):
            a, b, c, e = (x0 - y0[j]) * s0, (x1 - y1[j]) * s1, (x2 - y2[j]) * s2, (x3 - y3[j]) * s3
            r2[j] = r2[j] + a * a + b * b + c * c + e * e
    for k in range(d - d % 4, d):
        x0, s0, y0 = x[k], scale[k], tile[k]
        for j in range(len(r2)):
            r2[j] += ((x0 - y0[j]) * s0) ** 2


@reduction
def _total(terms: np.ndarray) -> float:
    total = 0.0
    for j in range(len(terms)):
        total += terms[j]
    return total


@reduction
def _add_pulls(
    x: np.ndarray, tile: np.ndarray, scale: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    for k in range(0, len(x), 2):
        l = min(k + 1, len(x) - 1)
        x0, x1, y0, y1 = x[k], x[l], tile[k], tile[l]
        first = second = 0.0
        for j in range(len(terms)):
            first += terms[j] * (x0 - y0[j])
            second += terms[j] * (x1 - y1[j])
        out[k] += first * scale[k] ** 2
        out[l] += second * scale[l] ** 2 if l > k else 0.0


@serial
def _rows(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    scale: np.ndarray,
    profile: tuple[int, float, float],
    gradient: bool,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    (_, n, d), m = y.shape, x.shape[1]
    tile, padded, terms = np.empty((d, _TILE + 8)), np.empty(_TILE), np.empty(_TILE)
    for r in range(first // m, -(-last // m)):
        for start in range(0, n, _TILE):
            # Weightless copies of a point fill the tile up to whole vectors.
            count = min(_TILE, n - start)
            full = -(-count // 32) * 32
            for j in range(full):
                padded[j] = w[r, start + j] if j < count else 0.0
                for k in range(d):
                    tile[k, j] = y[r, start + min(j, count - 1), k]
            weights, row = padded[:full], terms[:full]
            for i in range(max(first - r * m, 0), min(last - r * m, m)):
                _distances(x[r, i], tile, scale, row)
                _weigh(row, weights, profile, gradient)
                if gradient:
                    _add_pulls(x[r, i], tile, scale, row, out[r, i])
                else:
                    out[r, i, 0] += _total(row)


@Loop
def _radial_sum(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    scale: np.ndarray,
    profile: tuple[int, float, float],
    gradient: bool,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(x) * x.shape[1], thread, threads)
        _rows(y, w, x, scale, profile, gradient, out, first, last)


@serial
def _block_row(
    i: int,
    rows: np.ndarray,
    columns: np.ndarray,
    loads: np.ndarray,
    shared: int,
    profile: tuple[int, float, float],
    gradient: bool,
    out: np.ndarray,
) -> None:
    """The first `shared` blocks of x are those of y, so one block serves its mirror image."""
    side = rows.shape[1]
    block, ones, part = np.empty((side, side)), np.ones(side * side), np.empty(loads.shape[1:])
    for j in range(i if i < shared else 0, len(columns)):
        np.dot(rows[i], columns[j], block)
        _weigh(block.reshape(-1), ones, profile, gradient)
        _accumulate(out[i].reshape(-1), np.dot(block, loads[j], part).reshape(-1))
        if i < j < shared:
            _accumulate(out[j].reshape(-1), np.dot(block.T, loads[i], part).reshape(-1))


@serial
def _accumulate(total: np.ndarray, part: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += part[k]


@Loop
def _products(
    threads: int,
    rows: np.ndarray,
    columns: np.ndarray,
    loads: np.ndarray,
    shared: int,
    profile: tuple[int, float, float],
    gradient: bool,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        for i in range(np.int64(thread), len(rows), threads):
            _block_row(i, rows, columns, loads, shared, profile, gradient, out[thread])
