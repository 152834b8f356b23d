"""The elementwise nodes, as operations on a back end's own values.

Beyond what `elementary` asks of a value, it needs `dtype`, `to`, and `rounded` for arithmetic that
may not be fused.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from stochflow.compiler.graph import elementary
from stochflow.compiler.graph.nodes import FUNCTIONS, Node

Value = Any

FOLDS = {"sum": (0, operator.add), "max": (-math.inf, elementary.maximum)}
"""What each reduction starts from, and how it takes in a term."""

_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "xor", "abs", "lt", "le")},
    **{op: getattr(elementary, op) for op in (*FUNCTIONS, "maximum")},
    "div": operator.truediv,
    "quotient": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "select": lambda condition, yes, no: condition.where(yes, no),
}


def elementwise(node: Node, value: Callable[[Node], Value]) -> Value:
    """The node's result, given the `value` of any other node."""
    op = node.op
    if op in ("add", "sub", "mul") and node.dtype.is_floating_point:
        return _arithmetic(node, value)
    first, *others = [value(argument) for argument in node.args]
    if op == "cast":
        return first.to(node.dtype)
    if op == "clamp":
        last = value(node.like(node.extent - 1))
        return (first < 0).where(0, (first > last).where(last, first))
    if first.dtype is torch.bool and op in ("lt", "le", "maximum"):  # as a signed bit, true is −1
        return _OPERATIONS[op](first.to(torch.int64), others[0].to(torch.int64)).differs(0)
    return _OPERATIONS[op](first, *others) if op in _OPERATIONS else first.apply(op, *others)


def term_of(reduction: Node, value: Callable[[Node], Value]) -> Value:
    """The term of a sum or maximum. A product may then be fused with the addition."""
    term = reduction.args[1]
    if reduction.op == "sum" and term.op == "mul":
        return value(term.args[0]) * value(term.args[1])
    return value(term)


def _arithmetic(node: Node, value: Callable[[Node], Value]) -> Value:
    """A product is fused with the sum that uses it. Left to the back end, that would depend on its
    other uses, and so watching a value would change the last bits of a run. A difference is not
    fused, so that c x − c y is exactly zero where x = y, as a distance needs.
    """
    first, second = node.args
    if node.op == "add" and "mul" in (first.op, second.op):
        product, rest = (second, first) if second.op == "mul" else (first, second)
        a, b, c = (value(part) for part in (*product.args, rest))
        return a.apply("fmuladd", b, c)
    return value(first).rounded(node.op, value(second))
