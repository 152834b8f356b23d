"""torch's elementwise operations as formulas in nodes, under torch's own names and defaults."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from stochflow.compiler.graph.arrays import Array, Lowering, Position
from stochflow.compiler.graph.nodes import FUNCTIONS, Node, Unsupported

_LOG2, _ROOT_HALF = math.log(2), math.sqrt(0.5)


def _call(op: str) -> Callable[..., Node]:
    return lambda x, *others: x.apply(op, *others)


def _rounding(op: str) -> Callable[[Node], Node]:
    return lambda x: x.graph.exact(x).apply(op) if x.dtype.is_floating_point else x


exp, log, log1p, expm1 = map(_call, ("exp", "log", "log1p", "expm1"))
sqrt, tanh, maximum, atan2 = map(_call, ("sqrt", "tanh", "maximum", "atan2"))


def minimum(a: Node, b: Node) -> Node:
    return ((a < b) | a.differs(a)).where(a, b)


def clamp(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    for bound, outside in ((low, operator.lt), (high, operator.gt)):
        if bound is not None:
            x = (outside(x, bound) | bound.differs(bound)).where(bound, x)
    return x


def sign(x: Node) -> Node:
    return (x > 0).where(x.like(1), (x < 0).where(x.like(-1), 0))


def power(x: Node, y: Node) -> Node:
    """A small whole or half-whole exponent becomes products and a square root."""
    if y.op != "constant" or not -8 <= y.detail <= 16 or y.detail % 0.5:
        return x.apply("pow", y)
    p = y.detail
    if p < 0:  # all such powers of one number then share one division
        return power(1 / power(x, y.like(0.5)), -2 * y) if p % 1 else power(1 / x, -y)
    if p % 1:
        root = sqrt(x) if p == 0.5 else x.equals(-math.inf).where(abs(x), sqrt(x))
        return root if p == 0.5 else root * power(abs(x), y - 0.5)
    if p <= 1:
        return x if p else x.like(1)
    half = power(x, y.like(p // 2))
    return half * half * x if p % 2 else half * half


def remainder(a: Node, b: Node) -> Node:
    rest = a.apply("fmod", b)
    return (rest.differs(0) & ((rest < 0) ^ (b < 0))).where(rest + b, rest)


def divide(a: Node, b: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode != "floor":
        return a / b if rounding_mode is None else _rounding("trunc")(a / b)
    rest = a.apply("fmod", b)
    whole = _rounding("rint")((a - rest) / b)
    lower = rest.differs(0) & ((rest < 0) ^ (b < 0))
    return b.equals(0).where(a / b, lower.where(whole - 1, whole))


def lerp(a: Node, b: Node, weight: Node) -> Node:
    return (abs(weight) < 0.5).where(a + weight * (b - a), b + (weight - 1) * (b - a))


def sigmoid(x: Node) -> Node:
    """It shares its exponential with `log_sigmoid`, and with the sigmoid of −x."""
    small = exp(-abs(x))
    return (x < 0).where(small, 1) / (1 + small)


def log_sigmoid(x: Node) -> Node:
    return (x > 0).where(0, x) - log1p(exp(-abs(x)))


def softplus(x: Node, beta: Any = 1, threshold: Any = 20) -> Node:
    return (x * beta > threshold).where(x, -log_sigmoid(-x * beta) / beta)


def logaddexp(a: Node, b: Node) -> Node:
    gap = a.equals(b).where(0, abs(a - b))
    return maximum(a, b) + log1p(exp(-gap))


def hypot(a: Node, b: Node) -> Node:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = large.equals(0).where(0, small / large)
    infinite = abs(a).equals(math.inf) | abs(b).equals(math.inf)
    return infinite.where(math.inf, large * sqrt(1 + ratio * ratio))


def asinh(x: Node) -> Node:
    a = abs(x)
    near = log1p(a + a * a / (1 + sqrt(1 + a * a)))
    return (a > 1e8).where(log(a) + _LOG2, near).apply("copysign", x)


def sinh(x: Node) -> Node:
    grown = expm1(0.5 * abs(x))
    half = grown + grown / (grown + 1)  # 2 sinh(x / 2), which overflows no sooner than the result
    value = half * (0.5 * (grown + 1) + 0.5 / (grown + 1))
    return (grown < math.inf).where(value, grown).apply("copysign", x)


def cosh(x: Node) -> Node:
    grown = expm1(0.5 * abs(x)) + 1
    return (0.5 * grown) * grown + 0.5 / (grown * grown)


def nan_to_num(x: Node, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Node:
    largest = torch.finfo(x.dtype).max
    y = x.equals(math.inf).where(largest if posinf is None else posinf, x)
    y = x.equals(-math.inf).where(-largest if neginf is None else neginf, y)
    return x.differs(x).where(0 if nan is None else nan, y)


def _times_log(x: Node, y: Node, logarithm: Node) -> Node:
    return (x.equals(0) & y.equals(y)).where(0, x * logarithm)


def _gelu_parts(x: Node, approximate: str) -> tuple[Node, Node]:
    """The distribution function that GELU multiplies by, and its density."""
    if approximate == "tanh":
        slope = math.sqrt(2 / math.pi)
        inner = tanh(slope * (x + 0.044715 * x * x * x))
        return 0.5 * (1 + inner), 0.5 * (1 - inner * inner) * slope * (1 + 0.134145 * x * x)
    return 0.5 * (1 + (x * _ROOT_HALF).apply("erf")), exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def gelu_backward(g: Node, x: Node, approximate: str = "none") -> Node:
    cdf, density = _gelu_parts(x, approximate)
    return g * (cdf + x * density)


def elu_backward(g: Node, alpha: Node, scale: Node, rate: Node, is_result: Node, x: Node) -> Node:
    below = is_result.differs(0).where(x + alpha * scale, alpha * scale * exp(x * rate))
    return g * (x <= 0).where(below * rate, scale)


ANY_DTYPE: dict[str, Callable[..., Node]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": operator.abs,
    "sign": sign,
    "sgn": sign,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "relu": lambda x: (x < 0).where(0, x),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "where": lambda condition, a, b: condition.to(torch.bool).where(a, b),
    "masked_fill": lambda x, mask, value: mask.to(torch.bool).where(value, x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
    "clone": lambda x: x,
    "_to_copy": lambda x: x,
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value,
}

COMPARISONS: dict[str, Callable[..., Node]] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": Node.equals,
    "ne": Node.differs,
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: abs(x.to(torch.float64)).equals(math.inf),
    "isposinf": lambda x: x.to(torch.float64).equals(math.inf),
    "isneginf": lambda x: x.to(torch.float64).equals(-math.inf),
}

REAL: dict[str, Callable[..., Node]] = {
    **{op: _call(op) for op in (*FUNCTIONS, "sqrt", "copysign")},
    "div": divide,
    "floor_divide": lambda a, b: divide(a, b, "floor"),
    "remainder": remainder,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": power,
    "round": _rounding("rint"),
    "frac": lambda x: x - _rounding("trunc")(x),
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "addcdiv": lambda a, b, c, value=1: a + value * b / c,
    "lerp": lerp,
    "nan_to_num": nan_to_num,
    "exp2": lambda x: exp(x * _LOG2),
    "log2": lambda x: log(x) / _LOG2,
    "log10": lambda x: log(x) / math.log(10),
    "logaddexp": logaddexp,
    "xlogy": lambda x, y: _times_log(x, y, log(y)),
    "special_xlog1py": lambda x, y: _times_log(x, y, log1p(y)),
    "hypot": hypot,
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "atan": lambda x: atan2(clamp(x, x.like(-1e30), x.like(1e30)), 1),
    "asin": lambda x: atan2(x, sqrt((1 - x) * (1 + x))),
    "acos": lambda x: atan2(sqrt((1 - x) * (1 + x)), x),
    "sinh": sinh,
    "cosh": cosh,
    "asinh": asinh,
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda g, y: g * (1 - y) * y,
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "softplus": softplus,
    "softplus_backward": lambda g, x, beta, top: (x * beta > top).where(g, g * sigmoid(x * beta)),
    "log_sigmoid_backward": lambda g, x, buffer: g * sigmoid(-x),
    "threshold_backward": lambda g, x, threshold: (x <= threshold).where(0, g),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, x.like(low), x.like(high)),
    "hardtanh_backward": lambda g, x, low, high: ((x <= low) | (x >= high)).where(0, g),
    "leaky_relu": lambda x, slope=0.01: (x > 0).where(x, x * slope),
    "leaky_relu_backward": lambda g, x, slope, is_result: (x > 0).where(g, g * slope),
    "elu": lambda x, alpha=1, scale=1, rate=1: (x > 0).where(x, alpha * expm1(x * rate)) * scale,
    "elu_backward": elu_backward,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda g, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "gelu": lambda x, approximate="none": x * _gelu_parts(x, approximate)[0],
    "gelu_backward": gelu_backward,
}

_PLACEMENT = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking")


def broadcast_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    result: tuple[int, ...] = ()
    for shape in shapes:
        if shape != result:
            a, b = ((1,) * (max(len(result), len(shape)) - len(s)) + s for s in (result, shape))
            if any(m != n and 1 not in (m, n) for m, n in zip(a, b, strict=True)):
                raise Unsupported(f"the shapes {list(result)} and {list(shape)} do not broadcast")
            result = tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))
    return result


def pointwise(
    name: str, args: list[Any], kwargs: dict[str, Any], dtype: torch.dtype, compute: torch.dtype
) -> Array:
    """The result of an operation, whose arguments are arrays and numbers of dtype `compute`."""
    rule = ANY_DTYPE.get(name) or COMPARISONS.get(name) or REAL[name]
    kwargs = {key: value for key, value in kwargs.items() if key not in _PLACEMENT}
    parents = [argument for argument in args if type(argument) is Array]
    masks = {"where": 0, "masked_fill": 1}.get(name)

    def formula(lowering: Lowering, at: Position) -> Node:
        def operand(value: Any, wanted: torch.dtype = compute) -> Any:
            if type(value) is Array:
                return lowering.broadcast(value, at).to(wanted)
            is_number = isinstance(value, float | int)
            return lowering.graph.constant(value, wanted) if is_number else value

        operands = [operand(a, torch.bool if k == masks else compute) for k, a in enumerate(args)]
        return rule(*operands, **{key: operand(value) for key, value in kwargs.items()})

    return Array(broadcast_shape(parent.shape for parent in parents), dtype, formula, parents)
