"""A GPU as a back end. Its memory is torch's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stochflow.compiler.backend import Bindings, Plan
from stochflow.compiler.graph.buffers import Layout
from stochflow.compiler.graph.schedule import Loop


class Gpu:
    """Under Triton's interpreter, the `device` may be the CPU."""

    place = " on the GPU"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def plan(self, passes: Sequence[Loop], bindings: Bindings) -> Plan:
        from stochflow.compiler.gpu import plans  # it imports Triton

        return plans.Plan(passes, bindings, self.device)

    def allocate(self, size: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(size, dtype=dtype, device=self.device)

    def shaped(self, memory: Tensor, layout: Layout, ticks: int | None = None) -> Tensor:
        return memory.as_strided(*layout.with_ticks(ticks))

    def memory(self, values: Tensor | np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device).detach()

    def tensor(self, view: Tensor, *, copy: bool) -> Tensor:
        return view.clone(memory_format=torch.contiguous_format) if copy else view
