"""Users' numbers on the way in: copied and checked, unless they require a gradient."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics.labelled import plain_array
from stochflow.numerics.memo import per_run
from stochflow.validation import finite

Number = float | Tensor


def as_tensor(name: str, value: Any) -> Tensor:
    """A finite float64 copy of `value`, or `value` itself if it requires a gradient."""
    if torch.is_inference_mode_enabled():  # autograd refuses tensors that were made in that mode
        with torch.inference_mode(False):
            return as_tensor(name, value)
    if isinstance(value, Tensor) and not value.is_complex():
        out = value if value.requires_grad else value.to(torch.float64, copy=True)
    else:
        if np.ma.is_masked(value):
            raise InputError(f"{name} has masked entries; drop them, or fill them in")
        try:
            numbers = plain_array(value)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be numbers in rows of equal length ({error})") from error
        if numbers.dtype.kind not in "biuf":
            raise InputError(f"{name} must be real numbers, got {value!r:.80}")
        out = torch.from_numpy(np.array(numbers, np.float64, order="C"))
    if not all_finite(out):
        where = (~out.isfinite()).nonzero()[0].tolist()
        place = f" at index {where}" if where else ""
        raise InputError(f"{name} must be finite, got {out[*where].item()}{place}")
    return out


def real(name: str, value: Any) -> Any:
    """`value`, unless it is complex: a cast would drop its imaginary part."""
    if isinstance(value, Tensor):
        refused = value.dtype.is_complex
    else:
        refused = isinstance(value, complex | np.ndarray) and np.iscomplexobj(value)
    if refused:
        raise InputError(
            f"{name} must be real, got complex numbers; use two real coordinates, for the real "
            "and the imaginary part"
        )
    return value


def tensor_like(value: Any, like: Tensor) -> Tensor:
    """`value` with the dtype and device of `like`."""
    return torch.as_tensor(value, dtype=like.dtype, device=like.device)


def all_finite(x: Tensor) -> bool:
    """Whether `x` has no NaN or infinity. A sum settles it unless the sum overflows."""
    return math.isfinite(x.sum().item()) or bool(x.isfinite().all())


def parameter(
    name: str, value: Any, *, positive: bool = False, per_coordinate: bool = False
) -> Number:
    """A component's parameter as a float, or as a tensor if it is a vector or is being fitted."""
    out = as_tensor(name, finite(name, value) if isinstance(value, bool) else value)
    if out.ndim > per_coordinate or not out.numel():
        wanted = "one number" + " or one per coordinate" * per_coordinate
        raise InputError(f"{name} must be {wanted}, got shape {list(out.shape)}")
    if positive and not (out > 0).all():
        raise InputError(f"{name} must be positive, got {out.tolist()}")
    return out if out.requires_grad or out.numel() > 1 else out.item()


def along(name: str, value: Number, x: Tensor) -> Number:
    """A parameter that may have one entry per coordinate, ready to combine with `[..., d]`."""
    if not isinstance(value, Tensor):
        return value
    if value.numel() not in (1, x.shape[-1]):
        raise InputError(
            f"{name} has {value.numel()} entries, but the points have {x.shape[-1]} coordinates"
        )
    return placed(value, x)


def entries(value: Number, dimension: int) -> tuple[float, ...]:
    """A parameter's value for each coordinate."""
    return (
        tuple(value.expand(dimension).tolist())
        if isinstance(value, Tensor)
        else (value,) * dimension
    )


def placed(value: Tensor, like: Tensor) -> Tensor:
    """A component's own tensor with the dtype and device of `like`. A run moves it only once."""
    if value.requires_grad or value.device == like.device:
        return value.to(like)
    return _copied(value, like.dtype, like.device)


def constant(values: tuple, like: Tensor) -> Tensor:
    """Nested tuples of numbers as a tensor like another. A run sends it to a device only once."""
    return like.new_tensor(values) if like.is_cpu else _sent(values, like.dtype, like.device)


@per_run
def _sent(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


@per_run
def _copied(value: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    return value.to(device, dtype)
