"""torch's compound operations in terms of simpler ones, which are then recorded in their place.

torch has a table of its own, but its first use imports SymPy and Dynamo, which takes longer than
most runs. A function returns `NotImplemented` for a case that it leaves to torch's kernel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stochflow.compiler.graph.buffers import SHORT

aten = torch.ops.aten


def _placed(values: Tensor, shape: Sequence[int], part: Callable[[Tensor], Tensor]) -> Tensor:
    """Zeros, with the values in one part."""
    out = values.new_zeros(shape)
    part(out).copy_(values)
    return out


def _count(x: Tensor, dim: Any) -> int:
    return math.prod(x.shape[k] for k in dim) if dim and x.ndim else x.numel()


def var(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(dim, keepdim=True)
    freedom = max(_count(x, dim) - (1 if correction is None else correction), 0)
    return (centred * centred).sum(dim, keepdim=keepdim) / freedom


def norm(x: Tensor, p: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dtype is not None or p == 0 or not x.numel():
        return NotImplemented
    if math.isinf(p):
        return (torch.amax if p > 0 else torch.amin)(x.abs(), dim or (), keepdim)
    if _count(x, dim) == 1:
        return x.abs().sum(dim, keepdim=keepdim)
    return (x * x if p == 2 else x.abs() ** p).sum(dim, keepdim=keepdim) ** (1 / p)


def logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    top = x.amax(dim, keepdim=True)
    top = top.masked_fill(top.isinf(), 0)
    out = (x - top).exp().sum(dim, keepdim=True).log() + top
    return out if keepdim else out.squeeze(dim)


def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, keepdim=True)).exp()
    return weights / weights.sum(dim, keepdim=True)


def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    lowered = x - x.amax(dim, keepdim=True)
    return lowered - lowered.exp().sum(dim, keepdim=True).log()


def _positions(x: Tensor, dim: int) -> Tensor:
    """0, 1, … along one dimension of x."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def extreme(reduce: Callable, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The largest or least value, and with a `dim`, the first place that has it."""
    if dim is None:
        return reduce(x)
    if not x.ndim or isinstance(dim, Tensor):
        return NotImplemented
    best = reduce(x, dim, True)
    places = torch.where((x == best) | x.isnan(), _positions(x, dim), x.shape[dim] - 1)
    return best if keepdim else best.squeeze(dim), places.amin(dim, keepdim)


def place_of(reduce: Callable, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return NotImplemented if dim is None or not x.ndim else extreme(reduce, x, dim, keepdim)[1]


def scatter(x: Tensor, dim: int, index: Tensor, values: Any, **options: Any) -> Any:
    """One place along `dim`, as in the derivative of a maximum."""
    one = x.ndim and index.shape == x.narrow(dim, 0, 1).shape
    if options or not one or getattr(values, "shape", index.shape) != index.shape:
        return NotImplemented
    return torch.where(index == _positions(x, dim), values, x)


def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    """x[mask] = a number, or x[..., a few places] += values."""
    *skipped, last = indices
    if last is None or any(part is not None for part in skipped):
        return NotImplemented
    rest = [1] * (x.ndim - len(skipped) - last.ndim)
    if last.dtype is torch.bool and not values.ndim:
        return torch.where(last.view(*last.shape, *rest), x + values if accumulate else values, x)
    if last.dtype is torch.bool or last.ndim != 1 or len(last) > SHORT:
        return NotImplemented
    dim = len(skipped)
    values = values.expand(*x.shape[:dim], len(last), *x.shape[dim + 1 :])
    for place, value in zip(
        torch.where(last < 0, last + x.shape[dim], last), values.split(1, dim), strict=True
    ):
        x = torch.where(place == _positions(x, dim), x + value if accumulate else value, x)
    return x


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not dims or not x.numel():
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[dim]
        x = torch.cat([x.narrow(dim, cut, x.shape[dim] - cut), x.narrow(dim, 0, cut)], dim)
    return x


def pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    for k, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        dim = x.ndim - 1 - k
        x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        ends = ([*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]] for n in (before, after))
        first, last = (x.new_full(shape, value) for shape in ends)
        x = torch.cat([first, x, last], dim)
    return x


def repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    shape = [1] * (len(counts) - x.ndim) + [*x.shape]
    spread = x.reshape([n for extent in shape for n in (1, extent)])
    tiled = spread.expand([n for pair in zip(counts, shape, strict=True) for n in pair])
    joined = [count * extent for count, extent in zip(counts, shape, strict=True)]
    return tiled.clone(memory_format=torch.contiguous_format).view(joined)


def diag_embed(x: Tensor, offset: int = 0, first: int = -2, second: int = -1) -> Any:
    if (offset, first, second) != (0, -2, -1):
        return NotImplemented
    return _placed(x, [*x.shape, x.shape[-1]], lambda out: out.diagonal(0, -2, -1))


def cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    a, b = torch.broadcast_tensors(a, b)
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x.unsqueeze(-2) - y.unsqueeze(-3)


def cdist(x: Tensor, y: Tensor, p: float = 2, mode: Any = None) -> Any:
    return norm(_differences(x, y), p, [-1])


def cdist_backward(g: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Any:
    if p == 1:
        return (g.unsqueeze(-1) * _differences(x, y).sign()).sum(-2)
    if p != 2:
        return NotImplemented
    return ((g / distances).masked_fill(distances == 0, 0).unsqueeze(-1) * _differences(x, y)).sum(
        -2
    )


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """Substitution, written out for a small matrix."""
    if not 0 < a.shape[-1] <= SHORT:
        return NotImplemented
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    solved: dict[int, Tensor] = {}
    for row in range(a.shape[-1])[:: -1 if upper else 1]:
        entries, rest = a[..., row, :, None].unbind(-2), b[..., row, :]
        for column, known in solved.items():
            rest = rest - entries[column] * known
        solved[row] = rest * torch.ones_like(entries[row]) if unitriangular else rest / entries[row]
    return torch.stack([solved[row] for row in sorted(solved)], -2)


def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """Column by column, for a small matrix. One that is not definite is left to torch."""
    if not 0 < a.shape[-1] <= SHORT or not a.is_floating_point():
        return NotImplemented
    rest, columns, pivots = a.mT if upper else a, [], []
    for k in range(a.shape[-1]):
        pivots.append(rest[..., k, k])
        columns.append(column := rest[..., k] / pivots[-1].sqrt().unsqueeze(-1))
        rest = rest - column.unsqueeze(-1) * column.unsqueeze(-2)
    if not (torch.stack(pivots, -1) > 0).all():
        return NotImplemented
    lower = torch.stack(columns, -1).tril()
    return lower.mT if upper else lower, a.new_zeros(a.shape[:-2], dtype=torch.int32)


def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    mean = x.mean(dims := [*range(-len(shape), 0)], keepdim=True)
    scale = (var(x, dims, correction=0, keepdim=True) + eps).rsqrt()
    out = (x - mean) * scale * (1 if weight is None else weight)
    return out if bias is None else out + bias, mean, scale


def layer_norm_backward(
    g: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, scale: Tensor, *rest: Any
) -> Any:
    weight, _, wanted = rest
    if any(wanted[1:]):
        return NotImplemented
    g, z, dims = g if weight is None else g * weight, (x - mean) * scale, [*range(-len(shape), 0)]
    return scale * (g - g.mean(dims, True) - z * (g * z).mean(dims, True)), None, None


def _loss(values: Tensor, reduction: int) -> Tensor:
    return values if reduction == 0 else values.mean() if reduction == 1 else values.sum()


def _log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - (-x.abs()).exp().log1p()


def cross_entropy(x: Tensor, y: Tensor, weight: Any = None, more: Any = None, how: int = 1) -> Any:
    if weight is not None or more is not None:
        return NotImplemented
    return _loss((1 - y) * x - _log_sigmoid(x), how)


def _affine(product: Callable) -> Callable[..., Tensor]:
    def added(c: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        return torch.add(beta * c, product(a, b), alpha=alpha) if beta else alpha * product(a, b)

    return added


def _zeros_strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], **options: Any) -> Any:
    order = sorted(range(len(shape)), key=lambda k: -strides[k])
    dense = x.new_zeros([shape[k] for k in order], **options)
    return dense.permute([order.index(k) for k in range(len(shape))])


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "var": var,
    "std": lambda *args, **options: var(*args, **options).sqrt(),
    "linalg_vector_norm": norm,
    "logsumexp": logsumexp,
    "_softmax": softmax,
    "_log_softmax": log_softmax,
    "_softmax_backward_data": lambda g, y, dim, _: y * (g - (g * y).sum(dim, keepdim=True)),
    "_log_softmax_backward_data": lambda g, y, dim, _: g - y.exp() * g.sum(dim, keepdim=True),
    "max": functools.partial(extreme, torch.amax),
    "min": functools.partial(extreme, torch.amin),
    "argmax": functools.partial(place_of, torch.amax),
    "argmin": functools.partial(place_of, torch.amin),
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
    "equal": lambda a, b: a.shape == b.shape and bool((a == b).all()),
    "scatter": scatter,
    "index_put": index_put,
    "_index_put_impl": lambda x, at, values, add=False, unsafe=False: index_put(x, at, values, add),
    "index_select": lambda x, dim, at: aten.index(x, [None] * (dim % x.ndim) + [at.view(-1)]),
    "embedding": lambda table, at, *_: aten.index(table, [at]),
    "select_backward": lambda g, shape, *at: _placed(g, shape, lambda out: out.select(*at)),
    "slice_backward": lambda g, shape, *at: _placed(g, shape, lambda out: aten.slice(out, *at)),
    "diagonal_backward": lambda g, shape, *at: _placed(g, shape, lambda out: out.diagonal(*at)),
    "diag_embed": diag_embed,
    "trace": lambda x: x.diagonal().sum(),
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "roll": roll,
    "constant_pad_nd": pad,
    "repeat": repeat,
    "zero": torch.zeros_like,
    "_efficientzerotensor": torch.zeros,
    "new_empty_strided": _zeros_strided,
    "mv": lambda a, b: torch.mm(a, b.unsqueeze(1)).squeeze(1),
    "dot": lambda a, b: torch.mm(a.unsqueeze(0), b.unsqueeze(1)).view(()),
    "addmm": _affine(torch.mm),
    "addmv": _affine(torch.mv),
    "baddbmm": _affine(torch.bmm),
    "linalg_cross": cross,
    "linalg_solve_triangular": solve_triangular,
    "linalg_cholesky_ex": cholesky,
    "_linalg_check_errors": lambda info, *_, **__: NotImplemented if info.any() else None,
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_backward,
    "_cdist_forward": cdist,
    "_euclidean_dist": cdist,
    "_cdist_backward": cdist_backward,
    "log_sigmoid_forward": lambda x: (_log_sigmoid(x), torch.zeros_like(x)),
    "binary_cross_entropy_with_logits": cross_entropy,
    "mse_loss": lambda x, y, how=1: _loss((x - y) ** 2, how),
    "mse_loss_backward": lambda g, x, y, how: g * (x - y) * (2 / x.numel() if how == 1 else 2),
}
