"""The second stage of a sum over particles: the programs' totals, added in a fixed order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_PROGRAMS = 2048
"""The programs among which a replica's sums may be split."""


@triton.jit(do_not_specialize=["programs", "replicas"])
def _combine(
    partials: tl.tensor,
    targets: tl.tensor,
    programs: tl.int32,
    replicas: tl.int32,
    WIDTH: tl.constexpr,
) -> None:
    entry, replica = tl.program_id(0) // replicas, tl.program_id(0) % replicas
    lanes = tl.arange(0, WIDTH)
    values = tl.load(partials + tl.program_id(0) * programs + lanes, lanes < programs, 0)
    total = tl.sum(values)
    if tl.load(targets + 3 * entry):
        largest = tl.max(tl.where(lanes < programs, values, float("-inf")))
        total = largest + tl.sum(tl.where(values != values, values, 0))
    address = tl.load(targets + 3 * entry + 1) + replica * tl.load(targets + 3 * entry + 2)
    tl.store(address.to(tl.pointer_type(tl.float64)), total)


class Totals:
    """`results` holds the op and the memory of each total, with one row for each replica."""

    def __init__(self, results: list[tuple[str, Tensor]], programs: int, replicas: int) -> None:
        targets = [
            (op == "max", memory.data_ptr() + 8 * entry, 8 * len(memory) // replicas)
            for op, memory in results
            for entry in range(len(memory) // replicas)
        ]
        device, self.count = results[0][1].device, len(targets) * replicas
        self.partials = torch.zeros(self.count * programs, dtype=torch.float64, device=device)
        self._arguments = self.partials, torch.tensor(targets, device=device), programs, replicas

    def combine(self, *, idle: bool = False) -> None:
        """Launch the second stage."""
        width = MAX_PROGRAMS if self._arguments[2] > 128 else 128
        _combine[(0 if idle else self.count,)](*self._arguments, width)
