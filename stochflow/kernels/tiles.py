"""Sums over all pairs, in tiles of bounded memory."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stochflow.laws import Measure
from stochflow.numerics import autodiff

Pairs = Callable[[Tensor, Tensor], Tensor]

_TILE_CPU, _TILE_GPU = 2**17, 2**25
_MAX_SAVED = 2**22


def tile_size(x: Tensor) -> int:
    """How many numbers a temporary should hold on the device of `x`."""
    return _TILE_CPU if x.is_cpu else _TILE_GPU


def bounded(f: Callable[..., Tensor], numbers: int) -> Callable[..., Tensor]:
    """`f`, made to recompute in the backward pass if all tiles would save too many `numbers`."""
    if numbers <= _MAX_SAVED or not torch.is_grad_enabled():
        return f

    def recomputing(*inputs: Tensor) -> Tensor:
        if not any(x.requires_grad for x in inputs):
            return f(*inputs)
        return checkpoint(f, *inputs, use_reentrant=False, preserve_rng_state=False)

    return recomputing


def tiled_sum(pairs: Pairs, mu: Measure, x: Tensor, gradient: bool) -> Tensor:
    """Σ_j w_j pairs(x, y)[..., j], or its gradient in x."""
    per_pair = math.prod(mu.batch) * x.shape[-1]
    room = max(256, tile_size(x) // per_pair)
    columns = min(mu.size, max(math.isqrt(room) * 4, room // x.shape[-2]))

    def tile(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
        if gradient:
            return autodiff.gradient(lambda z: (pairs(z, y) @ w[..., None])[..., 0], x)
        return (pairs(x, y) @ w[..., None])[..., 0]

    apply = tile if gradient else bounded(tile, per_pair * mu.size * x.shape[-2])
    sources = list(zip(mu.points.split(columns, -2), mu.weights.split(columns, -1), strict=True))
    rows = []
    for part in x.split(max(1, room // columns), -2):
        total = apply(part, *sources[0])
        for source in sources[1:]:
            total = total + apply(part, *source)
        rows.append(total)
    return torch.cat(rows, -2 if gradient else -1)
