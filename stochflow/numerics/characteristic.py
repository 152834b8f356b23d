"""∫ (v(x), 1) exp(2πi k·x) dμ(x) for a few wave vectors k."""

import math

import numba
import numpy as np
import torch
from torch import Tensor

from stochflow.jit import serial
from stochflow.numerics.compiled import Loop, compilable, share, tensor
from stochflow.numerics.elementary import own_circle
from stochflow.numerics.multiply import add_dots, dots

_BLOCK = 64


def wave_sums(points: Tensor, weights: Tensor, values: Tensor, waves: Tensor) -> Tensor:
    """The real and imaginary parts, `[..., 2, d + 1, K]`, for `waves` `[..., d, K]`.

    `points` and their `values` are `[..., N, d]`.
    """
    if not compilable(points, weights, values, waves):
        return plain_wave_sums(points, weights, values, waves)
    (*batch, n, d), k = points.shape, waves.shape[-1]
    x, w, v, turns = (np.ascontiguousarray(z.numpy()) for z in (points, weights, values, waves))
    out = np.zeros((torch.get_num_threads(), w.size // n, 2, d + 1, k))
    shaped = x.reshape(-1, n, d), w.reshape(-1, n), v.reshape(-1, n, d), turns.reshape(-1, d, k)
    _sums(w.size * k * (0.5 + 0.1 * d), *shaped, out)
    return tensor(out.sum(0).reshape(*batch, 2, d + 1, k), points)


def plain_wave_sums(points: Tensor, weights: Tensor, values: Tensor, waves: Tensor) -> Tensor:
    """`wave_sums` in torch, which autograd can follow."""
    loads = torch.nn.functional.pad(values, (0, 1), value=1) * weights[..., None]
    phases = (2 * math.pi * x @ waves for x in points.split(2**16, -2))
    parts = [
        torch.stack([load.mT @ phase.cos(), load.mT @ phase.sin()], -3)
        for phase, load in zip(phases, loads.split(2**16, -2), strict=True)
    ]
    return torch.stack(parts).sum(0)


@serial
def _add_blocks(
    first: int,
    last: int,
    x: np.ndarray,
    w: np.ndarray,
    v: np.ndarray,
    waves: np.ndarray,
    out: np.ndarray,
) -> None:
    (_, n, d), k = x.shape, waves.shape[2]
    cos, sin = np.empty(_BLOCK * k, x.dtype), np.empty(_BLOCK * k, x.dtype)
    loads = np.empty((_BLOCK, d + 1), x.dtype)
    for task in range(first, last):
        r, block = divmod(task, -(-n // _BLOCK))
        start, count = block * _BLOCK, min(_BLOCK, n - block * _BLOCK)
        real, imaginary = cos[: count * k].reshape(count, k), sin[: count * k].reshape(count, k)
        dots((x[r, start : start + count], waves[r], real))
        for j in range(count * k):
            cos[j], sin[j] = own_circle(cos[j])
        for i in range(count):
            values, loads[i, d] = v[r, start + i], w[r, start + i]
            for axis in range(d):
                loads[i, axis] = loads[i, d] * values[axis]
        for part, factors in enumerate((real, imaginary)):
            add_dots((loads[:count].T, factors, out[r, part]))


@Loop
def _sums(
    threads: int, x: np.ndarray, w: np.ndarray, v: np.ndarray, waves: np.ndarray, out: np.ndarray
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(x) * -(-x.shape[1] // _BLOCK), thread, threads)
        _add_blocks(first, last, x, w, v, waves, out[thread])
