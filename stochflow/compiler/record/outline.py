"""A tensor that has a shape and no data, for results too large to compute while recording."""

from typing import Any

import torch
from torch import Tensor

from stochflow.compiler.graph.nodes import Unsupported


class Outline(Tensor):
    """Autograd treats it as any tensor. `layout` has its strides, and says which views share it."""

    layout_: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["Outline"], meta: Tensor, device: torch.device) -> "Outline":
        new = Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device=device
        )
        new.layout_ = meta
        return new

    def __init__(self, meta: Tensor, device: torch.device) -> None: ...

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise Unsupported(f"it passes a large array to {op} outside the recording")

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Outline({list(self.shape)}, {self.dtype})"


def geometry(tensor: Tensor) -> Tensor:
    """The tensor whose storage and strides stand for this one's."""
    return tensor.layout_ if type(tensor) is Outline else tensor
