"""Sums of a kernel that vanishes beyond some distance, by cell lists.

The targets are sorted into small cells, and each cell lists the sources within reach of it. The
lists are cut into tiles of one shape, so that a single generated loop over pairs serves them all.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.jit import inline, serial
from stochflow.numerics.memo import per_run
from stochflow.sums.forms import Form, examine
from stochflow.sums.generated import generated
from stochflow.sums.structures import Compact
from stochflow.sums.tiles import Source, tiled_sum
from stochflow.sums.tree import Tree, build_tree

_MOST_PAIRS = 0.25  # if a larger share of the pairs is within reach, the lists save nothing
_BATCH = 2**16  # sources in the tiles of one call, which then stay in the cache
_SCAN = 96  # sources that are cheaper to test one by one than to descend to
_SAMPLE = (24, 512)  # targets and sources, on which the neighbours are counted


class _Lists(NamedTuple):
    """What the lists are made from. The sources' coordinates and weights are in tree order."""

    targets: Tree
    sources: Tree
    columns: np.ndarray
    weights: np.ndarray
    reach: float
    period: float


class _Tiles(NamedTuple):
    """Targets, sources and weights by tile, and the range of sorted targets that each is for."""

    x: np.ndarray
    y: np.ndarray
    w: np.ndarray
    places: np.ndarray


def cell_sum(
    term: Compact, gradient: bool, x: np.ndarray, y: np.ndarray, w: np.ndarray, period: float | None
) -> np.ndarray | None:
    """The sum for one replica as `[M, 1]` or `[M, d]`, or `None` if all pairs cost less."""
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    x, y = (z % period if period else z for z in (x, y))
    if (share := _share_in_reach(x, y, term.radius, period)) > _MOST_PAIRS:
        return None
    rows, columns = _tile_shape(share * len(x), share * len(y))
    targets = build_tree(x, rows)
    sources = targets if np.array_equal(x, y) else build_tree(y, rows)
    (m, d), tiles = x.shape, _BATCH // columns
    batch = _Tiles(
        np.zeros((tiles, d, rows)),
        np.zeros((tiles, d, columns)),
        np.zeros((tiles, columns)),
        np.empty((tiles, 2), np.int64),
    )
    form, (at, near, weights) = _form(term, d), map(torch.from_numpy, batch[:3])
    formula = functools.partial(_formula, form, gradient)
    reach = term.radius * (1 + 1e-12) + 1e-15 * (period or 0)
    lists = _Lists(
        targets, sources, sources.points.T.copy(), w[sources.order], reach, period or math.inf
    )
    work, out = np.empty((2, len(y) + 2), np.int64), np.zeros((m, d if gradient else 1))
    cursor = np.array([-1, 0, 0, 0])
    while filled := _fill(lists, cursor, work, batch):
        sums = generated(formula, (form.kernel, gradient, "cells"), at.mT, [(near.mT, weights)])
        if not isinstance(sums, Tensor):
            sums = formula(at[:filled].mT, [(near[:filled].mT, weights[:filled])])
        _collect(sums.numpy(force=True).reshape(len(sums), rows, -1), batch.places[:filled], out)
    return targets.unsorted(out)


@per_run
def _form(term: Compact, dimension: int) -> Form:
    like = torch.empty(dimension, dtype=torch.float64)
    return examine(term.kernel, like, declares=True, period=None)


def _formula(form: Form, gradient: bool, x: Tensor, sources: Sequence[Source]) -> Tensor:
    return tiled_sum(form.pairs, gradient, x, *sources[0])


def _share_in_reach(x: np.ndarray, y: np.ndarray, radius: float, period: float | None) -> float:
    """About what share of the pairs is closer than `radius`."""
    # Steps by the golden ratio, so that no order of the points lines up with the sample.
    rows, columns = (
        z[((np.arange(count) + offset) * 0.618034 % 1 * len(z)).astype(int)]
        for z, count, offset in zip((x, y), _SAMPLE, (0.5, 0.0), strict=True)
    )
    gaps = abs(rows.T[:, :, None] - columns.T[:, None, :])
    gaps = np.minimum(gaps, period - gaps) if period else gaps
    return float((np.square(gaps).sum(0) <= radius**2).mean())


def _tile_shape(targets_in_reach: float, sources_in_reach: float) -> tuple[int, int]:
    """Large cells share the cost of a list, but list more sources that are out of reach."""
    rows = 32 if targets_in_reach < 50 else 64 if targets_in_reach < 5000 else 256
    return rows, 48 if sources_in_reach < 50 else 96


@inline
def _gap(low: float, high: float, start: float, stop: float, period: float) -> float:
    """The distance between two intervals, on a circle if the period is finite."""
    return max(min(max(low - stop, start - high), period - max(high - start, stop - low)), 0.0)


@serial
def _list_near(lists: _Lists, low: np.ndarray, high: np.ndarray, work: np.ndarray) -> int:
    """List the sources within reach of a box in `work[0]`, and count them."""
    _, sources, columns, _, reach, period = lists
    squares = np.empty(_SCAN)
    count, height = 0, 1
    work[1, 0] = 0  # the stack of cells to visit
    while height:
        height -= 1
        cell = np.uint64(work[1, height])
        square = 0.0
        for k in range(len(low)):
            ends = sources.low[cell, k], sources.high[cell, k]
            square += _gap(low[k], high[k], *ends, period) ** 2
        start, stop, child = sources.start[cell], sources.stop[cell], sources.child[cell]
        if square > reach * reach:
            continue
        if child and stop - start > _SCAN:
            work[1, height], work[1, height + 1] = child + 1, child
            height += 2
            continue
        for first in range(start, stop, _SCAN):
            at, size = np.uint64(first), np.uint64(min(_SCAN, stop - first))
            squares[:] = 0.0
            for k in range(len(low)):
                least, most = low[k], high[k]
                for j in range(size):
                    z = columns[k, at + j]
                    squares[j] += _gap(least, most, z, z, period) ** 2
            for j in range(size):
                work[0, np.uint64(count)] = at + j
                count += squares[j] <= reach * reach
    return count


@serial
def _fill(lists: _Lists, cursor: np.ndarray, work: np.ndarray, tiles: _Tiles) -> int:
    """Fill the next tiles, and count them. Spare places repeat a point, with no weight.

    The `cursor` has the cell, its first target that is not done, the length of its list, and how
    much of that is done.
    """
    targets, (_, d, rows), columns = lists.targets, tiles.x.shape, tiles.y.shape[2]
    cell, first, count, done = cursor
    tile = 0
    while tile < len(tiles.x) and cell < len(targets.child):
        if done < count:
            last, taken = min(first + rows, targets.stop[cell]), min(columns, count - done)
            for k in range(d):
                for i in range(rows):
                    tiles.x[tile, k, i] = targets.points[np.uint64(min(first + i, last - 1)), k]
                for j in range(columns):
                    source = np.uint64(work[0, np.uint64(done + min(j, taken - 1))])
                    tiles.y[tile, k, j] = lists.columns[k, source]
            tiles.w[tile, taken:] = 0.0
            for j in range(taken):
                tiles.w[tile, j] = lists.weights[np.uint64(work[0, np.uint64(done + j)])]
            tiles.places[tile, 0], tiles.places[tile, 1] = first, last
            tile, done = tile + 1, done + taken
        elif count and first + rows < targets.stop[cell]:  # equal points have overfilled the cell
            first, done = first + rows, 0
        else:
            cell, count, done = cell + 1, 0, 0
            if cell < len(targets.child) and not targets.child[cell]:
                first, low, high = targets.start[cell], targets.low[cell], targets.high[cell]
                count = _list_near(lists, low, high, work)
    cursor[0], cursor[1], cursor[2], cursor[3] = cell, first, count, done
    return tile


@serial
def _collect(sums: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Add the sums of each tile to the targets that it stands for."""
    for tile in range(len(places)):
        first, last = places[tile]
        for i in range(last - first):
            for k in range(out.shape[1]):
                out[first + i, k] += sums[tile, i, k]
