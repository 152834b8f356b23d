"""Weighted means over the points of each replica, in one pass that sums in float64."""

import math

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from stochflow.jit import reduction
from stochflow.numerics.compiled import Loop, share

_SHORT = 512  # A product costs less than reaching the loop, but loses digits in a long float32 sum.
_CHUNK = 2**17  # Numbers in one task. Tasks, not threads, set the order of the sum.
_EQUAL: dict[torch.dtype, np.ndarray] = {
    torch.float32: np.empty((0, 0), np.float32),
    torch.float64: np.empty((0, 0)),
}


def average(values: Tensor, weights: Tensor, equal: bool) -> Tensor | None:
    """Σ_i w_i x_i, as `[..., N, *rest]` → `[..., *rest]`. The weights may be known to be `equal`.

    The result is `None` where torch has to do the work: for autograd, other devices and types.
    """
    if type(values) is not Tensor or type(weights) is not Tensor or values.dtype != weights.dtype:
        return None
    axis = weights.ndim - 1
    by_product = weights.numel() <= _SHORT or (not equal and weights.dtype is torch.float64)
    if by_product and axis == 0 and values.ndim <= 2:
        return weights @ values
    return _moment(values, None if equal else weights, axis, 1)


def variance(points: Tensor, weights: Tensor, equal: bool) -> Tensor | None:
    """The variance of each coordinate, or `None` as for `average`."""
    return _moment(points, None if equal else weights, -2, 2)


def _moment(values: Tensor, weights: Tensor | None, axis: int, order: int) -> Tensor | None:
    x = _array(values, values.dtype)
    if x is None or not x.size:
        return None
    w = _EQUAL[values.dtype] if weights is None else _array(weights, values.dtype)
    if w is None:
        return None
    shape = x.shape
    batch, n, rest = shape[:axis], shape[axis], shape[axis:][1:]
    x = x.reshape(-1, n, math.prod(rest))
    result = np.zeros(batch + rest, x.dtype)
    w = w if weights is None else w.reshape(-1, n)
    _sums(0.1 * x.size, x, w, order, result.reshape(len(x), -1))
    return torch.from_numpy(result)


def _array(x: Tensor, dtype: torch.dtype) -> np.ndarray | None:
    if type(x) is not Tensor or x.dtype is not dtype or dtype not in _EQUAL or not x.is_cpu:
        return None
    if x.requires_grad or unpack_dual(x).tangent is not None:
        return None
    try:
        return np.ascontiguousarray(x.numpy())
    except RuntimeError:  # inside torch.func's transforms, a tensor has no memory of its own
        return None


@reduction
def _chunk_sum(
    x: np.ndarray, w: np.ndarray, equal: float, centre: np.ndarray, square: bool, out: np.ndarray
) -> None:
    """Σ w (x − centre)², or Σ w x for a centre of 0. If `w` is empty, each weight is `equal`."""
    n, d = x.shape
    for k in range(d):
        out[k] = 0.0
    flat, rows = x.reshape(-1), 64 if d <= 16 else 8
    done = 0 if len(w) else n - n % (4 * rows)
    if done:
        # Many short rows are read as one long one, so that vectors are full at any d.
        width = rows * d
        lanes, c = np.zeros(width), np.empty(width, x.dtype)
        for row in range(rows):
            for k in range(d):
                c[row * d + k] = centre[k]
        quarter = done * d // 4  # four far-apart streams suit the memory better than four bursts
        for start in range(0, quarter, width):
            p, q = flat[start:], flat[start + quarter :]
            r, s = flat[start + 2 * quarter :], flat[start + 3 * quarter :]
            if square:
                for j in range(width):
                    e, f, g, h = p[j] - c[j], q[j] - c[j], r[j] - c[j], s[j] - c[j]
                    lanes[j] += e * e + f * f + g * g + h * h
            else:
                for j in range(width):
                    lanes[j] += p[j] + q[j] + r[j] + s[j]
        for row in range(rows):
            for k in range(d):
                out[k] += equal * lanes[row * d + k]
    for start in range(done, n, 256):
        block, loads = x[start : start + 256], w[start:]
        for k in range(d):
            total = 0.0
            for i in range(len(block)):
                z = np.float64(block[i, k]) - centre[k]
                total += (loads[i] if len(w) else equal) * (z * z if square else z)
            out[k] += total


@Loop
def _sums(threads: int, x: np.ndarray, w: np.ndarray, passes: int, out: np.ndarray) -> None:
    """Pass 0 finds the mean, and pass 1 the mean square about it."""
    replicas, n, d = x.shape
    chunks = -(-n * d // _CHUNK)
    parts = np.empty((replicas, chunks, d))
    for square in range(passes):
        for thread in numba.prange(threads):
            first, last = share(replicas * chunks, thread, threads)
            for task in range(first, last):
                r, chunk = divmod(task, chunks)
                low, high = share(n, chunk, chunks)
                loads = w[r, low:high] if len(w) else w.reshape(-1)
                _chunk_sum(x[r, low:high], loads, 1 / n, out[r], square == 1, parts[r, chunk])
        for r in range(replicas):
            for k in range(d):
                for chunk in range(1, chunks):
                    parts[r, 0, k] += parts[r, chunk, k]
                out[r, k] = parts[r, 0, k]
