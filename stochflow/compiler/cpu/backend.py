"""The CPU as a back end. Its memory is NumPy's, whose copies are quick and wake no threads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stochflow.compiler.backend import Bindings
from stochflow.compiler.cpu.memory import aligned_zeros
from stochflow.compiler.cpu.plans import Plan
from stochflow.compiler.graph.buffers import Layout
from stochflow.compiler.graph.schedule import Loop


class Cpu:
    """LLVM's machine code, called by one precompiled driver."""

    device, place = torch.device("cpu"), ""

    def plan(self, passes: Sequence[Loop], bindings: Bindings) -> Plan:
        return Plan(passes, bindings)

    def allocate(self, size: int, dtype: torch.dtype) -> np.ndarray:
        return aligned_zeros(size, dtype)

    def shaped(self, memory: np.ndarray, layout: Layout, ticks: int | None = None) -> np.ndarray:
        shape, strides = layout.with_ticks(ticks)
        return np.ndarray(shape, memory.dtype, memory, 0, [s * memory.itemsize for s in strides])

    def memory(self, values: Tensor | np.ndarray) -> np.ndarray:
        return values.numpy(force=True) if isinstance(values, Tensor) else values

    def tensor(self, view: np.ndarray, *, copy: bool) -> Tensor:
        if not copy or view.ndim < 2 or not 1 < view.shape[-1] <= 8:
            return torch.from_numpy(view.copy() if copy else view)
        out = np.empty(view.shape, view.dtype)
        for k in range(view.shape[-1]):  # NumPy would make the short axis its inner loop
            out[..., k] = view[..., k]
        return torch.from_numpy(out)
