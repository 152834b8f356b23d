"""Moves work out of the loops that it does not depend on.

In a loop over partners j inside a loop over particles i, a function of j alone would be computed
N times too often. It becomes a table, filled by a loop of its own. The same rule moves a layer
of a network out of the next layer's loop, and a function of the data out of the loop over steps.
"""

import math

import torch

from stochflow.compiler.graph.algebra import Graph
from stochflow.compiler.graph.buffers import Buffer, Sizes, access, padded, terms_of
from stochflow.compiler.graph.indices import Index, along, combined
from stochflow.compiler.graph.nodes import FUNCTIONS, LOOPS, REDUCTIONS, Node, in_order

Nest = tuple[Node, ...]
"""The loops around a node, outermost first: the step, the row axis, and then inner ones."""

CHEAP = 2
"""So few operations are repeated rather than stored."""

MAX_TABLE = 2**22
"""The entries of a table over several axes. One over a single axis may have any length."""

_MAX_TOTALS = 2**14  # each is a vector of accumulators, and together they should stay in cache
_DEAR_NUMBER = 24  # operations
_BARE = 6  # operations in the term of a sum that counts as a matrix product


def hoisted(statement: Node, sizes: Sizes) -> Node:
    """The same statement, with tables and with sums over particles as totals."""
    return _Hoister(statement.graph, sizes).place(statement, (statement.graph.step,))


def table_for(
    role: str, dtype: torch.dtype, axes: Nest, live: bool, sizes: Sizes, graph: Graph
) -> tuple[Buffer, list[int], Index]:
    """A buffer with an entry for each value of the axes, their strides, and a replica's start."""
    lengths = [axis.extent for axis in axes]
    if role == "shared":
        lengths[0] = padded(lengths[0])
    strides, size = [math.prod(lengths[:k]) for k in range(len(axes))], math.prod(lengths)
    if role == "local" or not live or sizes.replicas is None:
        return Buffer(role, dtype, size, live), strides, 0
    start = combined(0, [(along(graph.counter("replica", sizes.replicas)), size)])
    return Buffer(role, dtype, size * sizes.replicas, live), strides, start


def entry(axes: Nest, strides: list[int], start: Index) -> Index:
    """The place in a table of these values of its axes."""
    return combined(0, [(start, 1), *zip(map(along, axes), strides, strict=True)])


def cost(node: Node, limit: int) -> int:
    """The operations that a node takes, counted up to a little past `limit`."""
    total = 0

    def descend(part: Node) -> bool:
        return total <= limit and part.op != "load"

    for part in in_order([node], descend):
        if part.op in FUNCTIONS or part.op in LOOPS:
            return limit + 1
        total += bool(part.args) and part.op != "load"
    return total


class _Hoister:
    def __init__(self, graph: Graph, sizes: Sizes) -> None:
        self.graph, self.sizes = graph, sizes
        self._placed: dict[tuple[Node, Nest], Node] = {}
        self._tables: dict[tuple[Node, Nest], tuple[Buffer, list[int], Index, Node]] = {}

    def place(self, node: Node, nest: Nest) -> Node:
        if not node.args:
            return node
        while nest and nest[-1] not in node.axes:
            nest = nest[:-1]
        if (placed := self._placed.get((node, nest))) is None:
            placed = self._placed[node, nest] = self._decide(node, nest)
        return placed

    def _decide(self, node: Node, nest: Nest) -> Node:
        if node.dtype is None or node.op == "clamp":
            return self._in_place(node, nest)
        loops = [axis for axis in nest if axis is not self.graph.step]
        if node.op in REDUCTIONS and self._is_total(node, loops):
            return self._total(node, tuple(axis for axis in loops if axis in node.axes))
        if len(node.axes) < len(nest) and (self._is_gathered(node, loops) or not _cheap(node)):
            depth = next(k for k, axis in enumerate(nest) if axis not in node.axes)
            own = tuple(axis for axis in nest[depth:] if axis in node.axes)
            if len(own) == 1 or math.prod(axis.extent for axis in own) <= MAX_TABLE:
                return self._table(node, nest[:depth], own)
        if len(loops) > 1 and len(node.axes) == len(nest) and self._is_product(node, nest):
            return self._table(node, nest[:-1], nest[-1:])
        return self._in_place(node, nest)

    def _in_place(self, node: Node, nest: Nest) -> Node:
        if node.op in LOOPS:
            axis, body = node.args
            inner = (*(outer for outer in nest if outer is not axis), axis)
            return self.graph.rebuilt(node, (axis, self.place(body, inner)))
        parts = (self.place(part, nest) for part in node.args)
        if self.graph.step in node.axes:
            parts = (self._once(part) if _is_dear_number(part) else part for part in parts)
        return self.graph.rebuilt(node, tuple(parts))

    def _once(self, number: Node) -> Node:
        """A number that no step changes is worked out before them, and not by every task."""
        if (number, ()) not in self._tables:
            buffer = Buffer("shared", number.dtype, 1, False)
            self._tables[number, ()] = buffer, [], 0, access(self.graph, "store", buffer, 0, number)
        buffer, _, _, writer = self._tables[number, ()]
        return access(self.graph, "load", buffer, 0, writer)

    def _is_gathered(self, node: Node, loops: list[Node]) -> bool:
        """Whether it is a load from a different place for each particle, and not from a row."""
        return node.op == "load" and any(
            loops[0] in atom.axes and (atom is not loops[0] or coefficient != 1)
            for atom, coefficient in terms_of(node)
        )

    def _is_total(self, node: Node, loops: list[Node]) -> bool:
        """Whether the sum's own axis should be the one that runs along rows."""
        particles = self.sizes.particles
        own = [axis.extent for axis in loops if axis in node.axes]
        over_particles = node.args[0].extent == particles and particles not in own
        return not own or (over_particles and math.prod(own) <= _MAX_TOTALS)

    def _is_product(self, node: Node, nest: Nest) -> bool:
        """A bare sum gets a loop of its own, in which a back end can work on several at once."""
        if node.op != "sum":
            return False
        return cost(self._in_place(node, nest).args[1], _BARE) <= _BARE

    def _table(self, node: Node, outer: Nest, axes: Nest) -> Node:
        shared = all(axis is self.graph.step for axis in outer)
        if shared:
            particles = self.sizes.particles
            axes = tuple(sorted(axes, key=lambda axis: (axis.extent != particles, -axis.extent)))
        node, own = self._canonical(node, axes, outer)
        if (node, outer) not in self._tables:
            nest, live = (*outer, *own), self.graph.step in node.axes
            role = "shared" if shared else "local"
            buffer, strides, start = table_for(role, node.dtype, own, live, self.sizes, self.graph)
            product = len(own) == 1 and not shared and self._is_product(node, nest)
            value = self._in_place(node, nest) if product else self.place(node, nest)
            writer = access(self.graph, "store", buffer, entry(own, strides, start), value)
            for axis in reversed(own):
                writer = self.graph.each(axis, writer, product=product)
            self._tables[node, outer] = buffer, strides, start, writer
        buffer, strides, start, writer = self._tables[node, outer]
        return access(self.graph, "load", buffer, entry(axes, strides, start), writer)

    def _total(self, node: Node, axes: Nest) -> Node:
        term, own = self._canonical(node.args[1], (node.args[0], *axes), ())
        key = (self.graph.node(node.op, node.dtype, (own[0], term)), ())
        if key not in self._tables:
            live = self.graph.step in node.axes
            buffer, strides, start = table_for(
                "total", torch.float64, own[1:], live, self.sizes, self.graph
            )
            buffer.source = node.op
            value = self.place(term, (*[self.graph.step] * live, *own))
            writer = access(self.graph, "accumulate", buffer, entry(own[1:], strides, 0), value)
            for axis in reversed(own):
                writer = self.graph.each(axis, writer)
            self._tables[key] = buffer, strides, start, writer
        buffer, strides, start, writer = self._tables[key]
        total = access(self.graph, "load", buffer, entry(axes, strides, start), writer)
        return total.to(node.dtype)

    def _canonical(self, node: Node, axes: Nest, outer: Nest) -> tuple[Node, Nest]:
        """The node with the first names that are free for its axes, so that equal tables merge."""
        names = list(axes)
        for k in range(len(names)):
            old = names[k]
            new = self.graph.axis(old.extent, frozenset([*outer, *names[:k]]))
            if new is not old:
                swapped = {old: new, new: old}
                names = [swapped.get(axis, axis) for axis in names]
                node = self._renamed(node, swapped)
        return node, tuple(names)

    def _renamed(self, node: Node, names: dict[Node, Node]) -> Node:
        def varies(part: Node) -> bool:
            return not part.axes.isdisjoint(names)

        done = dict(names)
        for part in in_order([node], varies):
            if part.args and varies(part):
                done[part] = self.graph.rebuilt(part, tuple(done.get(a, a) for a in part.args))
        return done.get(node, node)


def _is_dear_number(node: Node) -> bool:
    is_number = not node.axes and node.dtype is not None and node.op != "clamp"
    return is_number and cost(node, _DEAR_NUMBER) > _DEAR_NUMBER


def _cheap(node: Node) -> bool:
    return cost(node, CHEAP) <= CHEAP
