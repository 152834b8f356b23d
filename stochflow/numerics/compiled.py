"""How compiled loops are built, and when they may stand in for torch."""

import functools
import os
import threading
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from stochflow.jit import EXACT, cached, inline, serial

PARALLEL_NANOSECONDS = 60_000

# numba's thread pools survive neither a fork nor, on some platforms, two callers at once.
_owner = os.getpid()
_pool = threading.Lock()


class Loop:
    """A function `body(threads, ...)` that splits its work by `numba.prange(threads)`.

    Large jobs get as many threads as torch has; small ones run a serial build.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._serial = serial(body)
        # The cache is keyed by name and not by options, so the threaded build needs its own.
        twin = types.FunctionType(body.__code__, body.__globals__, body.__name__)
        twin.__qualname__ = f"{body.__qualname__}_threaded"
        self._threaded = cached(parallel=True, **EXACT)(twin)

    def __call__(self, nanoseconds: float, *arguments: Any) -> None:
        """Run the loop. `nanoseconds` is a rough estimate of its serial time."""
        threads = torch.get_num_threads() if nanoseconds > PARALLEL_NANOSECONDS else 1
        if threads == 1 or os.getpid() != _owner or not _pool.acquire(blocking=False):
            return self._serial(1, *arguments)
        try:
            _start_pool()
            self._threaded(threads, *arguments)
        finally:
            _pool.release()


@functools.cache
def _start_pool() -> None:
    """Starting numba's pool resets the OpenMP thread count, which torch shares. Put it back."""
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)


@inline
def share(count: int, thread: int, threads: int) -> tuple[int, int]:
    """The ends of the part of `range(count)` that falls to one thread."""
    index: Any = np.int64(thread)
    return count * index // threads, count * (index + 1) // threads


def array(x: Tensor, *shape: int) -> np.ndarray:
    """A contiguous float64 array of the given shape, sharing memory where it can."""
    return np.ascontiguousarray(x.numpy(force=True), np.float64).reshape(shape)


def precision(like: Tensor) -> type:
    """The type in which loops that have both precisions work on `like`."""
    return np.float32 if like.dtype is torch.float32 else np.float64


def own_array(x: Tensor, like: Tensor, *shape: int) -> np.ndarray:
    """`array`, but in the `precision` of `like`."""
    values = (x.detach() if x.requires_grad else x).numpy()
    return np.ascontiguousarray(values, precision(like)).reshape(shape)


def tensor(values: np.ndarray, like: Tensor) -> Tensor:
    """`values` with the dtype and device of `like`."""
    out = torch.from_numpy(np.asarray(values))
    return out if like.dtype == out.dtype and like.is_cpu else out.to(like)
