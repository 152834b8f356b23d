"""Cheap forms of two NumPy idioms. A smooth inversion costs little but the overhead of calls."""

import numpy as np


def some(mask: np.ndarray) -> bool:
    """`mask.any()`, in a third of the time for a small array."""
    return bool(np.count_nonzero(mask))


def windows(x: np.ndarray, length: int, step: int = 1) -> np.ndarray:
    """Every `step`-th stretch of `length` entries of the last axis, as `[..., count, length]`.

    This is `sliding_window_view`, less its slow handling of arguments. NumPy checks the bounds.
    """
    x = np.ascontiguousarray(x)
    shape = (*x.shape[:-1], (x.shape[-1] - length) // step + 1, length)
    return np.ndarray(shape, x.dtype, x, 0, (*x.strides[:-1], step * x.itemsize, x.itemsize))
