"""Derivatives of users' functions, which keep a graph only when someone needs it."""

from collections.abc import Callable

import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics.inputs import real

Function = Callable[[Tensor], Tensor]

_USE_TORCH = "write it with torch operations throughout, or supply its derivative"


def value_and_gradient(
    f: Function, x: Tensor, cotangent: Tensor | None = None, *, constant: bool = False
) -> tuple[Tensor, Tensor]:
    """f(x), and the gradient of Σ cotangent · f(x). The cotangent defaults to ones.

    An `f` that autograd cannot connect to `x` is an error, unless it may be `constant`.
    """
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():
            return value_and_gradient(f, x.clone(), cotangent, constant=constant)
    keep = torch.is_grad_enabled() and (
        x.requires_grad or any(y.requires_grad for y in (f(x), cotangent) if isinstance(y, Tensor))
    )
    with torch.enable_grad():
        leaf = x.view_as(x) if keep and x.requires_grad else x.detach().requires_grad_()
        y, slope = _evaluate(f, leaf), None
        if y.requires_grad:
            cotangent = torch.ones_like(y) if cotangent is None else cotangent
            (slope,) = torch.autograd.grad(y, leaf, cotangent, create_graph=keep, allow_unused=True)
    if slope is None:
        moved = x.detach() + 1e-3 * (1 + x.detach().abs())
        if not (constant or torch.equal(f(moved), y)):
            raise InputError(f"autograd cannot differentiate a function; {_USE_TORCH}")
        slope = torch.zeros_like(x)
    return (y if keep else y.detach()), slope


def _evaluate(f: Function, x: Tensor) -> Tensor:
    try:
        y = f(x)
    except RuntimeError as error:
        if "numpy()" not in str(error):
            raise
        raise InputError(f"autograd cannot differentiate NumPy code; {_USE_TORCH}") from error
    if not isinstance(y, Tensor):
        raise InputError(f"a function returned {type(y).__name__}, not a tensor; {_USE_TORCH}")
    return real("a function that is differentiated", y)


def gradient(
    f: Function, x: Tensor, cotangent: Tensor | None = None, *, constant: bool = False
) -> Tensor:
    """The gradient of Σ cotangent · f(x)."""
    return value_and_gradient(f, x, cotangent, constant=constant)[1]


def directional(f: Function, x: Tensor, direction: Tensor) -> Tensor:
    """The derivative of f at x along `direction`, by differentiating a backward pass."""
    return gradient(lambda u: gradient(f, x, u), torch.zeros_like(f(x)), direction, constant=True)


def root(square: float | Tensor) -> float | Tensor:
    """`safe_sqrt` for a parameter, which may be a plain number."""
    return safe_sqrt(square) if isinstance(square, Tensor) else square**0.5


def safe_sqrt(squared: Tensor) -> Tensor:
    """A square root whose derivative at zero is zero, not NaN."""
    zero = squared <= 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)
