"""Lets a model that was written for the CPU run unchanged on another device."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stochflow import compiler

_TAKE_ANY_DEVICE = {Tensor.to, Tensor.type_as, Tensor.backward, torch.autograd.grad}
_WRITERS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class Placement(TorchFunctionMode):
    """Copies a tensor of the CPU to the device when an operation has operands on both.

    A compiled step keeps its own copy, so this costs nothing at each step.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        devices = {x.device for x in compiler.tensors_in(args, kwargs)}
        if len(devices) > 1 and function not in _TAKE_ANY_DEVICE:
            # A copy of an operation's target would lose the write, so the others go to it.
            home = args[0].device if _writes(function) else self.device
            args, kwargs = compiler.mapped(Tensor, lambda x: x.to(home), (args, kwargs))
        return function(*args, **kwargs)


def _writes(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
