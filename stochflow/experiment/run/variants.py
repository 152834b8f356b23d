"""One function of the state as machine code, with a program for each way that it has branched."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from stochflow import compiler
from stochflow.compiler import Program, Unsupported
from stochflow.experiment.run.packing import Packing, first_particles
from stochflow.integrators import State
from stochflow.numerics import memo
from stochflow.numerics.noise import Noise

Function = Callable[[State, Any, Any], State | Tensor]
"""Takes a state, the number of its step and the noise. It gives the next state, or a value."""

MISMATCH = "its compiled form disagreed with torch, which is a bug in stochflow; please report it"

_MAX_PROGRAMS = 8
_FREE_RECORDINGS = 12
_NUMBERS_A_RECORDING = 2e5  # torch steps through about so many in the time of one recording
_STEP_OVERHEAD = 2000  # and the fixed cost of its step is worth so many
_SAMPLE = 96  # particles on which a large program is compared with torch
# Elements of an array that torch would make. Up to the first, torch beats compiling for a sample.
_LARGE, _HUGE = 2**20, 2**24


class Variants:
    """`obstacle` says why torch last had to stand in. The function reads only the `model`."""

    def __init__(
        self, function: Function, model: Sequence[object], noise: Noise, *, steps: bool
    ) -> None:
        self.function, self.model, self.noise, self.steps = function, model, noise, steps
        self.programs: list[Program] = []
        self.proof = compiler.Proof(*model)
        self.obstacle = self.proof.fault
        self.check_seconds = 0.0  # that the first comparison with torch took
        self._recordings, self._born = 0, math.inf
        self._retry: float = math.inf if self.obstacle else 0

    def forget_if_changed(self) -> None:
        """Drop the programs if the model is no longer the one that was recorded."""
        if self.programs and not self.proof.is_current():
            self.programs.clear()

    def abandon(self, obstacle: str) -> None:
        """Leave all further calls to torch."""
        self.programs, self.obstacle, self._retry = [], obstacle, math.inf

    def is_hopeful(self, step: int) -> bool:
        """Whether there is a program, or a new attempt at one is due."""
        return bool(self.programs) or step >= self._retry

    def may_record(self, step: int, size: int) -> bool:
        """A model that keeps changing must not spend more time on recordings than torch would."""
        self._born = min(self._born, step)
        earned = (step - self._born) * (size + _STEP_OVERHEAD) / _NUMBERS_A_RECORDING
        if step >= self._retry and self._recordings >= _FREE_RECORDINGS + earned:
            self.obstacle = "it changes or branches anew too often to be compiled each time"
            return False
        return step >= self._retry

    def candidates(self, packing: Packing, state: State, step: int) -> Iterator[Program]:
        """The programs that may hold here, and then a new one. The last that was given leads."""
        self.programs = [program for program in self.programs if program.frame is packing.frame]
        for program in [*self.programs]:
            self.programs.remove(program)
            self.programs.insert(0, program)
            yield program
        if self.may_record(step, state.measure.points.numel()):
            self._recordings += 1
            try:
                self.programs.insert(0, self._compiled(packing, state, step))
            except Unsupported as error:
                self.obstacle, self._retry = str(error), 4 * step + 256
                return
            del self.programs[_MAX_PROGRAMS:]
            began = time.perf_counter()
            if not self.matches_torch(packing, state, step):
                self.abandon(MISMATCH)
            self.check_seconds = time.perf_counter() - began
            yield from self.programs[:1]
        if self.programs and step >= self._retry:
            self.obstacle = self.obstacle or "a value was beyond the range of a compiled function"

    def _compiled(self, packing: Packing, state: State, step: int) -> Program:
        def traced(tensors: list[Tensor], step: Any, noise: Noise) -> list[Tensor]:
            result = self.function(packing.state(tensors), step, noise)
            if isinstance(result, Tensor):
                return [result]
            if not packing.fits(result):
                raise Unsupported("it changes the number of particles, or the state's form")
            return packing.tensors(result)

        if not (self.programs or self.proof.is_current()):
            self.proof = compiler.Proof(*self.model)
        tensors = packing.tensors(state)
        recording = compiler.record(traced, tensors, self.proof, packing.sizes, step, self.noise)
        return Program(recording, packing.frame, steps=self.steps, ticks=compiler.MAX_TICKS)

    def outputs(self, packing: Packing, state: State, step: int) -> list[Tensor] | None:
        """What the leading program gives here, if it holds."""
        program = self.programs[0]
        packing.load(state, step)
        if not (program.prepare(range(step, step + 1)) and program.run(step, step + 1)):
            return None
        return packing.tensors(packing.unload(step + 1)) if self.steps else program.first_outputs()

    def matches_torch(self, packing: Packing, state: State, step: int) -> bool:
        """Compare the leading program with torch. Where torch would be slow, a sample stands in."""
        program = self.programs[0]
        is_apart = self.steps and program.is_independent
        if state.measure.size > 2 * _SAMPLE and (is_apart or program.recording.largest > _LARGE):
            few, noise = first_particles(state, _SAMPLE), self.noise.fresh(_SAMPLE)
            expected = memo.on_sample(self.model, lambda: self.function(few, step, noise.at(step)))
            if expected is not None and not is_apart:
                twin = Variants(self.function, self.model, noise, steps=self.steps)
                next(twin.candidates(Packing(few, packing.volatile), few, step), None)
                return twin.obstacle != MISMATCH
            if expected is not None:
                found = self.outputs(packing, state, step)
                part = found and packing.tensors(first_particles(packing.state(found), _SAMPLE))
                if not part or self._agree(packing, part, expected, few):
                    return True  # and if not, the model may read the number of particles
        if program.recording.largest > _HUGE or not (found := self.outputs(packing, state, step)):
            return True
        with compiler.caching() as cache, cache.once():
            expected = self.function(state, step, self.noise.at(step))
        return self._agree(packing, found, expected, state)

    def _agree(
        self, packing: Packing, found: list[Tensor], expected: State | Tensor, before: State
    ) -> bool:
        close = functools.partial(_close, self.programs[0].recording.rounding)
        if isinstance(expected, Tensor):
            return close(found[0], expected, expected, before.measure.points.abs().max().item())
        triples = zip(found, packing.tensors(expected), packing.tensors(before), strict=True)
        triples = itertools.compress(triples, packing.is_kept)  # type: ignore[assignment]
        return all(close(a, b, b.double() - old.double(), self.noise.dt) for a, b, old in triples)


def _close(rounding: float, found: Tensor, expected: Tensor, change: Tensor, unit: float) -> bool:
    """Equal up to rounding, but for the few particles that rounding may send across a threshold."""
    eps = torch.finfo(expected.dtype if expected.is_floating_point() else torch.float64).eps
    eps = max(eps, rounding)  # a float64 model may hold float32 parameters
    a, b, change = (x.double().nan_to_num(0, 0, 0) for x in (found, expected, change))
    if not b.numel():
        return True
    slack = 30 * eps**0.5 * change.abs().max() + 1000 * eps * (b.abs() + unit)
    wrong = ((a - b).abs() > slack) | (found.isfinite() != expected.isfinite())
    return bool(wrong.double().mean() <= 0.02)
