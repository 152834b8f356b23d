"""Activation functions together with their slopes, in one compiled pass."""

import numba
import numpy as np
import torch
from torch import Tensor

from stochflow.numerics.compiled import Loop, serial, share
from stochflow.numerics.elementary import tanh

COMPILED = ("tanh", "sigmoid", "relu")


def activate(kind: int, z: Tensor) -> tuple[Tensor, Tensor]:
    """The function `COMPILED[kind]` and its derivative at z."""
    z = z.detach().contiguous()
    values, slopes = torch.empty_like(z), torch.empty_like(z)
    _activate(z.numel(), kind, *(x.numpy().reshape(-1) for x in (z, values, slopes)))
    return values, slopes


@serial
def _part(kind: int, z: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    if kind == 2:
        for i in range(len(z)):
            values[i], slopes[i] = (0.0, 0.0) if z[i] <= 0 else (np.float64(z[i]), 1.0)
        return
    scale, shift = (0.5, 0.5) if kind == 1 else (1.0, 0.0)  # the sigmoid is (1 + tanh(z/2)) / 2
    for i in range(len(z)):
        h = tanh(scale * z[i])
        values[i], slopes[i] = shift + scale * h, scale * scale * (1 - h * h)


@Loop
def _activate(
    threads: int, kind: int, z: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    for thread in numba.prange(threads):
        first, last = share(len(z), thread, threads)
        _part(kind, z[first:last], values[first:last], slopes[first:last])
