"""torch's operations on small arrays of expressions, in which one cell stands for all particles."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.expressions import STOP, Node, Unsupported, sign

PARTICLES = "particles"
_MAX_CELLS, _MAX_PRODUCTS = 512, 160  # beyond these, torch's own loops are faster


class Array(NamedTuple):
    """`tags` names the particle and replica axes, on which `cells` has length one."""

    cells: np.ndarray
    tags: tuple[str | None, ...]


def _array(cells: Any, tags: Any) -> Array:
    cells, tags = np.asarray(cells, object), tuple(tags)
    named = [tag for tag in tags if tag]
    if len(set(named)) < len(named) or cells.size > _MAX_CELLS:
        raise Unsupported
    if any(tag and n != 1 for tag, n in zip(tags, cells.shape, strict=True)):
        raise Unsupported
    return Array(cells, tags)


def _joint_tags(arrays: Any) -> list[str | None]:
    width = max(len(a.tags) for a in arrays)
    columns = [
        set(column) - {None}
        for column in zip(*((None,) * (width - len(a.tags)) + a.tags for a in arrays), strict=True)
    ]
    if any(len(column) > 1 for column in columns):
        raise Unsupported
    return [next(iter(column), None) for column in columns]


def _each(f: Callable[..., Node]) -> Callable[..., Array]:
    def apply(*arrays: Array) -> Array:
        if np.broadcast(*(a.cells for a in arrays)).size > _MAX_CELLS:
            raise Unsupported
        return _array(
            np.frompyfunc(f, len(arrays), 1)(*(a.cells for a in arrays)), _joint_tags(arrays)
        )

    return apply


def _power(a: Node, exponent: float) -> Node:
    if exponent < 0:
        return 1 / _power(a, -exponent)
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
    half = _power(a, exponent // 2)
    return half * half * a if exponent % 2 else half * half


def _add(a: Node, b: Node) -> Node:
    if {a.op, b.op} <= {m.LESS, m.LESS_EQUAL}:
        raise Unsupported  # torch adds two masks as "or"
    return a + b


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


def _root(square: Node) -> Node:
    """With derivative zero at zero, as torch's norms have."""
    zero = square.apply(m.LESS_EQUAL, 0.0)
    return zero.apply(m.WHERE, 0.0, zero.apply(m.WHERE, 1.0, square).apply(m.SQRT))


def _log_sum_exp(cells: list[Node]) -> Node:
    top = functools.reduce(lambda a, b: a.apply(m.LESS, b).apply(m.WHERE, b, a), cells).apply(STOP)
    return top + functools.reduce(
        operator.add, ((cell - top).apply(m.EXP) for cell in cells)
    ).apply(m.LOG)


def _instruction(op: int) -> Callable[..., Node]:
    return lambda first, *others: first.apply(op, *others)


ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "add": _add,
    "sub": operator.sub,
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
    "cosh": lambda a: (a.apply(m.EXP) + (-a).apply(m.EXP)) * 0.5,
    "maximum": _larger,
    "minimum": lambda a, b: -_larger(-a, -b),
    "gt": lambda a, b: b.apply(m.LESS, a),
    "ge": lambda a, b: b.apply(m.LESS_EQUAL, a),
    "lt": _instruction(m.LESS),
    "le": _instruction(m.LESS_EQUAL),
    "where": _instruction(m.WHERE),
    **{
        name: _instruction(getattr(m, name.upper()))
        for name in ("abs", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh")
    },
}


def _clamp(a: Array, min: Array | None = None, max: Array | None = None) -> Array:
    a = (
        a
        if min is None
        else _each(lambda x, low: x.apply(m.LESS, low).apply(m.WHERE, low, x))(a, min)
    )
    return (
        a
        if max is None
        else _each(lambda x, high: high.apply(m.LESS, x).apply(m.WHERE, high, x))(a, max)
    )


def _reduction(
    over_cells: Callable[[list[Node]], Node], over_particles: Callable[[Node], Node] | None = None
) -> Callable[..., Array]:
    def reduce(a: Array, dim: Any = None, keepdim: bool = False) -> Array:
        cells, tags = a.cells, list(a.tags)
        axes = (
            range(cells.ndim)
            if dim is None
            else np.lib.array_utils.normalize_axis_tuple(dim, cells.ndim)
        )
        for axis in axes:
            if tags[axis] is None:
                rows = np.moveaxis(cells, axis, -1)
                joined = [over_cells(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
                cells = np.expand_dims(np.array(joined, object).reshape(rows.shape[:-1]), axis)
            elif tags[axis] == PARTICLES and over_particles:
                cells, tags[axis] = np.frompyfunc(over_particles, 1, 1)(cells), None
            else:
                raise Unsupported
        if keepdim:
            return _array(cells, tags)
        return _array(
            cells.squeeze(tuple(axes)), (tag for axis, tag in enumerate(tags) if axis not in axes)
        )

    return reduce


def _added(cells: list[Node]) -> Node:
    return functools.reduce(operator.add, cells)


_sum = _reduction(_added, lambda a: a.apply(m.TOTAL))


def _norm(a: Array, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Array:
    if p != 2:
        raise Unsupported
    return _each(_root)(_sum(_each(operator.mul)(a, a), dim, keepdim))


def _index(a: Array, index: Any) -> Array:
    parts = list(index) if isinstance(index, tuple) else [index]
    if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        raise Unsupported
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [slice(None)] * (
        len(a.tags) - sum(part not in (None, ...) for part in parts)
    )
    old, tags = iter(a.tags), []
    for part in parts:
        tag = None if part is None else next(old)
        if tag and part != slice(None):
            raise Unsupported
        tags += [] if type(part) is int else [tag]
    return _array(a.cells[(*parts, ...)], tags)


def _unsqueeze(a: Array, dim: int) -> Array:
    return _index(a, (*[slice(None)] * (dim % (len(a.tags) + 1)), None))


def _squeeze(a: Array, dim: int) -> Array:
    return _index(a, (*[slice(None)] * (dim % len(a.tags)), 0)) if a.cells.shape[dim] == 1 else a


def _cat(tensors: tuple[Array, ...], dim: int = 0) -> Array:
    if len({a.tags for a in tensors}) > 1:
        raise Unsupported
    return _array(np.concatenate([a.cells for a in tensors], dim), tensors[0].tags)


def _stack(tensors: tuple[Array, ...], dim: int = 0) -> Array:
    return _cat(tuple(_unsqueeze(a, dim) for a in tensors), dim)


def _matmul(a: Array, b: Array) -> Array:
    if any(b.tags) or b.cells.ndim > 2 or a.tags[-1] or b.cells.size > _MAX_PRODUCTS:
        raise Unsupported
    return _array(a.cells @ b.cells, a.tags[:-1] + b.tags[1:])


OPERATIONS: dict[str, Callable[..., Array]] = {
    name: _each(f) for name, f in ELEMENTWISE.items()
} | {
    "pow": lambda a, exponent: _each(lambda x: _power(x, float(exponent)))(a),
    "clamp": _clamp,
    "sum": _sum,
    "mean": _reduction(
        lambda cells: _added(cells) / len(cells), lambda a: a.apply(m.TOTAL) / a.graph.size
    ),
    "prod": _reduction(lambda cells: functools.reduce(operator.mul, cells)),
    "logsumexp": _reduction(_log_sum_exp),
    "norm": _norm,
    "index": _index,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "cat": _cat,
    "stack": _stack,
    "matmul": _matmul,
}
