"""A recording as machine code, with the memory that it works in."""

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np
from torch import Tensor

from stochflow.compiler.backend import Bindings, Memory, Plan
from stochflow.compiler.frame import Frame
from stochflow.compiler.graph.buffers import MAX_TICKS, Buffer, layout_of
from stochflow.compiler.graph.schedule import Loop
from stochflow.compiler.graph.stages import Call, Result, mapped, staged
from stochflow.compiler.record.recording import Recording, compiling
from stochflow.numerics.philox import key_words

_RECORD_ROOM = 2**18  # numbers that the outputs of a block may fill


class Program:
    """With `steps`, the outputs are the next state. Otherwise they are kept, for up to `ticks`.

    Running it says whether it held. If not, a guard failed or a formula was in doubt.
    """

    def __init__(self, recording: Recording, frame: Frame, *, steps: bool, ticks: int = 1) -> None:
        self.recording, self.frame, self._steps = recording, frame, steps
        layouts = [layout_of(array.shape, recording.sizes) for array in recording.outputs]
        self.ticks = max(1, min(ticks, _RECORD_ROOM // (1 + sum(x.size for x in layouts))))
        pairs = zip(recording.inputs, recording.outputs, strict=True) if steps else ()
        self.unchanged = {k for k, (before, after) in enumerate(pairs) if before is after}
        role, kept = ("output", 0) if steps else ("shared", self.ticks)
        self._results = [
            Result(array, Buffer(role, array.dtype, x.size * max(kept, 1), True, k, x), kept)
            for k, (array, x) in enumerate(zip(recording.outputs, layouts, strict=True))
            if k not in self.unchanged
        ]
        self._backend = frame.backend
        self._memory: dict[Buffer, Memory] = {}
        self._arguments: dict[tuple[Call, int], tuple] = {}
        with compiling():
            setup, step = self._stages()
            self._setup = self._planned(setup, None)
            self._step = self._planned(step, recording.sizes.replicas)
        self.passes = [stage for stage in step if isinstance(stage, Loop)]
        self.calls = [stage.label for stage in step if isinstance(stage, Call)]
        self._times = [buffer for buffer in self._memory if buffer.role == "time"]
        outside = (buffer for buffer in self._memory if buffer.role == "outside")
        self._mirrored = [x for x in outside if x.source.device != self._backend.device]

    @property
    def description(self) -> str:
        """What a step consists of, for people to read."""
        count = sum(loop.extent > 1 for loop in self.passes)
        calls = f", with calls of {', '.join(dict.fromkeys(self.calls))}" if self.calls else ""
        passes = f"{count} {'pass' if count == 1 else 'passes'}"
        return f"compiled into {passes}{self._backend.place}{calls}"

    @property
    def is_independent(self) -> bool:
        """Whether no particle's step depends on another particle."""
        return all(not isinstance(stage, Call) and stage.is_independent for stage in self._step)

    def _stages(self) -> tuple[list[Loop | Call], list[Loop | Call]]:
        """What is done once for a block of steps, and what at each step."""
        recording, setup, step = self.recording, list[Loop | Call](), list[Loop | Call]()
        for stage in staged(self._results, recording.guards, recording.calls, recording.sizes):
            if isinstance(stage, Call):
                (step if stage.live else setup).append(stage)
            else:
                setup += stage.setup.passes()
                step += stage.step.passes()
        return setup, step

    def _planned(self, stages: list[Loop | Call], replicas: int | None) -> list[Plan | Call]:
        noise, planned = self.recording.noise, list[Plan | Call]()
        seed = (*key_words(noise.seed), noise.replicas.start) if noise else (0, 0, 0)
        real = self.recording.inputs[0].dtype
        bindings = Bindings(self._locate, real, replicas, seed, self.unchanged)
        for _, group in itertools.groupby(stages, type):
            together = list(group)
            passes = [stage for stage in together if isinstance(stage, Loop)]
            planned += [stage for stage in together if isinstance(stage, Call)]
            planned += [self._backend.plan(passes, bindings)] if passes else []
        return planned

    def _locate(self, buffer: Buffer, side: int) -> Memory:
        if buffer.role in ("input", "output"):
            return self.frame.memory[side ^ (buffer.role == "output")][buffer.source]
        if buffer not in self._memory:
            self._memory[buffer] = (
                self._backend.memory(buffer.source)
                if buffer.role == "outside"
                else self._backend.allocate(buffer.size, buffer.dtype)
            )
        return self._memory[buffer]

    def prepare(self, steps: range) -> int:
        """Get ready for these steps, and say for how many the time takes the recorded branches."""
        clock, count = self.recording.clock, len(steps if self._steps else steps[: self.ticks])
        if self._times or clock.conditions:
            count, columns = clock.ahead(
                steps[: min(count, MAX_TICKS)], [buffer.source for buffer in self._times]
            )
            for buffer, column in zip(self._times, columns, strict=True):
                self._memory[buffer][:count] = self._backend.memory(np.array(column[:count]))
        for buffer in self._mirrored:
            self._memory[buffer][:] = self._backend.memory(buffer.source)
        return count if self._take(self._setup, steps.start, steps.start) else 0

    def run(
        self, first: int, last: int, observers: Sequence["Program"] = (), every: int = 1
    ) -> bool:
        """Take the prepared steps. If it and the `observers` are all native, they can follow each
        step that ends at a multiple of `every`.
        """
        for k in self.unchanged:
            self.frame.memory[1 - first % 2][k][:] = self.frame.memory[first % 2][k]
        if self.is_native:
            plan, *others = (cast(Plan, program._step[0]) for program in (self, *observers))
            return plan.run(first, last, first, tuple(others), every)
        return all(self._take(self._step, step, first) for step in range(first, last))

    @property
    def is_native(self) -> bool:
        """Whether a step needs no Python."""
        return len(self._step) == 1 and not self.calls

    def _take(self, stages: list[Plan | Call], step: int, origin: int) -> bool:
        for stage in stages:
            if isinstance(stage, Call):
                if not self._call(stage, step % 2):
                    return False
            elif not stage.run(step, step + 1, origin):
                return False
        return True

    def _call(self, call: Call, side: int) -> bool:
        def view(buffer: Buffer) -> Tensor:
            return self._backend.tensor(self._view(buffer, side), copy=False)

        if (call, side) not in self._arguments:
            self._arguments[call, side] = mapped(
                Buffer, view, (call.args, call.kwargs, call.results)
            )
        args, kwargs, targets = self._arguments[call, side]
        try:
            results = call.function(*args, **kwargs)
        except (RuntimeError, IndexError):  # torch then takes the step, and raises it again
            return False
        tensors: list[Tensor] = []
        mapped(Tensor, tensors.append, results)
        for target, tensor in zip(targets, tensors, strict=True):
            if target.shape != tensor.shape:
                return False
            target.copy_(tensor)
        return True

    def _view(self, buffer: Buffer, side: int, ticks: int | None = None) -> Memory:
        assert buffer.layout
        return self._backend.shaped(self._locate(buffer, side), buffer.layout, ticks)

    def kept(self, ticks: int) -> list[np.ndarray]:
        """Each output for the first ticks, on the host. The next run may overwrite it."""
        views = (self._view(result.buffer, 0, ticks) for result in self._results)
        return [self._backend.tensor(view, copy=False).numpy(force=True) for view in views]

    def first_outputs(self) -> list[Tensor]:
        """A copy of each output at the first tick."""
        views = (self._view(result.buffer, 0) for result in self._results)
        return [self._backend.tensor(view, copy=True) for view in views]

    def __call__(self, tensors: Sequence[Tensor], step: int = 0) -> list[Tensor] | None:
        """The outputs for these tensors, or `None` if the recording does not hold for them."""
        self.frame.put(tensors, step)
        if not (self.prepare(range(step, step + 1)) and self.run(step, step + 1)):
            return None
        return self.first_outputs()
