"""Arrays that are formulas for their elements, and how those become nodes.

Nothing is computed for an array until one of its elements is asked for, at an index that may
hold loop variables. So an `[N, N, d]` array that is only summed never exists.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import torch

from stochflow.compiler.graph.algebra import Graph
from stochflow.compiler.graph.buffers import SHORT, Buffer, Layout, Sizes, access
from stochflow.compiler.graph.indices import (
    Affine,
    Index,
    along,
    as_node,
    axes_of,
    bounds,
    clamped,
    combined,
    shifted,
)
from stochflow.compiler.graph.nodes import Node

Position = tuple[Index, ...]
Formula = Callable[["Lowering", Position], Node]

_Body = Callable[[Index, frozenset[Node]], Node]


@attrs.define(eq=False)
class Array:
    """`formula` gives an element from those of the `parents`. `origin` says how it was made."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    formula: Formula
    parents: Sequence["Array"] = ()
    live: bool = False
    origin: Any = None

    def __attrs_post_init__(self) -> None:
        self.live = self.live or any(parent.live for parent in self.parents)


def ancestors(arrays: Sequence[Array]) -> Iterator[Array]:
    """The arrays and all that they are made from."""
    stack, seen = list(arrays), set(arrays)
    while stack:
        yield (array := stack.pop())
        stack += [parent for parent in array.parents if not (parent in seen or seen.add(parent))]  # type: ignore[func-returns-value]


def stored(buffer: Buffer, shape: tuple[int, ...], strides: Sequence[int]) -> Array:
    """The array that lies in a buffer."""

    def formula(lowering: Lowering, at: Position) -> Node:
        index = combined(0, zip(at, strides, strict=True))
        return access(lowering.graph, "load", buffer, index)

    return Array(shape, buffer.dtype, formula, live=buffer.live, origin=buffer)


class _Split(Exception):
    """Asks the loop over `axis` to be cut in two `at` a point, or to be nested `by` a factor."""

    def __init__(self, axis: Node, *, at: int = 0, by: int = 0) -> None:
        self.axis, self.at, self.by = axis, at, by


class Lowering:
    """Turns arrays into the nodes of one graph. Axes up to `short` are written out."""

    def __init__(self, sizes: Sizes, short: int = SHORT) -> None:
        self.graph, self.sizes, self.short = Graph(), sizes, short
        self.replaced: dict[Array, Array] = {}
        self._elements: dict[tuple[Array, Position], Node] = {}
        self._rows = {sizes.particles}  # loops of these extents run along rows, and stay whole

    def element(self, array: Array, at: Position) -> Node:
        """One element."""
        node = self._elements.get((array, at))
        if node is None:
            node = self.replaced.get(array, array).formula(self, at).to(array.dtype)
            self._elements[array, at] = node
        return node

    def broadcast(self, array: Array, at: Position) -> Node:
        """An element of the array, as it is seen from a shape that it broadcasts to."""
        shape = array.shape
        own = at[len(at) - len(shape) :]
        if 1 in shape:
            own = tuple(0 if extent == 1 else i for extent, i in zip(shape, own, strict=True))
        return self.element(array, own)

    def reduce(self, op: str, extents: Sequence[int], at: Position, term: Callable) -> Node:
        """The "sum" or "max" of `term(*indices)` over a box, for the element at `at`."""
        combine = operator.add if op == "sum" else lambda a, b: a.apply("maximum", b)
        order = sorted(range(len(extents)), key=lambda k: extents[k] != self.sizes.particles)
        bind = functools.partial(self.graph.reduce, op)
        loop = functools.partial(self._loop, bind, functools.partial(functools.reduce, combine))
        return _nest(loop, extents, order, {}, axes_of(at), term)

    def each(self, layout: Layout, statement: Callable[..., Node]) -> Node:
        """`statement(*indices)` for every element of one replica, with the rows outermost."""
        graph, shape = self.graph, layout.shape
        fixed: dict[int, Index] = {}
        if layout.by_replica:
            fixed[0] = along(graph.counter("replica", shape[0]))
        if layout.lane is not None:
            fixed[layout.lane] = along(row := graph.axis(shape[layout.lane]))
            self._rows.add(row.extent)
        order = [k for k in range(len(shape)) if k not in fixed]
        loop = functools.partial(self._loop, graph.each, graph.group)
        body = _nest(loop, shape, order, fixed, axes_of(fixed.values()), statement)
        return body if layout.lane is None else graph.each(row, body)

    def _loop(
        self, bind: Callable, join: Callable, extent: int, taken: frozenset[Node], body: _Body
    ) -> Node:
        if extent <= self.short:
            return join([body(k, taken) for k in range(extent)])
        axis = self.graph.axis(extent, taken)
        try:
            return bind(axis, body(along(axis), taken | axis.axes))
        except _Split as split:
            if split.axis is not axis:
                raise
            at, by = split.at, split.by
        loop = functools.partial(self._loop, bind, join)
        if at:
            rest = loop(extent - at, taken, lambda k, inner: body(shifted(k, at), inner))
            return join([loop(at, taken, body), rest])

        def block(p: Index, outer: frozenset[Node]) -> Node:
            return loop(by, outer, lambda q, inner: body(combined(0, [(p, by), (q, 1)]), inner))

        return loop(extent // by, taken, block)

    def _splittable(self, atom: Node) -> bool:
        return atom.op == "axis" and atom.extent not in self._rows

    def value(self, index: Index) -> Node:
        """An index as an integer value."""
        return self.graph.constant(index, torch.int64) if isinstance(index, int) else as_node(index)

    def within(self, index: Index, extent: int) -> tuple[Node, Index]:
        """Whether the index lies in `range(extent)`, and an index that is safe to read."""
        low, high = bounds(index)
        if high < 0 or low >= extent or (low >= 0 and high < extent):
            return self.graph.constant(0 <= low < extent, torch.bool), index
        assert isinstance(index, Affine)
        (atom, coefficient), *others = index.terms
        if not others and abs(coefficient) == 1 and self._splittable(atom):
            edge = 0 if low < 0 else extent
            at = edge - index.offset if coefficient > 0 else index.offset - edge + 1
            raise _Split(atom, at=at)
        value = as_node(index)
        inside = value.equals(0) if extent == 1 else (value >= 0) & (value < extent)
        return inside, 0 if extent == 1 else clamped(value, extent)

    def divide(self, index: Index, by: int) -> tuple[Index, Index]:
        """The quotient and remainder of an index that is not negative."""
        if isinstance(index, int):
            return divmod(index, by)
        whole = [(along(atom), c // by) for atom, c in index.terms if c % by == 0]
        rest = combined(index.offset, [(along(atom), c) for atom, c in index.terms if c % by])
        low, high = bounds(rest)
        if low // by == high // by:
            return combined(low // by, whole), shifted(rest, -(low // by) * by)
        assert isinstance(rest, Affine)
        for atom, c in rest.terms:
            period = by // c if c > 0 and by % c == 0 else atom.extent
            if self._splittable(atom) and period < atom.extent and atom.extent % period == 0:
                raise _Split(atom, by=period)
        value = as_node(index)
        quotient = value.apply("quotient", by)
        return clamped(quotient, bounds(index)[1] // by + 1), clamped(value - quotient * by, by)


def _nest(
    loop: Callable[[int, frozenset[Node], _Body], Node],
    extents: Sequence[int],
    order: Sequence[int],
    fixed: dict[int, Index],
    taken: frozenset[Node],
    innermost: Callable[..., Node],
) -> Node:
    """One loop for each dimension in `order`, the first outermost."""
    if not order:
        return innermost(*(fixed[k] for k in range(len(extents))))

    def body(index: Index, inner: frozenset[Node]) -> Node:
        return _nest(loop, extents, order[1:], fixed | {order[0]: index}, inner, innermost)

    return loop(extents[order[0]], taken, body)
