"""The state of a run, as generated code keeps it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stochflow.compiler.graph.buffers import LANES, Layout, Sizes, layout_of


def allocate(size: int, dtype: torch.dtype) -> np.ndarray:
    """Zeros that start on a cache line. A vector may be read from any of them."""
    kind = np.dtype(str(dtype).removeprefix("torch."))
    memory = np.zeros(size + LANES + 64, kind)
    return memory[-memory.ctypes.data % 64 // kind.itemsize :][: size + LANES]


def shaped(memory: np.ndarray, layout: Layout, ticks: int | None = None) -> np.ndarray:
    """The array that lies in the memory, or one for each tick."""
    shape, strides = layout.shape, layout.strides
    if ticks is not None:
        shape, strides = (ticks, *shape), (layout.size, *strides)
    return np.ndarray(shape, memory.dtype, memory, 0, [s * memory.itemsize for s in strides])


def copied(view: np.ndarray) -> Tensor:
    """A contiguous tensor with the values of a view."""
    if view.ndim < 2 or not 1 < view.shape[-1] <= 8:
        return torch.from_numpy(view.copy())
    out = np.empty(view.shape, view.dtype)
    for k in range(view.shape[-1]):  # NumPy would make the short axis its inner loop
        out[..., k] = view[..., k]
    return torch.from_numpy(out)


class Frame:
    """Two sides with room for the tensors. Step n reads side n % 2, and writes the other."""

    def __init__(self, tensors: Sequence[Tensor], sizes: Sizes) -> None:
        layouts = [(layout_of(x.shape, sizes), x.dtype) for x in tensors]
        self.memory = [[allocate(layout.size, kind) for layout, kind in layouts] for _ in range(2)]
        self.views = [
            [shaped(memory, layout) for memory, (layout, _) in zip(side, layouts, strict=True)]
            for side in self.memory
        ]

    def put(self, tensors: Sequence[Tensor], step: int) -> None:
        """Make these the tensors that the step reads."""
        for view, tensor in zip(self.views[step % 2], tensors, strict=True):
            view[...] = tensor.numpy(force=True)

    def take(self, position: int, step: int, *, copy: bool = True) -> Tensor:
        """One of the tensors that the step reads. Unless it is a copy, later steps overwrite it."""
        view = self.views[step % 2][position]
        return copied(view) if copy else torch.from_numpy(view)
