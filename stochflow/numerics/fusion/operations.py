"""torch's operations on arrays of expressions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.arrays import Array, array, each, reduction
from stochflow.numerics.fusion.expressions import Node, Unsupported
from stochflow.numerics.fusion.scalars import (
    COMPARISONS,
    ELEMENTWISE,
    LOGIC,
    log_sum_exp,
    power,
    root,
)

_MAX_PRODUCTS = 512  # beyond this, torch's own loops are faster


def _arithmetic(f: Callable[..., Node]) -> Callable[..., Array]:
    def apply(*arrays: Array, **named: Array) -> Array:
        # Masks alone give a mask in torch, and their sum is "or".
        values = arrays[f is ELEMENTWISE["where"] :]
        masks = not values or all(a.mask for a in values[:2])
        if masks and f is not operator.mul:
            raise Unsupported
        return each(f, masks)(*arrays, **named)

    return apply


def _logic(f: Callable[..., Array]) -> Callable[..., Array]:
    def apply(*args: Any, **options: Any) -> Array:
        if not all(a.mask for a in args if type(a) is Array):
            raise Unsupported
        return f(*args, **options)._replace(mask=True)

    return apply


def _clamp(a: Array, min: Array | None = None, max: Array | None = None) -> Array:
    a = (
        a
        if min is None
        else each(lambda x, low: x.apply(m.LESS, low).apply(m.WHERE, low, x))(a, min)
    )
    return (
        a
        if max is None
        else each(lambda x, high: high.apply(m.LESS, x).apply(m.WHERE, high, x))(a, max)
    )


def _added(cells: list[Node]) -> Node:
    return functools.reduce(operator.add, cells)


_times = each(operator.mul)
_sum = reduction(_added, lambda a: a.apply(m.TOTAL))
_mean = reduction(
    lambda cells: _added(cells) / len(cells), lambda a: a.apply(m.TOTAL) / a.graph.size
)


def _norm(a: Array, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Array:
    if p not in (2, "fro"):
        raise Unsupported
    return each(root)(_sum(_times(a, a), dim, keepdim))


def _linalg_norm(a: Array, p: Any = None, dim: Any = None, keepdim: bool = False) -> Array:
    if p is not None and type(dim) is not int:  # the 2-norm of a matrix is a singular value
        raise Unsupported
    return _norm(a, 2 if p is None else p, dim, keepdim)


def _variance(
    a: Array, dim: Any = None, *, correction: int = 1, unbiased: bool = True, keepdim: bool = False
) -> Array:
    if type(dim) is not int:
        raise Unsupported
    count = a.cells.flat[0].graph.size if a.tags[dim] else a.cells.shape[dim]
    gaps = each(operator.sub)(a, _mean(a, dim, True))
    squares = _sum(_times(gaps, gaps), dim, keepdim)
    return each(lambda total: total / (count - correction * unbiased))(squares)


def _softmax(a: Array, dim: int) -> Array:
    return each(lambda x, total: (x - total).apply(m.EXP))(a, reduction(log_sum_exp)(a, dim, True))


def _reordered(f: Callable[..., np.ndarray], a: Array, dim: int) -> Array:
    if type(dim) is not int or a.tags[dim]:
        raise Unsupported
    return a._replace(cells=f(a.cells, axis=dim))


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
    return array(a.cells[(*parts, ...)], tags, a.mask)


def _unsqueeze(a: Array, dim: int) -> Array:
    return _index(a, (*[slice(None)] * (dim % (len(a.tags) + 1)), None))


def _squeeze(a: Array, dim: int) -> Array:
    return _index(a, (*[slice(None)] * (dim % len(a.tags)), 0)) if a.cells.shape[dim] == 1 else a


def _cat(tensors: tuple[Array, ...], dim: int = 0) -> Array:
    if len({a.tags for a in tensors}) > 1 or any(a.mask for a in tensors):
        raise Unsupported
    return array(np.concatenate([a.cells for a in tensors], dim), tensors[0].tags)


def _stack(tensors: tuple[Array, ...], dim: int = 0) -> Array:
    return _cat(tuple(_unsqueeze(a, dim) for a in tensors), dim)


def _matmul(a: Array, b: Array) -> Array:
    """Products with a small constant matrix, with one for each replica, or over the particles."""
    inner = -min(2, b.cells.ndim)
    if (a.tags[-1], a.cells.shape[-1]) != (b.tags[inner], b.cells.shape[inner]):
        raise Unsupported
    if b.cells.ndim == 1:
        return _sum(_times(a, b), -1)
    if a.cells.shape[-1] * b.cells.shape[-1] > _MAX_PRODUCTS:
        raise Unsupported
    if a.cells.ndim == 1:
        return _sum(_times(_unsqueeze(a, -1), b), -2)
    return _sum(_times(_unsqueeze(a, -1), _unsqueeze(b, -3)), -2)


def _unbind(a: Array, dim: int = 0) -> tuple[Array, ...]:
    before = [slice(None)] * (dim % len(a.tags))
    return tuple(_index(a, (*before, k)) for k in range(a.cells.shape[dim]))


def _chunk(a: Array, chunks: int, dim: int = 0) -> tuple[Array, ...]:
    before, length = [slice(None)] * (dim % len(a.tags)), a.cells.shape[dim]
    size = -(-length // chunks)
    return tuple(_index(a, (*before, slice(k, k + size))) for k in range(0, length, size))


def _flatten(a: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    first, last = start_dim % len(a.tags), end_dim % len(a.tags) + 1
    if any(a.tags[first:last]) or first >= last:
        raise Unsupported
    cells = a.cells.reshape(*a.cells.shape[:first], -1, *a.cells.shape[last:])
    return array(cells, (*a.tags[:first], None, *a.tags[last:]), a.mask)


def _spread(a: Array, tags: tuple[str, ...], shape: tuple[int, ...]) -> Array:
    """`a`, broadcast to the tagged axes and then `shape`."""
    frame = array(np.empty((1,) * len(tags) + shape, object), tags + (None,) * len(shape))
    spread = each(lambda cell, _: cell, a.mask)(a, frame)
    if spread.cells.shape != frame.cells.shape:
        raise Unsupported
    return spread


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _arithmetic(f) for name, f in ELEMENTWISE.items()},
    **{name: each(f, mask=True) for name, f in COMPARISONS.items()},
    **{name: _logic(each(f)) for name, f in LOGIC.items()},
    "all": _logic(reduction(lambda cells: functools.reduce(LOGIC["logical_and"], cells))),
    "any": _logic(reduction(lambda cells: functools.reduce(LOGIC["logical_or"], cells))),
    "truth": lambda a: a._replace(mask=True),
    "number": lambda a: a._replace(mask=False),
    "clone": lambda a: a,
    "contiguous": lambda a: a,
    "spread": _spread,
    "unbind": _unbind,
    "chunk": _chunk,
    "pow": lambda a, exponent: each(lambda x: power(x, float(exponent)))(a),
    "clamp": _clamp,
    "sum": _sum,
    "mean": _mean,
    "prod": reduction(lambda cells: functools.reduce(operator.mul, cells)),
    "logsumexp": reduction(log_sum_exp),
    "norm": _norm,
    "linalg_norm": _linalg_norm,
    "var": _variance,
    "std": lambda *args, **options: each(root)(_variance(*args, **options)),
    "softmax": _softmax,
    "roll": lambda a, shifts, dims: _reordered(functools.partial(np.roll, shift=shifts), a, dims),
    "flip": lambda a, dims: _reordered(np.flip, a, dims),
    "index": _index,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "flatten": _flatten,
    "cat": _cat,
    "stack": _stack,
    "matmul": _matmul,
}

NUMERIC = {*ELEMENTWISE, *COMPARISONS, *LOGIC, "clamp", "matmul"}
"""Operations whose Python numbers are data, read at every call, and not structure."""
