"""The nodes of a graph. Each is one number, which may vary along some loop axes.

op                    arguments                  detail
constant                                         the number
axis                                             (extent, a number that tells equal ones apart)
step, replica, tick                              (extent,)
clamp                 an integer                 (extent,)
load                  atoms, maybe a writer      Address
sum, max              an axis, a term
store, accumulate     atoms, a value             Address
require               a condition
each                  an axis, a statement       whether it is a bare matrix product
group                 statements

Any other op is an elementwise function of its arguments. An atom is an integer in
`range(extent)`: an axis, the replica, the tick, or a clamp. The last four rows are statements,
which have no dtype.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from stochflow.compiler.graph.algebra import Graph

REDUCTIONS = ("sum", "max")
LOOPS = (*REDUCTIONS, "each")
FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan2"),
    *("erf", "erfc", "lgamma", "digamma", "pow", "fmod"),
)
"""The ops that a back end takes from `elementary`. Each costs twenty operations or more."""


class Unsupported(Exception):
    """The computation cannot be compiled. The message says why."""


def _operator(op: str, *, reflected: bool = False) -> Callable[["Node", Any], "Node"]:
    def apply(self: "Node", other: Any) -> "Node":
        other = self.like(other)
        return self.graph.apply(op, *((other, self) if reflected else (self, other)))

    return apply


class Node:
    """A value or a statement. Equal nodes of one graph are one object.

    `axes` holds the loops that it varies with. What changes from step to step has the graph's
    `step` among them.
    """

    __slots__ = ("args", "axes", "detail", "dtype", "graph", "op")

    graph: "Graph"
    op: str
    dtype: Any
    args: tuple["Node", ...]
    detail: Any
    axes: frozenset["Node"]

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> "Node":
        return self * -1

    def __invert__(self) -> "Node":
        return self ^ -1

    def __abs__(self) -> "Node":
        return self.apply("abs")

    def apply(self, op: str, *others: Any) -> "Node":
        """An elementwise function of this and the other arguments."""
        return self.graph.apply(op, self, *map(self.like, others))

    def like(self, value: Any) -> "Node":
        """A node as it is, or a number as a constant of this node's dtype."""
        return value if type(value) is Node else self.graph.constant(value, self.dtype)

    def where(self, yes: Any, no: Any) -> "Node":
        """`yes` where this condition holds, and else `no`. One of them may be a number."""
        typed = yes if type(yes) is Node else no
        return self.graph.apply("select", self, typed.like(yes), typed.like(no))

    def to(self, dtype: torch.dtype) -> "Node":
        """The value in another dtype."""
        if dtype is self.dtype:
            return self
        if dtype is torch.bool:
            return self.differs(0)
        if self.op == "constant" and (dtype.is_floating_point or abs(self.detail) < 2**31):
            return self.graph.constant(self.detail, dtype)
        return self.graph.node("cast", dtype, (self,))

    @property
    def extent(self) -> int:
        """The number of values that an atom takes."""
        return self.detail[0]

    def __repr__(self) -> str:
        return f"<{self.op} {'' if self.detail is None else self.detail}>"


def in_order(
    roots: Iterable[Node], descend: Callable[[Node], bool] = lambda node: True
) -> Iterator[Node]:
    """The roots and all that they depend on, once each, with arguments before their users."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if descend(node):
                stack += [(argument, False) for argument in reversed(node.args)]
