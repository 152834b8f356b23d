"""The parts of Python, NumPy, torch and stochflow that are known to do nothing but compute.

What they do to tensors needs no trust, since the recorder sees it.
"""

import builtins
import functools
import itertools
import math
import operator
import sys
import types
from typing import Any

import numpy as np
import torch

_BUILTINS = """
    abs all any bool callable dict divmod enumerate filter float int isinstance len list map max min
    pow range reversed round set slice sorted str sum super tuple zip
"""
_OPERATORS = "add sub mul truediv matmul neg pow itemgetter"
_ITERTOOLS = "accumulate chain combinations pairwise permutations product"
_NUMPY = """
    arange array asarray clip concatenate diag diff dot eye float32 float64 full int64 interp
    linspace mean ndim ones outer prod round searchsorted stack sum where zeros
"""
_IN_TORCH = "Size Tensor device dtype enable_grad finfo is_grad_enabled is_tensor no_grad"
_FUNCTIONS = {
    id(getattr(module, name))
    for module, names in [
        (builtins, _BUILTINS),
        (operator, _OPERATORS),
        (itertools, _ITERTOOLS),
        (functools, "partial reduce"),
        (np, _NUMPY),
        (torch, _IN_TORCH + " get_default_dtype set_grad_enabled broadcast_shapes"),
    ]
    for name in names.split()
}
_TORCH_KERNELS = ("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft")
_TORCH_PYTHON = (
    *("torch.functional", "torch._tensor", "torch._jit_internal", "torch.nn.functional"),
    *("torch.nn.modules", "torch.distributions", "torch.autograd", "torch._functorch"),
    "torch.utils._contextlib",
)
_WITH_EFFECTS = ("stochflow.experiment", "stochflow.io", "stochflow.cli")

FORBIDDEN_ATTRIBUTES = {
    *("backward", "grad", "register_hook", "register_post_accumulate_grad_hook", "retain_grad"),
    *("storage", "untyped_storage", "ctypes", "dump", "tofile", "resize", "setflags"),
}
"""Methods of tensors and arrays whose effects neither the recorder nor a watch would see."""


def home(item: Any) -> str:
    """The module that defines a function or class. A wrapper can take another's `__module__`."""
    if isinstance(item, types.FunctionType):
        return str(item.__globals__.get("__name__"))
    return str(getattr(item, "__module__", ""))


def is_ours(item: Any) -> bool:
    """Whether stochflow defines this function or class."""
    return home(item).startswith("stochflow.")


def is_trusted(item: Any) -> bool:
    """Whether this function or class only computes."""
    module, name = home(item), getattr(item, "__name__", "")
    if id(item) in _FUNCTIONS or isinstance(item, np.ufunc) or getattr(math, name, None) is item:
        return True
    if isinstance(item, type) and issubclass(item, Exception):
        return module == "builtins" or is_ours(item)
    if getattr(item, "__objclass__", None) is torch._C.TensorBase or module.startswith(
        _TORCH_PYTHON
    ):
        return name not in FORBIDDEN_ATTRIBUTES or (module, name) in _GRADIENTS
    is_kernel = module in _TORCH_KERNELS or getattr(torch._C._VariableFunctions, name, None) is item
    return is_kernel or (is_ours(item) and not module.startswith(_WITH_EFFECTS))


_GRADIENTS = {("torch.autograd", "grad"), ("torch._functorch.apis", "grad")}


def is_library(item: Any) -> bool:
    """Whether it belongs to a large package, whose code is not worth reading."""
    package = home(item).partition(".")[0]
    return package in {"numpy", "scipy", "torch", "pandas", *sys.stdlib_module_names} - {"__main__"}
