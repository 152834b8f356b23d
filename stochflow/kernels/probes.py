"""What a kernel's values at a few points reveal about it."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.kernels.tiles import Pairs
from stochflow.laws import Normal
from stochflow.numerics import autodiff

if TYPE_CHECKING:
    from stochflow.kernels.base import Kernel


class Form(NamedTuple):
    """A kernel on some space. `pairs` evaluates it with finite slopes at coincident points."""

    kernel: "Kernel"
    symmetric: bool
    pairs: Pairs


def points(dimension: int) -> Tensor:
    """Seven points, with distances between them on many scales."""
    return Normal(torch.zeros(dimension)).sample(7) * torch.logspace(-3, 0.5, 7)[:, None]


def _close(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).abs().max() <= 1e-5 * b.abs().max())


@torch.no_grad()
def examine(kernel: "Kernel", like: Tensor) -> Form:
    """Check the kernel's shape, and see whether it is symmetric and smooth on the diagonal."""
    sample = points(like.shape[-1]).to(like)
    x, y = sample[::2], sample[1::2]
    values = kernel(x, y)
    if getattr(values, "shape", ())[-2:] != (4, 3):
        raise InputError(
            f"{kernel!r} must map [..., N, d] and [..., M, d] to a tensor [..., N, M]; for N = 4 "
            f"and M = 3 it gave shape {list(getattr(values, 'shape', ()))}"
        )
    diagonal, slope = autodiff.value_and_gradient(lambda z: kernel(z, x), x, constant=True)
    regular = diagonal.isfinite().all() and slope.isfinite().all()
    pairs = kernel if regular else functools.partial(_apart, kernel)
    return Form(kernel, _close(kernel(y, x).mT.nan_to_num(), values.nan_to_num()), pairs)


def _apart(kernel: Pairs, x: Tensor, y: Tensor) -> Tensor:
    """k(x, y), where coincident pairs have no slope, and count as zero if k is infinite there."""
    x, y = x[..., :, None, :], y[..., None, :, :]
    same = (x == y).all(-1, keepdim=True)
    values = kernel(x, torch.where(same, y + 0.618 * (1 + y.abs()), y))[..., 0, :]
    return torch.where(same[..., 0], kernel(x, x)[..., 0].detach().nan_to_num(0, 0, 0), values)


@torch.no_grad()
def is_periodic(kernel: Pairs, period: float, dimension: int) -> bool:
    """Whether moving a point by the period along any axis leaves the kernel unchanged."""
    sample = points(dimension) * period
    x, y = sample[::2], sample[1::2]
    values = kernel(x, y)
    return all(_close(kernel(x + period * e, y), values) for e in torch.eye(dimension).to(x))


def is_fitted(kernel: Pairs, like: Tensor) -> bool:
    """Whether autograd is following a parameter inside the kernel."""
    if not torch.is_grad_enabled():
        return False
    point = like.new_zeros(1, like.shape[-1])
    return kernel(point, point).requires_grad
