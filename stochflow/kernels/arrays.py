"""Between measures and the arrays of compiled sums, which have exactly one replica axis."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.laws import Measure
from stochflow.laws.measure import same_dimension
from stochflow.numerics.compiled import own_array, precision
from stochflow.numerics.inputs import Number, along


def arrays(mu: Measure, nu: Measure | None, x: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points and weights of μ − ν, and x, which is aligned with μ. ν has no replicas."""
    shape = mu.points.shape
    y = own_array(mu.points, x, -1, shape[-2], shape[-1])
    at = y if x is mu.points else own_array(x, x, len(y), -1, shape[-1])
    if nu is None:
        return y, own_array(mu.weights, x, len(y), -1), at
    # A run keeps its weights from step to step.
    version = object() if mu.weights.is_inference() else mu.weights._version
    last: list[tuple] = nu.remember("subtracted", list)
    state = version, shape, y.dtype
    known = last[0] if last else None
    if known is None or known[0] is not mu.weights or known[1] != state:
        same_dimension(mu.dimension, nu.dimension)
        nu = nu.like(x).expand((len(y),))
        w = np.hstack([own_array(w, x, len(y), -1) for w in (mu.weights, -nu.weights)])
        known = (mu.weights, state, own_array(nu.points, x, *nu.points.shape), w)
        last[:] = [known]
    return np.concatenate((y, known[2]), 1), known[3], at


def shaped(sums: np.ndarray, x: Tensor, gradient: bool) -> Tensor:
    """The result of a compiled sum at x, with the dtype and the replica axes of x."""
    sums, dtype = np.ascontiguousarray(sums, precision(x)), x.dtype
    out = torch.from_numpy(sums.reshape(tuple(x.shape) if gradient else x.shape[:-1]))
    return out if out.dtype is dtype else out.to(dtype)


def per_coordinate(name: str, value: Number, x: np.ndarray) -> Any:
    """A parameter for compiled sums at the points x: a float, or an array `[d]`."""
    if not isinstance(value, Tensor):
        return value
    along(name, value, torch.from_numpy(x))
    return value.item() if value.numel() == 1 else np.array(value.tolist())
