"""One cloud of particles, stepped by one integrator along one timetable."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, cast

from stochflow.experiment.run.absorption import Absorption
from stochflow.experiment.run.accuracy.screen import SCREEN_EXTRAS, Screen, without_screen
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.stages import StagedStepper
from stochflow.experiment.run.stepping import Stepper
from stochflow.experiment.run.timetable import Timetable
from stochflow.integrators import Integrator, Staged, State
from stochflow.laws import Box, Measure
from stochflow.numerics.noise import Noise


class Course:
    """With `substeps`, it follows the Brownian path of a course with so many steps for each one."""

    def __init__(
        self,
        setting: Setting,
        integrator: Integrator,
        timetable: Timetable,
        mu: Measure,
        *,
        substeps: int = 1,
        screened: bool = False,
    ) -> None:
        self.setting, self.integrator, self.timetable = setting, integrator, timetable
        self.dynamics, self.noise = (
            setting.dynamics,
            setting.noise(mu.points, setting.width, substeps),
        )
        self.noise.dt = timetable.width(0)
        self.start = setting.seeded("start")(0, integrator.start, self.dynamics, mu, self.noise)
        box, self.absorption = setting.experiment.dynamics.space, None
        if box.absorbs:
            self.absorption = Absorption(
                self.dynamics, cast(Box, box), setting.experiment.dimension
            )
            self.start = self.absorption.armed(self.start)
        self.screen = Screen(self.dynamics, integrator, timetable) if screened else None
        if self.screen:
            self.start = self.screen.armed(self.start)
        model, seeded = (self.dynamics, integrator), setting.seeded("step")
        self.stepper: Stepper
        self.stages: list[Stepper] = []
        """What the stepper compiles apart from its own function."""
        if isinstance(integrator, Staged) and type(integrator).step is Staged.step and not screened:
            later = [
                functools.partial(f, self.dynamics) for f in (integrator.repeat, integrator.end)
            ]
            staged = StagedStepper(self._begin, later, model, self.noise, seeded, setting.obstacle)
            self.stepper, self.stages = staged, [*staged.later]
        else:
            self.stepper = Stepper(
                self._step, model, self.noise, seeded, setting.obstacle, SCREEN_EXTRAS
            )

    def _begin(self, state: State, step: Any, noise: Noise) -> State:
        t, noise.dt = self.timetable.time(step), self.timetable.width(step)
        return cast(Staged, self.integrator).begin(self.dynamics, state, t, noise.dt, noise)

    def _step(self, state: State, step: Any, noise: Noise) -> State:
        t, noise.dt = self.timetable.time(step), self.timetable.width(step)
        seen = self.dynamics.minibatch(noise) if self.integrator.minibatches else self.dynamics

        def free(state: State) -> State:
            return self.integrator.step(seen, state, t, noise.dt, noise)

        own = without_screen(state)
        after = self.absorption.step(free, own, t, noise) if self.absorption else free(own)
        return self.screen.following(state, after, t, noise) if self.screen else after

    def states(self, steps: Iterable[int]) -> Iterator[State]:
        """The state after each of these numbers of steps, from the start."""
        now, state = 0, self.start
        for step in steps:
            now, state = step, self.stepper.advance(state, now, step)
            yield state
