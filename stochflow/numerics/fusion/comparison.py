"""How a new program is compared with torch, before its first use."""

import math

import torch
from torch import Tensor


def enough(x: Tensor) -> int:
    """How many of the particles a comparison with torch needs: it tests operations, not data."""
    return min(x.shape[-2], max(600, 2**15 * x.shape[-2] // x.numel()))


def generic(x: Tensor) -> Tensor:
    """Points near x with the same signs, at which two formulas do not agree by accident."""
    return x + 0.25 * (x.abs() + (x == 0)) * torch.arange(1, x.numel() + 1).reshape(x.shape).sin()


def matches(found: Tensor, expected: Tensor, change: Tensor) -> bool:
    """Whether two results agree to half the digits of the largest `change`."""
    eps = torch.finfo(expected.dtype).eps
    slack = math.sqrt(eps) * change.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(found, expected, rtol=16 * eps, atol=slack, equal_nan=True)
