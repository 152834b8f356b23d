"""Sums over all pairs in torch, in tiles of bounded memory. A recording sees a single tile."""

import functools
import math
import sys
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stochflow.numerics import autodiff, memo

Pairs = Callable[[Tensor, Tensor], Tensor]
Source = tuple[Tensor, Tensor]
"""Points `[..., N, d]`, and their weights `[..., N]` of any sign."""

_TILE_CPU, _TILE_GPU = 2**17, 2**25
_MAX_SAVED = 2**22


def tile_size(x: Tensor) -> int:
    """How many numbers a temporary should hold. Compiled code never stores one."""
    if memo.is_recording():
        return sys.maxsize // 8
    return _TILE_CPU if x.is_cpu else _TILE_GPU


def pieces(x: Tensor, size: int, dim: int) -> tuple[Tensor, ...]:
    """`x.split(size, dim)`, but x itself if it fits."""
    return (x,) if x.shape[dim] <= size else x.split(size, dim)


def joined(parts: list[Tensor], dim: int) -> Tensor:
    """The inverse of `pieces`."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def bounded(f: Callable[..., Tensor], numbers: int) -> Callable[..., Tensor]:
    """`f`, made to recompute in the backward pass if all tiles would save too many `numbers`."""
    if numbers <= _MAX_SAVED or not torch.is_grad_enabled() or memo.is_recording():
        return f

    def recomputing(*inputs: Tensor) -> Tensor:
        if not any(x.requires_grad for x in inputs):
            return f(*inputs)
        return checkpoint(f, *inputs, use_reentrant=False, preserve_rng_state=False)

    return recomputing


def whole_sum(pairs: Pairs, gradient: bool, x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    """Σ_j w_j pairs(x, y)[..., j], or its gradient in x, from one matrix."""
    if y.shape[:-2] != x.shape[:-2]:
        y = y.expand(*x.shape[:-2], -1, -1)

    def total(z: Tensor) -> Tensor:
        return (pairs(z, y) * w.unsqueeze(-2)).sum(-1)

    return autodiff.gradient(total, x) if gradient else total(x)


def tiled_sum(pairs: Pairs, gradient: bool, x: Tensor, y: Tensor, w: Tensor) -> Tensor:
    """`whole_sum` for a function of one pair at a time, which any tile may evaluate."""
    per_pair = math.prod(x.shape[:-2]) * x.shape[-1]
    room = max(256, tile_size(x) // per_pair)
    columns = min(y.shape[-2], max(math.isqrt(room) * 4, room // max(x.shape[-2], 1)))
    tile: Callable[..., Tensor] = functools.partial(whole_sum, pairs, gradient)
    if not gradient:
        tile = bounded(tile, per_pair * y.shape[-2] * x.shape[-2])
    sources = list(zip(pieces(y, columns, -2), pieces(w, columns, -1), strict=True))
    rows = [
        functools.reduce(torch.add, (tile(part, *source) for source in sources))
        for part in pieces(x, max(1, room // columns), -2)
    ]
    return joined(rows, -2 if gradient else -1)
