"""How a pass is spread over the threads of a GPU.

A program takes a tile of rows, which as a rule are particles, and each thread takes one of them.
Where an inner loop is long, the tile has columns too, as in attention: the threads share that
loop, and each works on several rows with every partner that it loads. A sum of a row's factor times
a column's factor is then a matrix product.
"""

import functools
import operator
from typing import NamedTuple

from stochflow.compiler.graph.nodes import Node
from stochflow.compiler.graph.schedule import Loop

# Chosen from the registers and instructions of builds for an H100, and not from timings.
_THREADS = 128
_WARP = 32
_ROWS_A_THREAD = 4  # in a tile with columns
_LONG = 512  # iterations, from which a loop is shared however many rows there are
_FEW_ROWS = 2**14  # do not fill the card by themselves
_SHORTEST_PRODUCT = 16
WHOLE_PRODUCT = 128  # terms that one instruction takes
_PRODUCT_ROWS, _PRODUCT_COLUMNS, _PRODUCT_DEPTH = 32, 64, 32


class Tile(NamedTuple):
    """`across` holds the loops whose iterations lie across the columns.

    A matrix product takes `depth` of its terms at a time.
    """

    rows: int
    columns: int = 1
    warps: int = _THREADS // _WARP
    across: frozenset[Loop] = frozenset()
    depth: int = 0

    def shape(self, rows: int = 1, columns: int = 1) -> tuple[int, ...]:
        """The shape of a value with so many rows and columns."""
        return (rows, columns) if self.across else (rows,)


def tile_for(loop: Loop, replicas: int) -> Tile:
    """The tile of a pass."""
    if loop.axis is None:
        return Tile(1, warps=1)
    if products := _products(loop, loop.axis):
        across = frozenset([*products, *_long_loops(loop, _WARP, products)])
        return Tile(_PRODUCT_ROWS, _PRODUCT_COLUMNS, across=across, depth=_PRODUCT_DEPTH)
    if long := _long_loops(loop, _WARP if loop.extent * replicas < _FEW_ROWS else _LONG, []):
        return Tile(_ROWS_A_THREAD * _THREADS // _WARP, _WARP, across=frozenset(long))
    return Tile(_THREADS)


def factors(loop: Loop, row: Node, column: Node) -> list[tuple[Node, Node]] | None:
    """If all that the loop computes is matrix products, the left and right factor of each."""
    if loop.loops or loop.statements or loop.extent < _SHORTEST_PRODUCT:
        return None
    found = []
    for goal in loop.goals:
        parts = _separated(goal.args[1], row, column) if goal.op == "sum" else []
        left = [part for part in parts if row in part.axes]
        right = [part for part in parts if row not in part.axes]
        if not (left and right) or any(column in part.axes for part in left):
            return None
        found.append((functools.reduce(operator.mul, left), functools.reduce(operator.mul, right)))
    return found if all(column in right.axes for _, right in found) else None


def _separated(term: Node, row: Node, column: Node) -> list[Node]:
    if term.op != "mul" or not {row, column} <= term.axes:
        return [term]
    return [part for argument in term.args for part in _separated(argument, row, column)]


def _products(outer: Loop, row: Node) -> list[Loop]:
    """The outermost loops that run over the columns of a matrix product."""
    found = []
    for loop in outer.loops:
        is_wide = loop.extent >= _SHORTEST_PRODUCT
        if is_wide and loop.axis and any(factors(inner, row, loop.axis) for inner in loop.loops):
            found.append(loop)
        else:
            found += _products(loop, row)
    return found


def _long_loops(outer: Loop, least: int, taken: list[Loop]) -> list[Loop]:
    """The longest loop of each nest that has none of those `taken`, if it is long enough."""
    found = []
    for loop in outer.loops:
        nested = [*loop.within()]
        if loop.extent >= max(least, *(x.extent for x in nested)) and set(taken).isdisjoint(nested):
            found.append(loop)
        elif loop not in taken:
            found += _long_loops(loop, least, taken)
    return found
