"""Points sorted into nested boxes, which are small where the points are dense."""

from typing import NamedTuple

import numpy as np

from stochflow.jit import serial


class Tree(NamedTuple):
    """A k-d tree. Cell 0 is the root, and the cells are listed level by level.

    Cell c holds `points[start[c]:stop[c]]`, which just fit between `low[c]` and `high[c]`. Its
    children are `child[c]` and the next cell, or it is a leaf and `child[c]` is 0.
    """

    points: np.ndarray
    order: np.ndarray
    """Where each of the sorted points stood in the input."""
    start: np.ndarray
    stop: np.ndarray
    child: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def leaves(self) -> np.ndarray:
        """The cells without children, in the order of their points."""
        cells = np.flatnonzero(self.child == 0)
        return cells[self.start[cells].argsort()]

    def generations(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The cells of each level below the root, with the parent of each."""
        levels, cells = [], np.zeros(1, np.int64)
        while len(parents := cells[self.child[cells] > 0]):
            cells = self.child[parents[0]] + np.arange(2 * len(parents))
            levels.append((cells, parents.repeat(2)))
        return levels

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """One row for each of the sorted points, put back in the order of the input."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return values.take(places, 0)


def build_tree(points: np.ndarray, leaf_size: int | np.ndarray) -> Tree:
    """Halve the longest side of each box until it holds `leaf_size` points, or only equal ones.

    The points `[N, d]` must be finite. The size may be given for each of them.
    """
    (n, d), points = points.shape, np.array(points, np.float64, order="C")
    start, stop, child = np.empty((3, 2 * n), np.int64)
    low, high = np.empty((2, 2 * n, d))
    tree = Tree(points, np.arange(n), start, stop, child, low, high)
    cells = _split(tree, np.broadcast_to(leaf_size, n).astype(np.int32))
    return Tree(tree.points, tree.order, *(column[:cells].copy() for column in tree[2:]))


@serial
def _split(tree: Tree, leaf_sizes: np.ndarray) -> int:
    """Fill the tree, and return the number of its cells."""
    points, order, start, stop, child, low, high = tree
    start[0], stop[0] = 0, len(points)
    cell, cells = 0, 1
    while cell < cells:
        first, last, axis = np.uint64(start[cell]), np.uint64(stop[cell]), 0
        for k in range(points.shape[1]):
            least = most = points[first, k]
            for i in range(first, last):
                least, most = min(least, points[i, k]), max(most, points[i, k])
            low[cell, k], high[cell, k] = least, most
            if most - least > high[cell, axis] - low[cell, axis]:
                axis = k
        least, most, child[cell] = low[cell, axis], high[cell, axis], 0
        if stop[cell] - start[cell] > leaf_sizes[order[first]] and least < most:
            middle = least / 2 + most / 2
            middle, edge = middle if least <= middle < most else least, first
            for i in range(first, last):  # every point is swapped, since a branch costs more
                is_left = points[i, axis] <= middle
                for k in range(points.shape[1]):
                    points[i, k], points[edge, k] = points[edge, k], points[i, k]
                order[i], order[edge] = order[edge], order[i]
                edge += np.uint64(is_left)
            start[cells], stop[cells], start[cells + 1], stop[cells + 1] = first, edge, edge, last
            child[cell] = cells
            cells += 2
        cell += 1
    return cells
