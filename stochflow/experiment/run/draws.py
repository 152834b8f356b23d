"""Keeps the positions of a sampler's chains after its warm-up, for `diagnostics` and ArviZ."""

from collections.abc import Mapping
from typing import cast

import numpy as np

from stochflow.experiment.results.stacking import Variable
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.stages import StagedStepper
from stochflow.experiment.run.timetable import Timetable
from stochflow.integrators import Staged, State
from stochflow.numerics.memory import require_memory

_MOST_NUMBERS = 2**24
_FEWEST_CHAINS = 4


def draws_of(course: Course) -> "Draws | None":
    """What keeps the draws of this course from now on, if it is a Markov chain that has any."""
    e, stepper = course.setting.experiment, course.stepper
    if not isinstance(stepper, StagedStepper):
        return None
    if (warmup := cast(Staged, course.integrator).warmup) is None:
        return None
    draws = Draws(course.start, course.timetable, warmup, e.record_every, e.replicas or 1)
    stepper.keep = draws.add
    return draws


class Draws:
    """The first `chains` particles at each multiple of `every` steps after the `warmup`."""

    def __init__(
        self, start: State, timetable: Timetable, warmup: int, every: int, replicas: int
    ) -> None:
        mu, self._timetable = start.measure, timetable
        self._every, self._skipped = every, warmup // every
        rows = self._count(timetable.steps)
        room = _MOST_NUMBERS // (max(rows, 1) * replicas * mu.dimension)
        self.chains = min(mu.size, max(room, _FEWEST_CHAINS))
        # Chains run along the last axis, as they do in compiled code.
        shape = (rows, *mu.batch, mu.dimension, self.chains)
        require_memory("the draws", 8 * int(np.prod(shape)), "raise record_every")
        self._points = np.empty(shape, mu.points.numpy(force=True).dtype)
        self._divergences = np.empty((rows, *mu.batch, self.chains), np.float32)

    def _count(self, step: int) -> int:
        return max(step // self._every - self._skipped, 0)

    def add(self, step: int, state: State) -> None:
        """Keep the positions if a draw is due. A step that is taken again overwrites its own."""
        if step % self._every == 0 and 0 < (count := self._count(step)) <= len(self._points):
            points, divergences = state.measure.points, state.extras["divergences"]
            self._points[count - 1] = points.numpy(force=True)[..., : self.chains, :].mT
            self._divergences[count - 1] = divergences.numpy(force=True)[..., : self.chains]

    def variables(self, step: int) -> dict[str, Variable]:
        """The draws up to this step, and each chain's divergences up to each draw."""
        count, lead = self._count(step), ("replica",) * (self._points.ndim - 3)
        steps = (self._skipped + 1 + np.arange(count)) * self._every
        axes = (*lead, "mixing__chain", "mixing__draw")
        return {
            "mixing__draws": ((*axes, "coordinate"), np.moveaxis(self._points[:count].mT, 0, -2)),
            "mixing__divergences": (axes, np.moveaxis(self._divergences[:count], 0, -1)),
            "mixing__draw_times": (
                ("mixing__draw",),
                np.array([self._timetable.time(k) for k in steps.tolist()], float),
            ),
        }

    def restore(self, stored: Mapping[str, Variable]) -> None:
        """Go on from what `variables` gave. A longer run has room for fewer of those chains."""
        points, divergences = stored["mixing__draws"][1], stored["mixing__divergences"][1]
        self.chains, count = min(self.chains, points.shape[-3]), points.shape[-2]
        self._points = self._points[..., : self.chains]
        self._divergences = self._divergences[..., : self.chains]
        self._points[:count] = np.moveaxis(points, -2, 0).mT[..., : self.chains]
        self._divergences[:count] = np.moveaxis(divergences, -1, 0)[..., : self.chains]
