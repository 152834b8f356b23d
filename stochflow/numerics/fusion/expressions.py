"""Scalar expressions in the coordinates of one particle, and their derivatives."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from stochflow.numerics.fusion import machine as m

STOP, VARIABLE = -1, -2
"""The identity with no derivative, and a value that a derivative is being taken in."""


class Column(NamedTuple):
    """The place of a `POINT`: one of the particles' arrays, and a column of it."""

    array: int
    column: int


class Stream(NamedTuple):
    """Random numbers, `width` for each particle if they are `varying`, or else for each replica."""

    identity: int
    normal: bool
    pieces: int
    piece: int
    width: int
    varying: bool


class Drawn(NamedTuple):
    """The place of a `NOISE`."""

    stream: Stream
    column: int


class Unsupported(Exception):
    """The function does something that only torch can do."""


class Node:
    """`op` applied to `args`. It is `varying` if it differs between particles.

    `level` counts the sums over particles that must be finished before it can be computed.
    """

    __slots__ = ("args", "graph", "level", "op", "value", "varying")

    def __init__(
        self, graph: "Graph", op: int, args: tuple["Node", ...], value: Any, varying: bool = False
    ) -> None:
        self.graph, self.op, self.args, self.value = graph, op, args, value
        self.varying: bool = varying or (op != m.TOTAL and any(a.varying for a in args))
        self.level: int = max((a.level for a in args), default=0) + (op == m.TOTAL)

    def apply(self, op: int, *others: "Node | float") -> "Node":
        """`op` of this node and the `others`."""
        return self.graph.node(op, self, *others)

    def __add__(self, other: "Node | float") -> "Node":
        return self.apply(m.ADD, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self.apply(m.SUBTRACT, other)

    def __rsub__(self, other: float) -> "Node":
        return self.graph.node(m.SUBTRACT, other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return self.apply(m.MULTIPLY, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self.apply(m.DIVIDE, other)

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.node(m.DIVIDE, other, self)

    def __neg__(self) -> "Node":
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    """The expressions for `size` particles, in numbers up to `largest`. Equal ones are one node."""

    def __init__(self, size: int, largest: float) -> None:
        self.size, self.largest = size, largest
        self.nodes: dict[tuple, Node] = {}

    def leaf(self, op: int, value: Hashable, varying: bool = False) -> Node:
        """A constant, or the data at this place."""
        return self.nodes.setdefault((op, value), Node(self, op, (), value, varying))

    def node(self, op: int, *operands: Node | float) -> Node:
        """`op` of the operands."""
        args = tuple(
            a if isinstance(a, Node) else self.leaf(m.CONSTANT, float(a)) for a in operands
        )
        if op in (m.ADD, m.MULTIPLY):
            # What all particles share goes last, where it folds.
            a, b = sorted(args, key=lambda arg: (not arg.varying, arg.op == m.CONSTANT))
            if b.op == m.CONSTANT and b.value == (op == m.MULTIPLY):
                return a
            if a.op == m.CONSTANT:
                return self.leaf(
                    m.CONSTANT, a.value * b.value if op == m.MULTIPLY else a.value + b.value
                )
            if op == m.ADD and a is b:
                return a * 2.0
            if op == a.op == m.MULTIPLY and a.varying and not (a.args[1].varying or b.varying):
                return a.args[0] * (a.args[1] * b)
            args = (a, b)
        if op == m.TOTAL and not args[0].varying:
            return args[0] * self.size
        if op == m.TOTAL and args[0].op == m.MULTIPLY and not args[0].args[1].varying:
            return args[0].args[0].apply(m.TOTAL) * args[0].args[1]
        if op == m.TOTAL and args[0].op == m.SUBTRACT:
            a, b = args[0].args
            if not b.varying and b.level > a.level:  # as for x − mean, which then needs no pass
                return a.apply(m.TOTAL) - b * self.size
        if (op, *args) not in self.nodes:
            self.nodes[op, *args] = Node(self, op, args, 0)
        return self.nodes[op, *args]


def in_order(roots: Iterable[Node], *, through_totals: bool = True) -> list[Node]:
    """The nodes that the roots need, each after its arguments."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        waiting = [a for a in node.args if a not in done and (through_totals or node.op != m.TOTAL)]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def sign(a: Node) -> Node:
    """−1, 0 or 1."""
    return a.graph.node(m.LESS, 0.0, a) - a.apply(m.LESS, 0.0)


_FLAT = (STOP, m.LESS, m.LESS_EQUAL, m.EQUAL, m.FLOOR)


def _pulled_back(y: Node, g: Node) -> tuple[Node | None, ...]:
    """What the cotangent g of y adds to the cotangent of each argument."""
    a, b = y.args[0], y.args[-1]
    rules = {
        m.TOTAL: lambda: (g,),
        m.ADD: lambda: (g, g),
        m.SUBTRACT: lambda: (g, -g),
        m.MULTIPLY: lambda: (g * b, g * a),
        m.DIVIDE: lambda: (g / b, -(g / b * y)),
        m.WHERE: lambda: (None, a.apply(m.WHERE, g, 0.0), a.apply(m.WHERE, 0.0, g)),
        m.ABS: lambda: (g * sign(a),),
        m.SQRT: lambda: (g * 0.5 / y,),
        m.EXP: lambda: (g * y,),
        m.LOG: lambda: (g / a,),
        m.LOG1P: lambda: (g / (a + 1),),
        m.SIN: lambda: (g * a.apply(m.COS),),
        m.COS: lambda: (-g * a.apply(m.SIN),),
        m.TANH: lambda: (g * (1 - y * y),),
    }
    return rules[y.op]()


def pull_back(seeds: Iterable[tuple[Node, Node]], leaves: Sequence[Node]) -> list[Node]:
    """The derivative of Σ cotangent · y in each leaf, for the `seeds` (y, cotangent).

    A term that varies is summed over the particles.
    """
    cotangents: dict[Node, Node] = {}

    def add(node: Node, part: Node) -> None:
        cotangents[node] = cotangents[node] + part if node in cotangents else part

    for seed in seeds:
        add(*seed)
    nodes, active = in_order(cotangents), set(leaves)
    for node in nodes:
        if node.op not in _FLAT and any(arg in active for arg in node.args):
            active.add(node)
    for node in reversed(nodes):
        if node.args and node in active and node in cotangents:
            for arg, part in zip(node.args, _pulled_back(node, cotangents[node]), strict=True):
                if part is not None and arg in active:
                    add(arg, part.apply(m.TOTAL) if node.varying and not arg.varying else part)
    zero = leaves[0].graph.leaf(m.CONSTANT, 0.0)
    return [cotangents.get(leaf, zero) for leaf in leaves]


def substituted(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """The roots, with some nodes replaced."""
    new = dict(changes)
    for node in in_order(roots):
        if node not in new and any(arg in new for arg in node.args):
            new[node] = node.graph.node(node.op, *(new.get(arg, arg) for arg in node.args))
    return [new.get(root, root) for root in roots]
