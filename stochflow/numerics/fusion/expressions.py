"""Scalar expressions in the coordinates of one particle, and their derivatives."""

from collections.abc import Iterable

from stochflow.numerics.fusion import machine as m

STOP = -1
"""The identity, with no derivative."""


class Unsupported(Exception):
    """The function does something that only torch can do."""


class Node:
    """`op` applied to `args`. It is `varying` if it differs between particles.

    `level` counts the sums over particles that must be finished before it can be computed.
    """

    __slots__ = ("active", "args", "graph", "level", "op", "value", "varying")

    def __init__(self, graph: "Graph", op: int, args: tuple["Node", ...], value: float) -> None:
        self.graph, self.op, self.args, self.value = graph, op, args, value
        self.varying: bool = op == m.POINT or (op != m.TOTAL and any(a.varying for a in args))
        self.level: int = max((a.level for a in args), default=0) + (op == m.TOTAL)
        self.active: bool = op == m.POINT or (
            op not in (STOP, m.LESS, m.LESS_EQUAL) and any(a.active for a in args)
        )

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
    """The expressions for `size` particles. Equal expressions are one node."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.nodes: dict[tuple, Node] = {}

    def leaf(self, op: int, value: float) -> Node:
        """A constant, or the coordinate or input with this index."""
        return self.nodes.setdefault((op, value), Node(self, op, (), value))

    def node(self, op: int, *operands: Node | float) -> Node:
        """`op` of the operands."""
        args = tuple(
            a if isinstance(a, Node) else self.leaf(m.CONSTANT, float(a)) for a in operands
        )
        if op in (m.ADD, m.MULTIPLY):
            # Constants go last, where they fold.
            a, b = sorted(args, key=lambda arg: arg.op == m.CONSTANT)
            if b.op == m.CONSTANT and b.value == (op == m.MULTIPLY):
                return a
            if a.op == m.CONSTANT:
                return self.leaf(
                    m.CONSTANT, a.value * b.value if op == m.MULTIPLY else a.value + b.value
                )
            if op == m.ADD and a is b:
                return a * 2.0
            args = (a, b)
        if op == m.TOTAL and not args[0].varying:
            return args[0] * self.size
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


def gradient(y: Node, seed: float, dimension: int) -> list[Node]:
    """The derivative of seed · y, summed over particles if it varies, in each coordinate."""
    graph = y.graph
    cotangents = {y: graph.leaf(m.CONSTANT, seed)}
    for node in reversed(in_order([y])):
        if node.active and node.args and node in cotangents:
            for arg, part in zip(node.args, _pulled_back(node, cotangents[node]), strict=True):
                if part is not None and arg.active:
                    part = part.apply(m.TOTAL) if node.varying and not arg.varying else part
                    cotangents[arg] = cotangents[arg] + part if arg in cotangents else part
    zero = graph.leaf(m.CONSTANT, 0.0)
    return [cotangents.get(graph.leaf(m.POINT, j), zero) for j in range(dimension)]
