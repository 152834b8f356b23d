"""What a kernel's values at a few points reveal about it."""

import functools
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics import autodiff
from stochflow.numerics.noise import Noise
from stochflow.sums.structures import Structure
from stochflow.sums.tiles import Pairs

_SAMPLE = 64  # points of a sum on which a kernel must show that it sees one pair at a time


class Kernel(Protocol):
    """The part of `stochflow.Kernel` that sums need."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor: ...

    def structure(self, dimension: int) -> Structure: ...


class Form(NamedTuple):
    """A kernel for points of one kind. `pairs` evaluates it with finite slopes where x = y.

    It is `local` if k(x_i, y_j) ignores the other points, as a median bandwidth does not.
    """

    kernel: Kernel
    pairs: Pairs
    symmetric: bool
    local: bool
    declares_structure: bool
    period: float | None


def probe_points(dimension: int) -> Tensor:
    """Seven points, with distances between them on many scales."""
    like = torch.empty(7, dimension, dtype=torch.float64)
    return Noise(0, like).normal("sample") * torch.logspace(-3, 0.5, 7)[:, None]


def close(a: Tensor, b: Tensor) -> bool:
    """Whether two matrices of a kernel agree, where they are finite."""
    a, b = a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)
    return bool((a - b).abs().max() <= 1e-5 * b.abs().max())


@torch.no_grad()
def examine(kernel: Kernel, like: Tensor, *, declares: bool, period: float | None) -> Form:
    """Check the kernel's shape, and see whether it is symmetric and smooth on the diagonal."""
    sample = probe_points(like.shape[-1]).to(like)
    x, y = sample[::2], sample[1::2]
    values = kernel(x, y)
    if getattr(values, "shape", ())[-2:] != (4, 3):
        raise InputError(
            f"{kernel!r} must map [..., N, d] and [..., M, d] to a tensor [..., N, M]; for N = 4 "
            f"and M = 3 it gave shape {list(getattr(values, 'shape', ()))}"
        )
    local = is_local(kernel, x, y)
    diagonal, slope = autodiff.value_and_gradient(lambda z: kernel(z, x), x, constant=True)
    regular = diagonal.isfinite().all() and slope.isfinite().all()
    if not (regular or local):
        raise InputError(
            f"{kernel!r} depends on all the points at once, and has no finite slope where two of "
            "them meet; take the root of the squared distance plus a small number"
        )
    pairs = kernel if regular else functools.partial(_apart, kernel)
    return Form(kernel, pairs, close(kernel(y, x).mT, values), local, declares, period)


@torch.no_grad()
def is_local(kernel: Pairs, x: Tensor, y: Tensor) -> bool:
    """Whether some pairs of these points have the same values with and without the others."""
    x, y = (z.reshape(-1, *z.shape[-2:])[0, :: 1 + z.shape[-2] // _SAMPLE] for z in (x, y))
    among_all = kernel(x, y)
    ends = (slice(None, 2), slice(-2, None))
    alone = torch.cat([kernel(x[end], y[end]).flatten() for end in ends])
    return close(alone, torch.cat([among_all[..., end, end].flatten() for end in ends]))


def _apart(kernel: Pairs, x: Tensor, y: Tensor) -> Tensor:
    """k(x, y), where coincident pairs have no slope, and count as zero if k is infinite there."""
    x, y = x[..., :, None, :], y[..., None, :, :]
    same = (x == y).all(-1, keepdim=True)
    values = kernel(x, torch.where(same, y + 0.618 * (1 + y.abs()), y))[..., 0, :]
    return torch.where(same[..., 0], kernel(x, x)[..., 0].detach().nan_to_num(0, 0, 0), values)


def is_fitted(kernel: Pairs, like: Tensor) -> bool:
    """Whether autograd is following a parameter inside the kernel."""
    if not torch.is_grad_enabled():
        return False
    point = like.new_zeros(1, like.shape[-1])
    return kernel(point, point).requires_grad
