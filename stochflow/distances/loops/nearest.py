"""The k nearest neighbours: by a k-d tree, or by matrix products in many dimensions.

A candidate is one integer: the bits of its squared distance, with its index in the lowest ones.
Such keys sort as the distances do, and keep them to a relative N · 2⁻⁵¹.
"""

import math

import numba
import numpy as np
import torch

from stochflow.distances.loops.multiply import dots, squares
from stochflow.jit import inline, reduction, serial
from stochflow.numerics.compiled import Loop, share

Tree = tuple[np.ndarray, np.ndarray, np.ndarray]

_LEAF = 32  # Points in a leaf. A leaf of queries moves through the tree together, in vectors.
_FEW = 400  # Up to here, it is quickest to measure all pairs.
_SAMPLE = 9  # Points that choose each split.
_FAR = int(np.float64(math.inf).view(np.int64))


def nearest(
    y: np.ndarray, x: np.ndarray, k: int, period: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of x: the squared distance to its k-th nearest row of y, and the k indices.

    If `x is y`, a point is not its own neighbour. On a torus, the points lie within one period.
    """
    (n, d), own, mask = y.shape, x is y, (1 << len(y).bit_length()) - 1
    if period is None and max(n, len(x)) <= _FEW:
        keys = _among_few(y, x, k + own, mask)
    # A tree prunes little unless it has more levels than there are coordinates.
    elif period is None and d > 5 and n < 2 ** min(60, _spanned(y) + 8):
        keys = _by_products(y, x, k + own, mask)
    else:
        tree, keys = _tree(y), np.empty((len(x), k + own), np.int64)
        _search(20.0 * k * x.size, tree, tree if own else _tree(x), period or math.inf, mask, keys)
    return (keys[:, -1] & ~mask).view(float), keys[:, own:] & mask


def _spanned(y: np.ndarray) -> int:
    """The directions that hold nearly all of the variance. Few points are not worth the look."""
    if len(y) < 20_000 or not np.isfinite(some := y[:: len(y) // 1000]).all():
        return y.shape[1]
    variances = np.linalg.eigvalsh(np.cov(some.T))
    return int((variances.cumsum() > 1e-3 * variances.sum()).sum())


@inline
def _key(square: float, index: int, mask: int) -> np.int64:
    return np.float64(square).view(np.int64) & ~mask | index


@inline
def _reach(key: int, mask: int) -> float:
    return np.int64(key & ~mask).view(np.float64)


@inline
def _admit(bits: np.ndarray, index: int, mask: int, best: np.ndarray) -> None:
    """Sort a point into each column of `best`, given the bits of its squared distances."""
    for lane in range(len(bits)):
        bits[lane] = bits[lane] & ~mask | index
    for rank in range(len(best)):
        for lane in range(len(bits)):
            a, b = best[rank, lane], bits[lane]
            best[rank, lane], bits[lane] = min(a, b), max(a, b)


@serial
def _among_few(y: np.ndarray, x: np.ndarray, k: int, mask: int) -> np.ndarray:
    lanes = -(-len(x) // _LEAF) * _LEAF
    # The spare columns keep the rows apart in the cache.
    columns, best = np.zeros((x.shape[1], lanes + 8)), np.full((k, lanes), _FAR)
    for i in range(len(x)):
        for axis in range(x.shape[1]):
            columns[axis, i] = x[i, axis]
    tile = np.empty((len(y), lanes))
    squares((y, columns[:, :lanes], tile))
    bits = tile.view(np.int64)
    for j in range(len(y)):
        _admit(bits[j], j, mask, best)
    return best.T[: len(x)]


@inline
def _split(table: np.ndarray, start: int, stop: int, sample: np.ndarray, goes: np.ndarray) -> int:
    """Partition a run of points near the median of its widest coordinate."""
    stride, widest, axis = (stop - start) // _SAMPLE, -1.0, 0
    for k in range(len(table) - 1):
        low = high = table[k, start]
        for i in range(start, stop, stride):
            low, high = min(low, table[k, i]), max(high, table[k, i])
        if high - low > widest:
            widest, axis = high - low, k
    for i in range(_SAMPLE):
        sample[i] = table[axis, start + i * stride]
    pivot = -math.inf
    for value in sample:
        rank = 0
        for other in sample:
            rank += other < value
        pivot = max(value, pivot) if rank <= _SAMPLE // 2 else pivot
    first, last = np.uint64(start), np.uint64(stop)
    for i in range(first, last):  # ties go to both sides
        goes[i] = (table[axis, i] < pivot) | ((table[axis, i] == pivot) & (i & np.uint64(1)))
    for k in range(len(table)):
        middle = first
        for i in range(first, last):
            table[k, i], table[k, middle] = table[k, middle], table[k, i]
            middle += np.uint64(goes[i])
    return int(np.int64(middle)) if first < middle < last else (start + stop) // 2


@serial
def _tree(y: np.ndarray) -> Tree:
    """The points as columns, each above its index; the nodes; and each node's bounding box.

    A node is `(start, stop, child)`: its run of columns, and the first of its two children.
    """
    n, d = y.shape
    table, nodes = np.empty((d + 1, n)), np.empty((2 * n, 3), np.int64)
    for i in range(n):
        table[d, i] = i
        for k in range(d):
            table[k, i] = y[i, k]
    sample, goes = np.empty(_SAMPLE), np.empty(n, np.uint8)
    nodes[0, 0], nodes[0, 1], node, count = 0, n, 0, 1
    while node < count:
        start, stop, nodes[node, 2] = nodes[node, 0], nodes[node, 1], 0
        if stop - start > _LEAF:
            nodes[count, 1] = nodes[count + 1, 0] = _split(table, start, stop, sample, goes)
            nodes[count, 0], nodes[count + 1, 1], nodes[node, 2] = start, stop, count
            count += 2
        node += 1
    boxes = np.empty((count, 2, d))
    for node in range(count - 1, -1, -1):
        child = nodes[node, 2]
        for k in range(d):
            low, high = math.inf, -math.inf
            for i in range(child, child + 2) if child else range(nodes[node, 0], nodes[node, 1]):
                low = min(low, boxes[i, 0, k] if child else table[k, i])
                high = max(high, boxes[i, 1, k] if child else table[k, i])
            boxes[node, 0, k], boxes[node, 1, k] = low, high
    return table, nodes[:count], boxes


@inline
def _gap(x: float, low: float, high: float, period: float) -> float:
    """The squared distance from x to an interval. On a line the period is infinite."""
    near, far = (low - x, x - high) if low - x > x - high else (x - high, low - x)
    gap = near if near < period + far else period + far
    return gap * gap if gap > 0 else 0.0


@serial
def _search_some(
    first: int, last: int, tree: Tree, queries: Tree, period: float, mask: int, keys: np.ndarray
) -> None:
    """Fill the keys of the leaves of queries that start in a range of columns."""
    (table, nodes, boxes), (asking, groups, _) = tree, queries
    d, k = len(table) - 1, keys.shape[1]
    lanes = min(table.size, 1) * _LEAF  # a constant would be unrolled, and not vectorised
    x, best = np.empty((d, lanes)), np.empty((k, lanes), np.int64)
    row, waiting = np.empty(lanes), np.empty(len(nodes), np.int64)
    bits = row.view(np.int64)
    for group in range(len(groups)):
        start, count = groups[group, 0], groups[group, 1] - groups[group, 0]
        if groups[group, 2] or not first <= start < last:
            continue
        for lane in range(lanes):
            for axis in range(d):
                x[axis, lane] = asking[axis, start + min(lane, count - 1)]
            for rank in range(k):
                best[rank, lane] = _FAR
        waiting[0], depth = 0, 1
        while depth:
            depth -= 1
            node, wanted = waiting[depth], False
            for axis in range(d):
                low, high = boxes[node, 0, axis], boxes[node, 1, axis]
                for lane in range(lanes):
                    gap = _gap(x[axis, lane], low, high, period)
                    row[lane] = gap + (row[lane] if axis else 0.0)
            for lane in range(lanes):
                wanted |= row[lane] < _reach(best[k - 1, lane], mask)
            child = nodes[node, 2]
            if wanted and child:
                lead = 0.0
                for axis in range(d):
                    at = x[axis, 0]
                    lead += _gap(at, boxes[child, 0, axis], boxes[child, 1, axis], period)
                    lead -= _gap(at, boxes[child + 1, 0, axis], boxes[child + 1, 1, axis], period)
                waiting[depth], waiting[depth + 1] = child + (lead <= 0), child + (not lead <= 0)
                depth += 2
                continue
            for j in range(nodes[node, 0], nodes[node, 1] if wanted else 0):
                index = int(table[d, j])
                for axis in range(d):
                    at = table[axis, j]
                    for lane in range(lanes):
                        gap = abs(x[axis, lane] - at)
                        gap = gap if gap < period - gap else period - gap
                        row[lane] = gap * gap + (row[lane] if axis else 0.0)
                nearer = d < 3  # in the plane, the test would cost more than it saves
                for lane in range(0 if nearer else lanes):
                    nearer |= bits[lane] < best[k - 1, lane]
                if nearer:
                    _admit(bits, index, mask, best)
        for lane in range(count):
            for rank in range(k):
                keys[int(asking[d, start + lane]), rank] = best[rank, lane]


@Loop
def _search(
    threads: int, tree: Tree, queries: Tree, period: float, mask: int, keys: np.ndarray
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(keys), thread, threads)
        _search_some(first, last, tree, queries, period, mask, keys)


def _by_products(y: np.ndarray, x: np.ndarray, k: int, mask: int) -> np.ndarray:
    """Products in float32 bound each distance from below. Only the survivors are measured."""
    d, centre, side = x.shape[1], y.mean(0), 128
    scale = 1 / (max(x.max(), y.max()) - min(x.min(), y.min()) or 1)

    def blocks(z: np.ndarray) -> np.ndarray:
        table = np.zeros((-(-len(z) // side) * side, d + 2), np.float32)
        table[: len(z), :d] = (z - centre) * scale
        table[:, d] = np.vecdot(table, table) * (1 - 4e-7 * (d + 4)) - 1e-30  # covers all rounding
        table[:, d + 1] = 1
        return table.reshape(-1, side, d + 2)

    rows = blocks(x)
    columns = np.take((rows if x is y else blocks(y)).mT, np.r_[:d, d + 1, d], 1)
    columns[:, :d] *= -2
    keys = np.full((torch.get_num_threads(), len(x), k), _FAR)
    _filter(0.02 * x.size * len(y), y, x, rows, columns, scale**2, x is y, mask, keys)
    return np.sort(np.hstack(list(keys)))[:, :k]


@reduction
def _filter_some(
    blocks: range,
    y: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    unit: float,
    own: bool,
    mask: int,
    keys: np.ndarray,
) -> None:
    """Among its `own` points, a block of pairs serves its mirror image too."""
    side, last = rows.shape[1], keys.shape[1] - 1
    bounds = np.empty((side, side), np.float32)
    limits = np.full((len(rows) + 1, side), -math.inf, np.float32)  # the last row admits nothing
    limits.reshape(-1)[: len(x)] = math.inf

    def offer(i: int, j: int, square: float) -> None:
        key = _key(square, j, mask)
        for rank in range(last + 1):
            keys[i, rank], key = min(keys[i, rank], key), max(keys[i, rank], key)
        reach = _reach(keys[i, last], mask)
        limits[i // side, i % side] = reach * unit if reach else -math.inf

    for block in blocks:
        for other in range(block if own else 0, len(columns)):
            dots((rows[block], columns[other], bounds))
            mirror = other if own and other > block else len(rows)
            for a in range(min(side, len(x) - block * side)):
                hit, limit, i = False, limits[block, a], block * side + a
                for b in range(side):
                    hit |= (bounds[a, b] < limit) | (bounds[a, b] < limits[mirror, b])
                for b in range(min(side, len(y) - other * side) if hit else 0):
                    if bounds[a, b] < limits[block, a] or bounds[a, b] < limits[mirror, b]:
                        j, square = other * side + b, 0.0
                        for axis in range(x.shape[1]):
                            gap = x[i, axis] - y[j, axis]
                            square += gap * gap
                        offer(i, j, square)
                        if mirror == other and own:
                            offer(j, i, square)


@Loop
def _filter(
    threads: int,
    y: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    unit: float,
    own: bool,
    mask: int,
    keys: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        blocks = range(np.int64(thread), len(rows), threads)
        _filter_some(blocks, y, x, rows, columns, unit, own, mask, keys[thread])
