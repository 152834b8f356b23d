"""Whole steps on the machine, many in one call."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.numerics import philox
from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.clock import Clock
from stochflow.numerics.fusion.expressions import Drawn, Stream, Unsupported
from stochflow.numerics.fusion.program import Program
from stochflow.numerics.fusion.recording import Symbol, Tape, tape_for
from stochflow.numerics.noise import MAX_STEPS, Noise, stream_id

Step = Callable[[list[Tensor], Any, Noise], list[Tensor]]
"""Maps the tensors of a state, the time and the noise to the next tensors. The points are first."""


class Plan(NamedTuple):
    """The program that takes these steps, and its numbers for each."""

    steps: range
    program: Program
    numbers: np.ndarray


class _NoiseStandIn(Noise):
    def __init__(self, real: Noise, tape: Tape, step: Any) -> None:
        vars(self).update(vars(real), step=step, tape=tape)

    def _at(
        self, stream: str | int, shape: tuple[int, ...], normal: bool, pieces: int = 1, k: int = 0
    ) -> Tensor:
        tape: Tape = vars(self)["tape"]
        varying = tuple(shape[:1]) == self.shape[:1]
        tags, rest = (tape.tags, tuple(shape[1:])) if varying else (tape.tags[:-1], tuple(shape))
        source = Stream(stream_id(stream, normal), normal, pieces, k, math.prod(rest), varying)
        return tape.data(
            source, tags, rest, lambda j: tape.graph.leaf(m.NOISE, Drawn(source, j), varying)
        )


class Layout:
    """How tensors like the `examples` lie in the machine's memory.

    Those with a row for each particle go end to end. Each replica has a row of the others' numbers.
    """

    def __init__(self, examples: list[Tensor]) -> None:
        points = examples[0]
        if any(x.dtype != points.dtype or not x.numel() for x in examples):
            raise Unsupported
        self.shapes, self._frame = [tuple(x.shape) for x in examples], tuple(points.shape[:-1])
        self._replicas, axes = math.prod(self._frame[:-1]), len(self._frame)
        self._leads = [
            next(k for k in (axes, axes - 1, 0) if shape[:k] == self._frame[:k])
            for shape in self.shapes
        ]
        self._per_particle = [lead == axes for lead in self._leads]

    def first(self, count: int, tensors: list[Tensor]) -> list[Tensor]:
        """The tensors of the first `count` particles."""
        pairs = zip(tensors, self._per_particle, strict=True)
        return [x.narrow(len(self._frame) - 1, 0, count) if own else x for x, own in pairs]

    def stand_ins(self, tape: Tape) -> list[Symbol]:
        """The tensors before a step."""
        symbols, arrays, numbers = [], 0, 0
        for shape, lead, own in zip(self.shapes, self._leads, self._per_particle, strict=True):
            if own:
                symbols.append(tape.particles(arrays, shape[lead:]))
                arrays += 1
            else:

                def leaf(k: int, first: int = numbers) -> Any:
                    return tape.graph.leaf(m.SHARED, first + k)

                symbols.append(tape.data((m.SHARED, numbers), tape.tags[:lead], shape[lead:], leaf))
                numbers += math.prod(shape[lead:])
        return symbols

    def program(self, before: list[Symbol], after: list[Any]) -> Program:
        """The program that turns one set of stand-ins into the other."""
        tape, key = before[0].tape, tuple(map(id, before + after))
        if key not in tape.programs:
            arrays, shared = [], []
            for old, new, own in zip(before, after, self._per_particle, strict=True):
                if type(new) is not Symbol or _kind(new) != _kind(old):
                    raise Unsupported
                arrays += [list(new.array.cells.flat)] * own
                shared += [] if own else list(new.array.cells.flat)
            tape.programs[key] = Program(self._frame[-1], arrays, shared)
        return tape.programs[key]

    def pack(self, tensors: list[Tensor], flat: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The particles' arrays, which may be views of `flat` already, and the shared numbers."""
        own, shared = [], []
        for x, lead, per_particle in zip(tensors, self._leads, self._per_particle, strict=True):
            if not per_particle:
                rows = x.numpy(force=True).reshape(self._replicas if lead else 1, -1)
                shared.append(rows if lead else rows.repeat(self._replicas, 0))
            elif flat is None:
                own.append(x.contiguous().numpy(force=True).reshape(-1))
        if flat is None:
            flat = own[0] if len(own) == 1 else np.concatenate(own)
        return flat, np.concatenate(shared, 1, dtype=float) if shared else np.empty((0, 0))

    def unpack(self, flat: np.ndarray, shared: np.ndarray) -> list[Tensor]:
        """The inverse of `pack`."""
        tensors, at, column = [], 0, 0
        for shape, lead, own in zip(self.shapes, self._leads, self._per_particle, strict=True):
            if own:
                values = flat[at : (at := at + math.prod(shape))]
            else:
                rows = shared if lead else shared[:1]
                values = rows[:, column : (column := column + math.prod(shape[lead:]))]
                values = values.astype(flat.dtype)
            tensors.append(torch.from_numpy(values.reshape(shape)))
        return tensors


def _kind(x: Symbol) -> tuple:
    return x.array.tags, x.shape, x.dtype


def record(
    step: Step, layout: Layout, points: Tensor, noise: Noise, steps: range, time: Callable
) -> Plan:
    """Run `step` on stand-ins. The plan holds for as many of the `steps` as its branches do.

    `time` gives the time of a step. For a single step it is a plain float.
    """
    tape = tape_for(points)
    inputs, tape.span, before = tape.inputs, len(steps), layout.stand_ins(tape)
    count: Any = Clock(tape, lambda: steps) if len(steps) > 1 else steps[0]
    t = count.map(time) if len(steps) > 1 else time(count)
    program = layout.program(before, step([*before], t, _NoiseStandIn(noise, tape, count)))
    if tape.inputs is not inputs:  # the step has called another fused function
        raise Unsupported
    values = [value.values[: tape.span] if type(value) is Clock else value for value in inputs]
    always = len(steps) > 1 and not tape.timed
    return Plan(
        range(MAX_STEPS) if always else steps[: tape.span], program, program.numbers(values)
    )


def execute(
    plan: Plan, memory: tuple[np.ndarray, np.ndarray], noise: Noise, steps: range, scratch: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """The packed state after these steps."""
    first, last = steps.start, steps.stop
    numbers, shared = plan.numbers, memory[1]
    if len(numbers) > 1:
        numbers = numbers[first - plan.steps.start : last - plan.steps.start]
    keys = (*philox.key_words(noise.seed), first, noise.replicas.start)
    return plan.program(memory[0], numbers, shared, len(steps), keys, scratch), shared
