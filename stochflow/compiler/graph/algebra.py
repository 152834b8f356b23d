"""Makes nodes, and simplifies them on the way.

Every rule keeps NaN and infinity as torch has them: 0·x stays a product. Inside a double loop,
where each operation is paid for N² times, constant factors also move outwards and meet there.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stochflow.compiler.graph.nodes import LOOPS, Node, Unsupported

MAX_NODES = 60_000

_MOVABLE = 1e4
"""A factor beyond this or its reciprocal stays in place, since it may be what averts overflow."""

_NO_AXES: frozenset[Node] = frozenset()
_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_COMPARISONS = {"lt", "le", "eq", "ne"}
_FOLDED: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "xor", "abs", *_COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "div": np.divide,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
}


class Graph:
    """The nodes of one computation."""

    def __init__(self) -> None:
        self._nodes: dict[tuple, Node] = {}
        self._quotients: dict[Node, tuple[Node, Node]] = {}
        self.step = self._variable("step", (0,))

    def __len__(self) -> int:
        return len(self._nodes)

    def node(
        self, op: str, dtype: Any, args: tuple[Node, ...], detail: Any = None, *, live: bool = False
    ) -> Node:
        """Exactly this node. A `live` one changes from step to step, whatever its arguments do."""
        key = (op, dtype, args, detail)
        known = self._nodes.get(key)
        if known is None and op in _COMMUTATIVE:
            known = self._nodes.get((op, dtype, args[::-1], detail))
        if known is not None:
            return known
        if len(self._nodes) > MAX_NODES:
            raise Unsupported(f"it takes more than {MAX_NODES:,} operations for one particle")
        axes = self.step.axes if live else _NO_AXES
        for argument in args:
            if not argument.axes <= axes:
                axes = argument.axes if axes <= argument.axes else axes | argument.axes
        node = self._nodes[key] = Node()
        node.graph, node.op, node.dtype, node.args, node.detail = self, op, dtype, args, detail
        node.axes = axes - args[0].axes if op in LOOPS else axes
        return node

    def rebuilt(self, node: Node, args: tuple[Node, ...]) -> Node:
        """The node with other arguments."""
        if args == node.args:
            return node
        return self.node(node.op, node.dtype, args, node.detail, live=self.step in node.axes)

    def _variable(self, op: str, detail: tuple[int, ...]) -> Node:
        node = self.node(op, torch.int64, (), detail)
        node.axes = node.axes or frozenset([node])
        return node

    def axis(self, extent: int, taken: frozenset[Node] = _NO_AXES) -> Node:
        """The first loop variable of this extent that is not `taken`."""
        number = 0
        while (axis := self._variable("axis", (extent, number))) in taken:
            number += 1
        return axis

    def counter(self, op: str, extent: int) -> Node:
        """The number of the "replica", or the "tick": that of the step within its block."""
        return self.node(op, torch.int64, (), (extent,), live=True)

    def constant(self, value: Any, dtype: torch.dtype) -> Node:
        """A number, rounded to the dtype."""
        if dtype is torch.float32:
            with np.errstate(over="ignore"):
                value = np.float32(value)
        value = (float if dtype.is_floating_point else bool if dtype is torch.bool else int)(value)
        # As a key, −0.0 would be taken for 0.0.
        node = self.node("constant", dtype, (), value or repr(value))
        node.detail = value
        return node

    def apply(self, op: str, *args: Node) -> Node:
        """An elementwise function, in its simplest form."""
        dtype = torch.bool if op in _COMPARISONS else args[-1].dtype
        if dtype is torch.bool:
            op = {"add": "or", "mul": "and"}.get(op, op)
        if op in _FOLDED and args[0].op == args[-1].op == "constant":
            with np.errstate(all="ignore"):
                return self.constant(_FOLDED[op](*(a.detail for a in args)), dtype)
        simpler = _RULES[op](*args) if op in _RULES else None
        return self.node(op, dtype, args) if simpler is None else simpler

    def reduce(self, op: str, axis: Node, term: Node) -> Node:
        """The "sum" or "max" of a term along an axis."""
        if axis not in term.axes:
            return term * axis.extent if op == "sum" else term
        if op == "sum" and term.op == "mul":
            for factor, rest in (term.args, term.args[::-1]):
                if axis not in factor.axes:
                    return factor * self.reduce(op, axis, rest)
        return self.node(op, term.dtype, (axis, term))

    def each(self, axis: Node, statement: Node, *, product: bool = False) -> Node:
        """A statement for every value of the axis."""
        if axis not in statement.axes:
            return statement
        return self.node("each", None, (axis, statement), product)

    def group(self, statements: list[Node]) -> Node:
        """Several statements as one."""
        return statements[0] if len(statements) == 1 else self.node("group", None, (*statements,))

    def quotient(self, a: Node, b: Node) -> Node:
        """a / b as a product with 1 / b, which other quotients and iterations can share."""
        product = a * (1 / b)
        self._quotients.setdefault(product, (a, b))
        return product

    def exact(self, node: Node) -> Node:
        """A quotient as a true division, for a use in which its last bit counts."""
        operands = self._quotients.get(node)
        return node if operands is None else self.node("div", node.dtype, operands)

    def has(self, op: str, *args: Node) -> bool:
        """Whether this arithmetic node has been made."""
        return (op, args[0].dtype, args, None) in self._nodes


def _is(node: Node, value: float) -> bool:
    return node.op == "constant" and node.detail == value


def _in_double_loop(*nodes: Node) -> bool:
    axes = nodes[0].axes | nodes[-1].axes
    return len(axes) - (nodes[0].graph.step in axes) >= 2


def _factored(node: Node) -> tuple[float, Node]:
    """A constant factor that may move, and the rest."""
    if node.op == "mul":
        first, second = node.args
        if first.op == "constant" and (
            first.detail == -1
            or (1 / _MOVABLE < abs(first.detail) < _MOVABLE and _in_double_loop(second))
        ):
            return first.detail, second
    return 1, node


def _add(a: Node, b: Node) -> Node | None:
    if _is(a, 0) or _is(b, 0):
        return b if _is(a, 0) else a
    (u, p), (v, q) = _factored(a), _factored(b)
    if abs(u) == abs(v) and u != 1 and _in_double_loop(a, b):
        return u * (p + q if u == v else p - q)
    return a - q if v == -1 else b - p if u == -1 else None


def _sub(a: Node, b: Node) -> Node | None:
    if _is(b, 0):
        return a
    (u, p), (v, q) = _factored(a), _factored(b)
    if _in_double_loop(a, b):
        if abs(u) == abs(v) and u != 1:
            return u * (p - q if u == v else p + q)
        if a is not b and a.graph.has("sub", b, a):  # so a pair and its mirror image share a kernel
            return -(b - a)
    return a + q if v == -1 else None


def _mul(a: Node, b: Node) -> Node | None:
    if b.op == "constant":
        return b * a
    if _is(a, 1):
        return b
    if a is b and a.op == "sqrt" and _in_double_loop(a):  # as in cdist(x, y) ** 2
        return (a.args[0] < 0).where(np.nan, a.args[0])
    (u, p), (v, q) = _factored(a), _factored(b)
    if a.op == "constant":
        movable = abs(v) == 1 or 1 / _MOVABLE < abs(a.detail) < _MOVABLE
        return a.like(a.detail * v) * q if q is not b and movable else None
    return None if p is a and q is b else (u * v) * (p * q)


def _div(a: Node, b: Node) -> Node | None:
    if _is(a, 1):
        v, q = _factored(b)
        return None if q is b else (1 / v) * (1 / q)
    if b.op == "constant" and not 1e-30 < abs(b.detail) < 1e30:
        return None  # its reciprocal may not exist
    return a.graph.quotient(a, b) if not a.axes <= b.axes or _in_double_loop(a, b) else None


def _abs(a: Node) -> Node | None:
    u, p = _factored(a)
    return None if p is a else abs(u) * abs(p)


def _cos(a: Node) -> Node | None:
    u, p = _factored(a)
    return (-u * p).apply("cos") if u < 0 else None


def _sin(a: Node) -> Node | None:
    u, p = _factored(a)
    return -(-u * p).apply("sin") if u < 0 else None


def _select(condition: Node, yes: Node, no: Node) -> Node | None:
    if condition.op == "constant" or yes is no:
        return yes if condition.detail else no
    return None


def _and(a: Node, b: Node) -> Node | None:
    if a.dtype is torch.bool and "constant" in (a.op, b.op):
        known, other = (a, b) if a.op == "constant" else (b, a)
        return other if known.detail else known
    return None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "abs": _abs,
    "cos": _cos,
    "sin": _sin,
    "select": _select,
    "and": _and,
}
