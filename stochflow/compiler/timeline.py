"""Finds the times at which a function of t switches or turns sharply.

A method that only samples can step over a short pulse. A recording sees every comparison of t with
a number, and so gives the pulse's edges. A smooth one shows on a fine grid of times, which compiled
code runs through in milliseconds.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from stochflow.compiler.frame import Frame
from stochflow.compiler.graph.nodes import Unsupported
from stochflow.compiler.program import Program
from stochflow.compiler.record.recording import Recording

TICKS = 2**50
"""A recording's step is the time in units of the whole span over this number."""

_MAX_EDGES, _MAX_RECORDINGS = 4096, 64
_SCAN_WORK, _FEWEST, _MOST, _BY_TORCH = 3e7, 2**8, 2**14, 2**10
_BEND = 0.25  # of a value's range: a stretch that leaves its chord by more is cut in two


def scanned(
    record: Callable[[int], Recording], x: Tensor
) -> tuple[list[int], np.ndarray, np.ndarray] | None:
    """The ticks at which branches switch, a grid of ticks, and the one output on that grid."""
    first = record(0)
    if not (first.reads("time") or first.clock.conditions):
        return None
    frame = Frame([x.cpu()], first.sizes)  # the points are few, and a GPU's code is slow to build
    for side in (0, 1):
        frame.put([x], side)
    programs = [Program(first, frame, steps=False, ticks=_MOST)]

    def program_at(tick: int) -> Program:
        if found := next((p for p in programs if _holds(p, tick)), None):
            return found
        if len(programs) >= _MAX_RECORDINGS:
            raise Unsupported("it takes too many branches in time")
        programs.append(Program(record(tick), frame, steps=False, ticks=_MOST))
        return programs[-1]

    work = sum(loop.extent * loop.work() for loop in programs[0].passes)
    work += 100_000 * len(programs[0].calls)
    size = int(np.clip(2 ** int(np.log2(_SCAN_WORK / (work + 1))), _FEWEST, _MOST))
    grid = range(TICKS // size // 2, TICKS, TICKS // size)
    edges, values, done, tick, program = list[int](), list[np.ndarray](), 0, 0, programs[0]
    while done < len(grid):
        while not _holds(program, grid[done]):
            tick = _switch(program, tick, grid[done]) if len(edges) < _MAX_EDGES else grid[done]
            program = program_at(tick)
            edges.append(tick)
        count = program.prepare(grid[done:])
        if not (count and program.run(0, count)):
            raise Unsupported("it branches on the points")
        values.append(program.kept(count)[0].copy())
        done, tick = done + count, grid[done + count - 1]
    return edges[:_MAX_EDGES], np.array(grid), np.concatenate(values)


def _holds(program: Program, tick: int) -> bool:
    return program.recording.clock.ahead(range(tick, tick + 1), [])[0] == 1


def _switch(program: Program, holds: int, fails: int) -> int:
    while fails - holds > 1:
        middle = (holds + fails) // 2
        holds, fails = (middle, fails) if _holds(program, middle) else (holds, middle)
    return fails


def sampled(function: Callable[[Any], Tensor]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """`scanned` for a function of the tick that cannot be recorded."""
    grid = range(TICKS // _BY_TORCH // 2, TICKS, TICKS // _BY_TORCH)
    return [], np.array(grid), np.array([function(tick).numpy(force=True) for tick in grid])


def turns(edges: list[int], grid: np.ndarray, values: np.ndarray) -> Iterator[int]:
    """Ticks between which, and between the edges, all values keep close to straight lines."""
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    ranges = np.ptp(values, axis=0)
    varying = ranges > 1e-5 * abs(values).max(0)
    values = values[:, varying] / ranges[varying]
    ends = np.searchsorted(grid, [0, *edges, TICKS]).tolist()
    stretches = [(a, b - 1) for a, b in itertools.pairwise(ends)] * bool(varying.any())
    while stretches:
        a, b = stretches.pop()
        if b - a > 1:
            gaps = abs(values[a : b + 1] - np.linspace(values[a], values[b], b - a + 1)).max(1)
            if gaps.max() > _BEND:
                yield int(grid[middle := a + int(gaps.argmax())])
                stretches += [(a, middle), (middle, b)]
