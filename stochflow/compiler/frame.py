"""The state of a run, as generated code keeps it."""

import importlib.util
from collections.abc import Sequence

import torch
from torch import Tensor

from stochflow.compiler.backend import Backend
from stochflow.compiler.cpu.backend import Cpu
from stochflow.compiler.gpu.backend import Gpu
from stochflow.compiler.graph.buffers import Sizes, layout_of
from stochflow.compiler.graph.nodes import Unsupported


def obstacle_on(device: torch.device) -> str | None:
    """Why no code can be generated for this device."""
    if device.type == "cuda":
        return None if importlib.util.find_spec("triton") else "Triton is not installed"
    return None if device.type == "cpu" else f"it is on {device}"


def backend_for(device: torch.device) -> Backend:
    """The back end that generates code for this device."""
    if obstacle := obstacle_on(device):
        raise Unsupported(obstacle)
    return Cpu() if device.type == "cpu" else Gpu(device)


class Frame:
    """Two sides with room for the tensors. Step n reads side n % 2, and writes the other."""

    def __init__(self, tensors: Sequence[Tensor], sizes: Sizes) -> None:
        self.backend = backend = backend_for(tensors[0].device)
        layouts = [(layout_of(x.shape, sizes), x.dtype) for x in tensors]
        self.memory = [
            [backend.allocate(layout.size, kind) for layout, kind in layouts] for _ in range(2)
        ]
        self._views = [
            [
                backend.shaped(memory, layout)
                for memory, (layout, _) in zip(side, layouts, strict=True)
            ]
            for side in self.memory
        ]

    def put(self, tensors: Sequence[Tensor], step: int) -> None:
        """Make these the tensors that the step reads."""
        for view, tensor in zip(self._views[step % 2], tensors, strict=True):
            view[...] = self.backend.memory(tensor)

    def take(self, position: int, step: int, *, copy: bool = True) -> Tensor:
        """One of the tensors that the step reads. Unless it is a copy, later steps overwrite it."""
        return self.backend.tensor(self._views[step % 2][position], copy=copy)
