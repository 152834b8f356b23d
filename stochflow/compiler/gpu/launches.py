"""Binds a printed kernel to its memory and its grid."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from stochflow.compiler.backend import Bindings
from stochflow.compiler.gpu import machine
from stochflow.compiler.gpu.kernels import Kernel
from stochflow.compiler.gpu.memory import Scratch
from stochflow.compiler.gpu.totals import MAX_PROGRAMS, Totals
from stochflow.compiler.graph.buffers import Buffer

_MAX_PARTIALS, _MAX_SCRATCH = 2**22, 2**28  # numbers, for all programs together


class Launcher:
    """A pass that is ready to run. It reads the `cursor`, and may set `doubt`."""

    def __init__(self, kernel: Kernel, bindings: Bindings, cursor: Tensor, doubt: Tensor) -> None:
        self.kernel, self._locate, replicas = kernel, bindings.locate, bindings.replicas or 1
        programs = _programs(kernel, replicas)
        self._grid, self._run = programs * replicas, machine.loaded(kernel.source)
        results = [(buffer.source, self._locate(buffer, 0)) for buffer in kernel.memory.totals]
        self._totals = Totals(results, programs, replicas) if results else None
        partials = self._totals.partials if self._totals else cursor
        self._fixed = (*bindings.seed, programs, cursor, doubt, partials)
        self._entries = [
            cursor.new_zeros(entry.size * self._grid, dtype=entry.dtype)
            if isinstance(entry, Scratch)
            else entry
            for _, entry in kernel.memory.parameters.values()
        ]
        self._parameters = {(a, b): self._bound(a, b) for a in (0, 1) for b in (0, 1)}

    def _bound(self, first_side: int, last_side: int) -> list[Any]:
        """The parameters, given the sides that the first and the last step read."""
        return [
            self._locate(entry, last_side if entry.role == "output" else first_side)
            if isinstance(entry, Buffer)
            else entry
            for entry in self._entries
        ]

    def idle_launches(self) -> list[Callable[[], None]]:
        """Launches that build the kernels, and run nothing."""
        second = [functools.partial(self._totals.combine, idle=True)] if self._totals else []
        return [functools.partial(self._launch, 0, 0, 0, 0, 1), *second]

    def __call__(self, side: int, later: int, ticks: int, count: int = 1) -> None:
        """Queue some steps, of which the first reads this side of the state."""
        self._launch(self._grid, side, later, ticks, count)
        if self._totals:
            self._totals.combine()

    def _launch(self, grid: int, side: int, later: int, ticks: int, count: int) -> None:
        parameters = self._parameters[side, (side + count - 1) % 2]
        options = {"num_warps": self.kernel.tile.warps, **machine.OPTIONS}
        self._run[(grid,)](later, ticks, count, *self._fixed, *parameters, **options)


def _programs(kernel: Kernel, replicas: int) -> int:
    """The programs for one replica. This sets the order of sums, so the card has no say in it."""
    programs = -(-kernel.extent // kernel.tile.rows)
    entries = (entry for _, entry in kernel.memory.parameters.values())
    if scratch := sum(entry.size for entry in entries if isinstance(entry, Scratch)):
        programs = min(programs, _MAX_SCRATCH // (scratch * replicas))
    if totals := sum(buffer.size for buffer in kernel.memory.totals):
        programs = min(programs, MAX_PROGRAMS // replicas, _MAX_PARTIALS // totals)
    return max(programs, 1)
