"""Takes the steps of a `Staged` integrator, whose stages are compiled one by one.

The stages share one frame, so a block of steps never leaves it. Compiled code finds the side of the
frame that it reads from the parity of its tick. So step n begins at tick 2n or 2n + 1, whichever
follows the last stage, and the other stages, which see no time, take the ticks after that.
"""

from collections.abc import Callable, Sequence
from typing import Any

from stochflow.experiment.run.packing import Packing
from stochflow.experiment.run.stepping import Stepper
from stochflow.experiment.run.variants import Function
from stochflow.integrators import State
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import Seeded


class _Stage(Stepper):
    """A later stage, which works in the frame of the `first`."""

    first: Stepper

    def packing(self, state: State) -> Packing | None:
        return self.first.packing(state)


class StagedStepper(Stepper):
    """It is the first stage itself, and has the `later` ones.

    `keep(step, state)` sees each step's state, and must copy what it wants of it.
    """

    def __init__(
        self,
        begin: Function,
        later: Sequence[Callable[[State], State]],
        model: Sequence[object],
        noise: Noise,
        seeded: Seeded,
        obstacle: str | None,
    ) -> None:
        def at_tick(state: State, tick: Any, noise: Noise) -> Any:
            return begin(state, tick // 2, noise.at(tick // 2))

        def stage(function: Callable[[State], State]) -> _Stage:
            made = _Stage(lambda state, *_: function(state), model, noise, seeded, obstacle)
            made.first = self
            return made

        super().__init__(at_tick, model, noise, seeded, obstacle)
        self.later = [stage(function) for function in later]
        self.keep: Callable[[int, State], None] = lambda step, state: None
        self._tick = 0  # at which the last block ended, so that the next finds its state in place

    @property
    def route(self) -> str:
        repeat, end = self.later
        routes = {"begin": super().route, "repeat": repeat.route, "end": end.route}
        if not (repeat.variants.programs or repeat.variants.obstacle):
            del routes["repeat"]  # no step has needed it
        slow = [route for route in routes.values() if route.startswith("torch")]
        stages = "; ".join(f"{name} {route}" for name, route in routes.items())
        return slow[0] if slow else f"compiled in stages: {stages}"

    def advance(self, state: State, first: int, last: int) -> State:
        while first < last:
            stop = last
            while first < stop:
                # A stage that fails may have overwritten the state, so the steps before it repeat.
                stop, reached = self._in_frame(state, first, stop)
                if reached is not None:
                    first, state = stop, reached
            if first < last:
                first, state = first + 1, self._stage_by_stage(state, first)
        return state

    def advance_observed(self, *_: Any) -> None:
        """The count of repeats needs Python at every step."""

    def _stage_by_stage(self, state: State, step: int) -> State:
        """One step, in which any stage may be compiled anew or left to torch."""
        (repeat, end), tick = self.later, 2 * step + 1
        state = super().advance(state, tick - 1, tick)
        count = int(state.extras["repeats"].max())
        state = end.advance(
            repeat.advance(state, tick, tick + count), tick + count, tick + count + 1
        )
        self.keep(step + 1, state)
        return state

    def _in_frame(self, state: State, first: int, last: int) -> tuple[int, State | None]:
        """Step `last` and its state, or the step at which the programs so far do not hold."""
        (repeat, end), packing = self.later, self.packing(state)
        stages = (self, repeat, end)
        if not (packing and self.variants.programs and end.variants.programs) or any(
            program.frame is not packing.frame for x in stages for program in x.variants.programs
        ):
            return first, None
        places = range(len(packing.tensors(state)))
        sides = [
            packing.state([packing.frame.take(k, side, copy=False) for k in places])
            for side in (0, 1)
        ]
        packing.load(state, tick := self._tick)
        packing.spoil()
        for step in range(first, last):
            tick = 2 * step + tick % 2
            if not _ran(self, tick, 1):
                return step, None
            count = int(sides[(tick + 1) % 2].extras["repeats"].numpy(force=True).max())
            if not (_ran(repeat, tick + 1, count) and _ran(end, tick + 1 + count, 1)):
                return step, None
            tick += count + 2
            self.keep(step + 1, sides[tick % 2])
        self._tick = tick
        return last, packing.unload(tick)


def _ran(stage: Stepper, tick: int, count: int) -> bool:
    """Whether some program took the stage so many times. One failure leaves the input whole."""
    programs, ticks = stage.variants.programs, range(tick, tick + count)
    if not count:
        return True
    for k, program in enumerate(programs if count == 1 else programs[:1]):
        if program.prepare(ticks) == count and program.run(tick, tick + count):
            programs.insert(0, programs.pop(k))
            return True
    return False
