"""Takes a run's steps: by compiled code where that holds, and otherwise by torch."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from stochflow import compiler
from stochflow.compiler import Program
from stochflow.experiment.run.packing import Packing
from stochflow.experiment.run.variants import Function, Variants
from stochflow.integrators import State
from stochflow.numerics.inputs import all_finite
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import Seeded

_LONGEST_BLOCK = 2**20


class Stepper:
    """Repeats `step(state, n, noise)`, which reads the `model`. An `obstacle` keeps it in torch."""

    def __init__(
        self,
        step: Function,
        model: Sequence[object],
        noise: Noise,
        seeded: Seeded,
        obstacle: str | None = None,
        volatile: Collection[str] = (),
    ) -> None:
        self._step: Any = step
        self.noise, self._seeded, self._volatile = noise, seeded, volatile
        self.variants = Variants(step, () if obstacle else model, noise, steps=True)
        if obstacle:
            self.variants.abandon(obstacle)
        self.is_compilable = self.variants.obstacle is None
        self._packing: Packing | None = None
        self._span = _LONGEST_BLOCK  # shrinks while blocks fail, to find the step that does
        self._description: str | None = None
        self._by_torch = 0
        self.torch_step: Callable[[State, int], State] = self._plain_step

    def _plain_step(self, state: State, step: int) -> State:
        self.noise.step = step
        return self._seeded(step, self._step, state, step, self.noise)

    @property
    def route(self) -> str:
        """How the steps have been taken, and why any were left to torch."""
        if self._description is None or not self.variants.programs:
            return f"torch, since {self.variants.obstacle or 'there was no step to compile'}"
        if not self._by_torch:
            return self._description
        return f"{self._description}; torch took {self._by_torch:,}, since {self.variants.obstacle}"

    @property
    def reads_time(self) -> bool:
        """Whether a compiled step has been seen to depend on the time."""
        recordings = (program.recording for program in self.variants.programs)
        return any(r.clock.conditions or r.reads("time") for r in recordings)

    def packing(self, state: State) -> Packing | None:
        """The packing of this state, if it can have one."""
        if self._packing is None or not self._packing.fits(state):
            self._packing = None
            if self.is_compilable:
                try:
                    self._packing = Packing(state, self._volatile)
                except compiler.Unsupported as error:
                    self.variants.abandon(str(error))
                    self.is_compilable = False
        return self._packing

    def advance(self, state: State, first: int, last: int) -> State:
        """The state at step `last`, given the one at step `first`."""
        while first < last:
            if (reached := self._compiled_block(state, first, last)) is None:
                reached = first + 1, self.torch_step(state, first)
                self._by_torch += 1
            first, state = reached
        return state

    def _compiled_block(self, state: State, first: int, last: int) -> tuple[int, State] | None:
        if not (self.variants.is_hopeful(first) and (packing := self.packing(state))):
            return None
        for program in self.variants.candidates(packing, state, first):
            while count := program.prepare(range(first, min(last, first + self._span))):
                packing.load(state, first)
                if program.run(first, first + count):
                    self._span = min(2 * self._span, _LONGEST_BLOCK)
                    self._description = self._description or program.description
                    return first + count, packing.unload(first + count)
                if count == 1:
                    break
                self._span = max(count // 4, 1)
                packing.spoil()
        return None

    def advance_observed(
        self, state: State, first: int, last: int, observers: list[Program], every: int
    ) -> tuple[int, State] | None:
        """Some of the steps, in one call that runs the observers at each multiple of `every`.

        It gives up, and changes nothing, if anything happens that needs Python.
        """
        programs, packing = self.variants.programs, self.packing(state)
        together = [*programs[:1], *observers]
        if not (
            programs and packing and all(p.is_native and p.frame is packing.frame for p in together)
        ):
            return None
        last = first + programs[0].prepare(range(first, last))
        due = range((first // every + 1) * every, last + 1, every)
        if not due or not (count := min(observer.prepare(due) for observer in observers)):
            return None
        last = due[count - 1]
        packing.load(state, first)
        if programs[0].run(first, last, observers, every):
            reached = packing.unload(last)
            if all_finite(reached.measure.points):
                return last, reached
        packing.spoil()
        return None
