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
    same_dimension(shape[-1], nu.dimension)
    nu = nu.like(x)
    others = own_array(nu.points, x, 1, -1, shape[-1])
    if len(y) > 1:
        others = np.broadcast_to(others, (len(y), *others.shape[1:]))

    def weights() -> np.ndarray:
        both = mu.weights, -nu.weights.expand(len(y), -1)
        return np.hstack([own_array(w, x, len(y), -1) for w in both])

    # A run has the same weights at every step.
    w = nu.remember(("subtracted from", shape), weights) if mu.equal_weights else weights()
    return np.concatenate((y, others), 1), w, at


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
