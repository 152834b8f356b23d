"""Binds printed passes to machine code and to memory, in the tables that the driver reads."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from stochflow.compiler.backend import Bindings
from stochflow.compiler.cpu import driver, machine
from stochflow.compiler.cpu.memory import Window, aligned_zeros
from stochflow.compiler.cpu.passes import Pass, printed
from stochflow.compiler.graph.schedule import Loop
from stochflow.numerics.philox import WORKSPACE

_NEVER = 2**62
_NOISE_WORK = 70  # operations for one normal number
_OPERATIONS_A_NANOSECOND = 3


class Plan:
    """Passes that run one after another."""

    def __init__(self, passes: Sequence[Loop], bindings: Bindings) -> None:
        jobs = [printed(loop, bindings.real) for loop in passes]
        self.replicas, self._locate = bindings.replicas or 1, bindings.locate
        self._turn = np.array([0] * 7 + [*bindings.seed])
        self._owned: list[Any] = []  # what the tables hold only the addresses of
        self.order = _order(jobs, bindings.replicas is not None, bindings.unchanged)
        self.is_independent = self.order == driver.APART
        table = np.array([self._row(job) for job in jobs], driver.PASS)
        self.work = self.replicas * int(table["work"].sum())
        self._entry = (self._address(table), len(jobs), self.replicas, self.order)
        self._scratch_size = WORKSPACE + max((job.memory.scratch for job in jobs), default=0)
        self._calls: dict[tuple, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def _address(self, array: np.ndarray) -> int:
        self._owned.append(array)
        return array.ctypes.data

    def _parameter(self, entry: Any, side: int) -> int:
        if isinstance(entry, Window):
            return entry.place - entry.low * entry.buffer.dtype.itemsize
        if isinstance(entry, tuple):
            buffer, offset = entry
            return self._locate(buffer, side).ctypes.data + offset * buffer.dtype.itemsize
        return entry

    def _window(self, window: Window) -> tuple[int, ...]:
        stream, is_single = window.buffer.source, window.buffer.dtype is torch.float32
        steps = self._locate(stream.steps, 0).ctypes.data if stream.steps else 0
        return (*stream[:4], is_single, window.stride, window.low, window.high, window.place, steps)

    def _row(self, job: Pass) -> tuple[int, ...]:
        memory, tasks = job.memory, -(-job.extent // job.chunk)
        self._owned.append(code := machine.compiled(job.source))
        even, odd = (
            self._address(np.array([self._parameter(x, side) for x in memory.parameters], np.int64))
            for side in (0, 1)
        )
        windows = [self._window(window) for window in memory.windows.values()]
        totals = []
        for buffer, place in memory.totals.items():
            partial = self._address(np.empty(buffer.size * tasks))
            result = self._locate(buffer, 0).ctypes.data
            totals.append(
                (buffer.source == "max", buffer.size // self.replicas, place, partial, result)
            )
        drawn = sum(window.stride for window in memory.windows.values())
        return (
            *(code.address, even, odd, job.lanes, job.extent, job.chunk, tasks),
            job.extent * (job.work + _NOISE_WORK * drawn),
            *(self._address(np.array(windows, driver.WINDOW)), len(windows)),
            *(self._address(np.array(totals, driver.TOTAL)), len(totals)),
        )

    def run(
        self, first: int, last: int, origin: int, then: tuple["Plan", ...] = (), every: int = 1
    ) -> bool:
        threads = torch.get_num_threads()
        if (threads, then) not in self._calls:
            size = max(plan._scratch_size for plan in (self, *then))
            self._calls[threads, then] = (
                np.array([plan._entry for plan in (self, *then)], driver.PLAN),
                aligned_zeros(threads * size, torch.uint8)[: threads * size].reshape(threads, -1),
                np.zeros(threads, np.int64),
            )
        plans, scratch, doubts = self._calls[threads, then]
        work = (last - first) * (self.work + sum(plan.work for plan in then) // every)
        steps = (first, last, every if then else _NEVER, origin)
        driver.advance(
            work / _OPERATIONS_A_NANOSECOND,
            plans,
            steps,
            scratch,
            self._turn,
            driver.worker().address,
            doubts,
        )
        held = not np.count_nonzero(doubts)
        doubts.fill(0)
        return held


def _order(jobs: Sequence[Pass], has_replicas: bool, unchanged: Collection[int]) -> int:
    """How far threads may run ahead of each other, judging by whose numbers each pass touches."""
    touches = [
        touch
        for job in jobs
        for touch in job.memory.touches
        if touch.buffer.live
        and not (touch.buffer.role == "input" and touch.buffer.source in unchanged)
    ]
    if has_replicas and not all(touch.own_replica for touch in touches):
        return driver.LOCKSTEP
    alone = len(jobs) == 1 and not jobs[0].memory.totals
    return driver.APART if alone and all(x.own_particle for x in touches) else driver.BY_REPLICA
