"""What a program needs from a machine: memory, and a way to run loops in it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from stochflow.compiler.graph.buffers import Buffer, Layout
from stochflow.compiler.graph.schedule import Loop

Memory = Any
"""A back end's own array. It can be sliced, and another can be assigned to a slice."""


class Bindings(NamedTuple):
    """What ties loops to one run.

    `locate(buffer, side)` is a buffer's memory while a step reads this side of the state. `seed`
    holds the generator's key and the first replica. No loop writes to the `unchanged` inputs.
    """

    locate: Callable[[Buffer, int], Memory]
    real: torch.dtype
    replicas: int | None
    seed: tuple[int, int, int]
    unchanged: Collection[int]


class Plan(Protocol):
    """Passes that run one after another."""

    is_independent: bool
    """Whether no particle's step is seen to depend on another particle."""

    def run(self, first: int, last: int, origin: int, then: tuple = (), every: int = 1) -> bool:
        """Take the steps, of which `origin` has tick 0, and say whether nothing was in doubt.

        The plans in `then` follow each step that ends at a multiple of `every`.
        """


class Backend(Protocol):
    """A route ends with its `place`, such as " on the GPU"."""

    device: torch.device
    place: str

    def plan(self, passes: Sequence[Loop], bindings: Bindings) -> Plan:
        """Machine code for the passes."""

    def allocate(self, size: int, dtype: torch.dtype) -> Memory:
        """So many zeros."""

    def shaped(self, memory: Memory, layout: Layout, ticks: int | None = None) -> Memory:
        """The array that lies in the memory, or one for each tick."""

    def memory(self, values: Tensor | np.ndarray) -> Memory:
        """The values, which are shared if they lie on this device already."""

    def tensor(self, view: Memory, *, copy: bool) -> Tensor:
        """The values of a view. A copy is contiguous."""
