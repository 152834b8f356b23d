"""torch's operations that make, rearrange or reduce arrays, as formulas for one element.

A rule takes torch's arguments, with arrays for tensors. It returns `None` for a case that it
leaves to torch's own kernel. Unless it says otherwise, the result has the dtype of its first
argument.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from stochflow.compiler.graph.arrays import Array, Lowering, Position
from stochflow.compiler.graph.buffers import SHORT
from stochflow.compiler.graph.indices import Index, clamped, combined, shifted
from stochflow.compiler.graph.nodes import Node, Unsupported
from stochflow.compiler.record.pointwise import broadcast_shape

Dimensions = int | Sequence[int] | None

_BLAS_FROM = 64
"""A matrix product with no side shorter than this is left to BLAS, if it fits in memory."""
_BLAS_MOST = 2**22


def filled(shape: Sequence[int], value: Any, dtype: torch.dtype | None) -> Array:
    """An array with one value."""
    kind = dtype or torch.tensor(value).dtype
    return Array(tuple(shape), kind, lambda lowering, at: lowering.graph.constant(value, kind))


def _fills(word: str, value: float) -> dict[str, Callable[..., Array]]:
    return {
        word: lambda shape, dtype=None, **_: filled(shape, value, dtype),
        f"new_{word}": lambda x, shape, dtype=None, **_: filled(shape, value, dtype or x.dtype),
        f"{word}_like": lambda x, dtype=None, **_: filled(x.shape, value, dtype or x.dtype),
    }


def eye(rows: int, columns: int | None = None, dtype: Any = None, **_: Any) -> Array:
    def formula(lowering: Lowering, at: Position) -> Node:
        return lowering.value(at[0]).equals(lowering.value(at[1]))

    shape = (rows, rows if columns is None else columns)
    return Array(shape, dtype or torch.get_default_dtype(), formula)


def _triangle(side: Callable[[Node, Node], Node], x: Array, diagonal: int = 0) -> Array:
    def formula(lowering: Lowering, at: Position) -> Node:
        kept = side(lowering.value(at[-1]), lowering.value(shifted(at[-2], diagonal)))
        return kept.where(lowering.element(x, at), 0)

    return Array(x.shape, x.dtype, formula, [x])


def _replaced(at: Position, dim: int, index: Index) -> Position:
    return (*at[:dim], index, *at[dim + 1 :])


def _moved(x: Array, shape: Sequence[int], source: Callable[..., Position], *more: Array) -> Array:
    """An array whose element at `at` is that of x at `source(lowering, at)`."""

    def formula(lowering: Lowering, at: Position) -> Node:
        return lowering.element(x, source(lowering, at))

    return Array(tuple(shape), x.dtype, formula, [x, *more])


def flip(x: Array, dims: Sequence[int]) -> Array:
    flipped = {dim % len(x.shape) for dim in dims} if x.shape else ()

    def source(lowering: Lowering, at: Position) -> Position:
        return tuple(
            combined(x.shape[k] - 1, [(i, -1)]) if k in flipped else i for k, i in enumerate(at)
        )

    return _moved(x, x.shape, source)


def cat(parts: Sequence[Array], dim: int = 0) -> Array | None:
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in parts])
    parts = [part for part in parts if 0 not in part.shape]
    if not parts:
        return None
    dim %= len(parts[0].shape)
    if len({_replaced(part.shape, dim, 0) for part in parts}) > 1:
        raise Unsupported("it joins tensors whose shapes do not fit")
    *starts, total = itertools.accumulate((part.shape[dim] for part in parts), initial=0)

    def formula(lowering: Lowering, at: Position) -> Node:
        choices = []
        for start, part in zip(starts, parts, strict=True):
            inside, index = lowering.within(shifted(at[dim], -start), part.shape[dim])
            if inside.op != "constant" or inside.detail:
                choices.append(
                    (inside, lowering.element(part, _replaced(at, dim, index)).to(dtype))
                )
        value = choices.pop()[1]
        for inside, choice in choices:
            value = inside.where(choice, value)
        return value

    return Array((*parts[0].shape[:dim], total, *parts[0].shape[dim + 1 :]), dtype, formula, parts)


def _looked_up(lowering: Lowering, indices: Array, at: Position, extent: int) -> Index:
    value = lowering.broadcast(indices, at).to(torch.int64)
    return clamped((value < 0).where(value + extent, value), extent)


def gather(x: Array, dim: int, indices: Array, sparse_grad: bool = False) -> Array | None:
    def source(lowering: Lowering, at: Position) -> Position:
        k = dim % len(at)
        return _replaced(at, k, _looked_up(lowering, indices, at, x.shape[k]))

    return _moved(x, indices.shape, source, indices) if x.shape and indices.shape else None


def index(x: Array, indices: Sequence[Array | None]) -> Array | None:
    """x[..., a, b, ...] for adjacent tensors of integers."""
    given = [part for part in indices if part is not None]
    first = next(k for k, part in enumerate(indices) if part is not None)
    last = first + len(given)
    if None in indices[first:last] or any(part.dtype is torch.bool for part in given):
        return None
    middle = broadcast_shape(part.shape for part in given)
    end = first + len(middle)

    def source(lowering: Lowering, at: Position) -> Position:
        extents = zip(given, x.shape[first:last], strict=True)
        found = (_looked_up(lowering, part, at[first:end], extent) for part, extent in extents)
        return (*at[:first], *found, *at[end:])

    return _moved(x, (*x.shape[:first], *middle, *x.shape[last:]), source, *given)


def _reduction(
    x: Array, dim: Dimensions, keepdim: bool, dtype: torch.dtype, over: Callable[..., Node]
) -> Array | None:
    """`over(lowering, extents, at, term)` combines the terms for one element."""
    listed = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    dims = sorted({k % len(x.shape) for k in listed}) if x.shape else []
    kept = [k for k in range(len(x.shape)) if k not in dims]
    real = dtype if dtype.is_floating_point else torch.float64

    def formula(lowering: Lowering, at: Position) -> Node:
        fixed = dict(enumerate(at)) if keepdim else dict(zip(kept, at, strict=True))

        def term(*indices: Index) -> Node:
            place = fixed | dict(zip(dims, indices, strict=True))
            return lowering.element(x, tuple(place[k] for k in range(len(x.shape)))).to(real)

        return over(lowering, [x.shape[k] for k in dims], at, term)

    shape = tuple(1 if k in dims else n for k, n in enumerate(x.shape) if keepdim or k in kept)
    return None if 0 in x.shape else Array(shape, dtype, formula, [x])


def _summed(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point else torch.int64


def total(x: Array, dim: Dimensions = None, keepdim: bool = False, dtype: Any = None) -> Any:
    def over(lowering: Lowering, *box: Any) -> Node:
        return lowering.reduce("sum", *box)

    return _reduction(x, dim, keepdim, dtype or _summed(x.dtype), over)


def mean(x: Array, dim: Dimensions = None, keepdim: bool = False, dtype: Any = None) -> Any:
    def over(lowering: Lowering, extents: list[int], *rest: Any) -> Node:
        return lowering.reduce("sum", extents, *rest) / math.prod(extents)

    return _reduction(x, dim, keepdim, dtype or x.dtype, over)


def extreme(sign: int, x: Array, dim: Dimensions = None, keepdim: bool = False) -> Any:
    def over(lowering: Lowering, extents: list[int], at: Position, term: Callable) -> Node:
        return sign * lowering.reduce("max", extents, at, lambda *k: sign * term(*k))

    return _reduction(x, dim, keepdim, x.dtype, over)


def quantifier(name: str, x: Array, dim: Dimensions = None, keepdim: bool = False) -> Any:
    """ "any" looks for an element that is not zero, and "all" for one that is."""
    found = Node.differs if name == "any" else Node.equals

    def over(lowering: Lowering, extents: list[int], at: Position, term: Callable) -> Node:
        count = lowering.reduce("sum", extents, at, lambda *k: found(term(*k), 0).to(torch.float64))
        return found(count, 0)

    array = _reduction(x, dim, keepdim, torch.bool, over)
    if array is not None:
        array.origin = name
    return array


def product(x: Array, dim: Dimensions = None, keepdim: bool = False, dtype: Any = None) -> Any:
    def over(lowering: Lowering, extents: list[int], at: Position, term: Callable) -> Node:
        places = itertools.product(*map(range, extents))
        return functools.reduce(operator.mul, itertools.starmap(term, places))

    array = _reduction(x, dim, keepdim, dtype or _summed(x.dtype), over)
    return array if array and math.prod(x.shape) <= 4 * SHORT * math.prod(array.shape) else None


def cumulative(combine: Callable, unit: int, x: Array, dim: int, dtype: Any = None) -> Array | None:
    """Running sums or products, written out along a short axis."""

    def formula(lowering: Lowering, at: Position) -> Node:
        k = dim % len(at)
        terms = (
            (lowering.value(at[k]) >= j).where(lowering.element(x, _replaced(at, k, j)), unit)
            for j in range(x.shape[k])
        )
        return functools.reduce(combine, terms)

    suits = dtype is None and x.dtype.is_floating_point and x.shape and 0 < x.shape[dim] <= SHORT
    return Array(x.shape, x.dtype, formula, [x]) if suits else None


def matrix_product(a: Array, b: Array) -> Array | None:
    if a.shape[-1] != b.shape[-2] or a.shape[:-2] != b.shape[:-2] or a.dtype != b.dtype:
        raise Unsupported("it multiplies matrices whose shapes or dtypes do not fit")
    shape, inner = (*a.shape[:-1], b.shape[-1]), a.shape[-1]
    largest = max(map(math.prod, (a.shape, b.shape, shape)))
    for_blas = min(*shape[-2:], inner) >= _BLAS_FROM and largest <= _BLAS_MOST
    if not inner or not a.dtype.is_floating_point or (for_blas and inner not in shape[-2:]):
        return None

    def formula(lowering: Lowering, at: Position) -> Node:
        *batch, row, column = at

        def term(k: Index) -> Node:
            return lowering.element(a, (*batch, row, k)) * lowering.element(b, (*batch, k, column))

        return lowering.reduce("sum", [inner], at, term)

    return Array(shape, a.dtype, formula, [a, b])


RULES: dict[str, Callable[..., Array | None]] = {
    **_fills("zeros", 0.0),
    **_fills("empty", 0.0),
    **_fills("ones", 1.0),
    "full": lambda shape, value, dtype=None, **_: filled(shape, value, dtype),
    "new_full": lambda x, shape, value, dtype=None, **_: filled(shape, value, dtype or x.dtype),
    "full_like": lambda x, value, dtype=None, **_: filled(x.shape, value, dtype or x.dtype),
    "scalar_tensor": lambda v, dtype=None, **_: filled((), v, dtype or torch.get_default_dtype()),
    "eye": eye,
    "tril": functools.partial(_triangle, operator.le),
    "triu": functools.partial(_triangle, operator.ge),
    "flip": flip,
    "cat": cat,
    "gather": gather,
    "index": index,
    "sum": total,
    "mean": mean,
    "amax": functools.partial(extreme, 1),
    "amin": functools.partial(extreme, -1),
    "any": functools.partial(quantifier, "any"),
    "all": functools.partial(quantifier, "all"),
    "prod": product,
    "cumsum": functools.partial(cumulative, operator.add, 0),
    "cumprod": functools.partial(cumulative, operator.mul, 1),
    "mm": matrix_product,
    "bmm": matrix_product,
}
