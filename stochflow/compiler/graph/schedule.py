"""Orders the loops of a graph, and fuses those that can run together.

A loop directly inside the step is a pass over the particles. A total ends a pass, since nothing
can use it until every particle has been seen.
"""

import math
from collections.abc import Iterator

import attrs

from stochflow.compiler.graph.buffers import Sizes, access
from stochflow.compiler.graph.hoisting import cost, entry, hoisted, table_for
from stochflow.compiler.graph.nodes import FUNCTIONS, LOOPS, REDUCTIONS, Node

MAX_KEPT = 2**21
"""The numbers that one value may occupy so that a later loop need not compute it again. A value
for each coordinate of each particle is kept at any size."""

_CACHED = 2**18  # numbers that stay in the cache, beside the state
_FEW = 4  # operations


@attrs.define(eq=False)
class Loop:
    """A loop that computes its `goals`: sums, maxima and `each` statements over its `axis`.

    An iteration runs the inner `loops` and then the `statements`. Values are computed where they
    are first needed, but those in `recalled` are loaded from where an earlier loop left them.
    """

    axis: Node | None
    parent: "Loop | None"
    goals: list[Node] = attrs.Factory(list)
    loops: list["Loop"] = attrs.Factory(list)
    statements: list[Node] = attrs.Factory(list)
    recalled: dict[Node, Node] = attrs.Factory(dict)
    operations: int = 0

    def outwards(self) -> Iterator["Loop"]:
        """This loop and those around it."""
        loop: Loop | None = self
        while loop is not None:
            yield loop
            loop = loop.parent

    def within(self) -> Iterator["Loop"]:
        """This loop and all those inside it."""
        yield self
        for loop in self.loops:
            yield from loop.within()

    @property
    def extent(self) -> int:
        """The number of iterations."""
        return 1 if self.axis is None else self.axis.extent

    def passes(self) -> list["Loop"]:
        """Its inner loops, and then a pass without an axis for its own statements."""
        own = Loop(None, self, statements=self.statements, operations=self.operations)
        return self.loops + [own] * bool(self.statements)

    def work(self) -> int:
        """The rough number of operations in one iteration."""
        return self.operations + sum(loop.extent * loop.work() for loop in self.loops)


def schedule(statement: Node, sizes: Sizes) -> tuple[Loop, Loop]:
    """What must be done once for a block of steps, and what at every step."""
    statement, scheduler = hoisted(statement, sizes), _Scheduler(sizes)
    setup = Loop(None, None)
    scheduler.fill(setup, [statement], statement.graph.step.axes)
    step = Loop(statement.graph.step, setup)
    scheduler.fill(step, [statement])
    return setup, step


def _is_dear(node: Node) -> bool:
    noise = node.op == "load" and node.detail.buffer.role == "noise"
    return noise or node.op in FUNCTIONS or node.op in REDUCTIONS


class _Scheduler:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._computed: dict[Node, Loop] = {}
        self._kept: dict[tuple[Node, Loop], Node] = {}

    def fill(self, loop: Loop, bodies: list[Node], inner: frozenset[Node] = frozenset()) -> None:
        """Find what lives in this loop, and give each inner loop the earliest possible turn."""
        turns: dict[tuple[Node, frozenset[Node]], int] = {}
        groups: dict[tuple[int, Node, bool], Loop] = {}

        def turn(node: Node, bound: frozenset[Node]) -> int:
            """How many inner loops must run, one after another, before the node is known."""
            here = node.axes.isdisjoint(bound)
            if here:
                bound = frozenset()
                if loop.axis is not None and loop.axis not in node.axes:
                    return 0
            if (node, bound) in turns:
                return turns[node, bound]
            if here and self._recalls(node, loop):
                found = 0
            elif node.op in LOOPS:
                found = turn(node.args[1], bound | node.args[0].axes) + here
                if here:
                    key = (found, node.args[0], bool(node.detail))
                    groups.setdefault(key, Loop(node.args[0], loop)).goals.append(node)
            else:
                found = max([turn(argument, bound) for argument in node.args], default=0)
                if here and node.op in ("store", "accumulate", "require"):
                    loop.statements.append(node)
            loop.operations += here * (25 if _is_dear(node) else 1)
            turns[node, bound] = found
            return found

        for body in bodies:
            turn(body, inner)
        loop.loops = [groups[key] for key in sorted(groups, key=lambda key: key[0])]
        for child in loop.loops:
            self.fill(child, [goal.args[1] for goal in child.goals])

    def _recalls(self, node: Node, loop: Loop) -> bool:
        """Have an earlier loop store a dear value that it computed, if there is room."""
        if not _is_dear(node) or (earlier := self._computed.setdefault(node, loop)) is loop:
            return False
        around = set(loop.outwards())
        closed = [outer for outer in earlier.outwards() if outer not in around][::-1]
        if not closed:
            return False
        if (node, closed[0]) not in self._kept:
            axes = tuple(c.axis for c in closed if c.axis is not None and c.axis in node.axes)
            shared = closed[0].parent.axis in (None, node.graph.step)  # type: ignore[union-attr]
            if not axes or (shared and axes[0] is not closed[0].axis) or not self._fits(node, axes):
                return False
            live, role = node.graph.step in node.axes, "shared" if shared else "local"
            buffer, strides, start = table_for(role, node.dtype, axes, live, self.sizes, node.graph)
            index = entry(axes, strides, start)
            earlier.statements.append(access(node.graph, "store", buffer, index, node))
            self._kept[node, closed[0]] = access(node.graph, "load", buffer, index)
        loop.recalled[node] = self._kept[node, closed[0]]
        return True

    def _fits(self, node: Node, axes: tuple[Node, ...]) -> bool:
        size = math.prod(axis.extent for axis in axes) * (self.sizes.replicas or 1)
        if (
            size > _CACHED
            and node.op in FUNCTIONS
            and all(cost(x, _FEW) <= _FEW for x in node.args)
        ):
            return False  # one function costs less than a trip to memory and back
        return len(axes) == 1 or size <= MAX_KEPT or node.op == "load"
