"""torch's elementwise functions, on one expression."""

import functools
import math
import operator
from collections.abc import Callable

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.expressions import STOP, Node, Unsupported, sign


def power(a: Node, exponent: float) -> Node:
    if exponent < 0:
        return 1 / power(a, -exponent)
    if exponent == 0.5:
        return a.apply(m.SQRT)
    if exponent % 1 or not 0 < exponent <= 64:
        # Zero has its own branch, where the logarithm would spoil the derivative.
        zero = a.apply(m.ABS).apply(m.LESS_EQUAL, 0.0)
        if exponent % 1 == 0:
            raise Unsupported
        if exponent < 1:
            return (a.apply(m.LOG) * exponent).apply(m.EXP)
        return zero.apply(
            m.WHERE, 0.0, (zero.apply(m.WHERE, 1.0, a).apply(m.LOG) * exponent).apply(m.EXP)
        )
    if exponent == 1:
        return a
    half = power(a, exponent // 2)
    return half * half * a if exponent % 2 else half * half


def _larger(a: Node, b: Node) -> Node:
    """A tie shares the derivative, as in torch."""
    return a.apply(m.LESS, b).apply(m.WHERE, b, b.apply(m.LESS, a).apply(m.WHERE, a, (a + b) * 0.5))


def _softplus(a: Node) -> Node:
    large = a.graph.node(m.LESS, 20.0, a)
    return large.apply(m.WHERE, a, large.apply(m.WHERE, 0.0, a).apply(m.EXP).apply(m.LOG1P))


def _sigmoid(a: Node) -> Node:
    negative = a.apply(m.LESS, 0.0)
    small = negative.apply(m.WHERE, a, -a).apply(m.EXP)
    return negative.apply(m.WHERE, small, 1.0) / (1 + small)


def root(square: Node) -> Node:
    """With derivative zero at zero, as torch's norms have."""
    zero = square.apply(m.LESS_EQUAL, 0.0)
    return zero.apply(m.WHERE, 0.0, zero.apply(m.WHERE, 1.0, square).apply(m.SQRT))


def log_sum_exp(cells: list[Node]) -> Node:
    top = functools.reduce(lambda a, b: a.apply(m.LESS, b).apply(m.WHERE, b, a), cells).apply(STOP)
    top = top.apply(m.ABS).apply(m.EQUAL, math.inf).apply(m.WHERE, 0.0, top)
    return top + functools.reduce(
        operator.add, ((cell - top).apply(m.EXP) for cell in cells)
    ).apply(m.LOG)


def _instruction(op: int) -> Callable[..., Node]:
    return lambda first, *others: first.apply(op, *others)


def _remainder(a: Node, b: Node) -> Node:
    """The quotient of a number just below a multiple can round up to it."""
    rest = a + (a / b).apply(m.FLOOR) * -b
    return (rest * sign(b)).apply(m.LESS, 0.0).apply(m.WHERE, rest + b, rest)


def _nan_to_num(
    a: Node, nan: Node | float = 0.0, posinf: Node | None = None, neginf: Node | None = None
) -> Node:
    out = a.apply(m.EQUAL, a).apply(m.WHERE, a, nan)
    for side, given in ((1, posinf), (-1, neginf)):
        out = a.apply(m.EQUAL, side * math.inf).apply(m.WHERE, given or side * a.graph.largest, out)
    return out


ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "add": lambda a, b, alpha=1.0: a + b * alpha,
    "sub": lambda a, b, alpha=None: a - b if alpha is None else a + b * -alpha,
    "addcmul": lambda a, b, c, value=1.0: a + b * value * c,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "remainder": _remainder,
    "trunc": lambda a: a.apply(m.ABS).apply(m.FLOOR) * sign(a),
    "nan_to_num": _nan_to_num,
    "masked_fill": lambda a, mask, value: mask.apply(m.WHERE, value, a),
    "detach": _instruction(STOP),
    "zeros_like": lambda a: a.graph.leaf(m.CONSTANT, 0.0),
    "ones_like": lambda a: a.graph.leaf(m.CONSTANT, 1.0),
    "full_like": lambda a, fill_value: fill_value,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / a.apply(m.SQRT),
    "sign": sign,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "relu": lambda a: a.apply(m.LESS_EQUAL, 0.0).apply(m.WHERE, 0.0, a),
    "tan": lambda a: a.apply(m.SIN) / a.apply(m.COS),
    "sinh": lambda a: a.apply(m.TANH) * ELEMENTWISE["cosh"](a),
    "cosh": lambda a: (a.apply(m.EXP) + (-a).apply(m.EXP)) * 0.5,
    "maximum": _larger,
    "minimum": lambda a, b: -_larger(-a, -b),
    "where": _instruction(m.WHERE),
    **{
        name: _instruction(getattr(m, name.upper()))
        for name in ("abs", "floor", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")
    },
}


COMPARISONS: dict[str, Callable[..., Node]] = {
    "gt": lambda a, b: b.apply(m.LESS, a),
    "ge": lambda a, b: b.apply(m.LESS_EQUAL, a),
    "lt": _instruction(m.LESS),
    "le": _instruction(m.LESS_EQUAL),
    "eq": _instruction(m.EQUAL),
    "ne": lambda a, b: 1 - a.apply(m.EQUAL, b),
    "isnan": lambda a: 1 - a.apply(m.EQUAL, a),
}

# A mask is 0 or 1.
LOGIC: dict[str, Callable[..., Node]] = {
    "logical_not": lambda a: 1 - a,
    "logical_and": operator.mul,
    "logical_or": lambda a, b: a.apply(m.WHERE, a, b),
    "logical_xor": COMPARISONS["ne"],
}
