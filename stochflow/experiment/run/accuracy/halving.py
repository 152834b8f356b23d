"""Runs a pilot with some steps and with their halves, on one Brownian path."""

from collections.abc import Iterator, Sequence

import numpy as np

from stochflow.dynamics.calculus import is_additive
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import EqualSteps, Plan, Timetable
from stochflow.integrators import Integrator
from stochflow.laws import Measure
from stochflow.metrics import Snapshot


class Halving:
    """`coarse` follows the timetable, and `fine` its halves."""

    def __init__(
        self, setting: Setting, integrator: Integrator, table: EqualSteps | Plan, mu: Measure
    ) -> None:
        self.setting, self.table, self.halves = setting, table, table.halved()
        self.coarse = Course(setting, integrator, self.table, mu, substeps=2)
        self.fine = Course(setting, integrator, self.halves, mu)
        self.coarse.noise.joins_all_streams = True

    def pairs(self, steps: Sequence[int]) -> Iterator[tuple[Snapshot, Snapshot]]:
        """Both runs at these steps of the coarse one."""
        both = zip(self.coarse.states(steps), self.fine.states(2 * k for k in steps), strict=True)
        for step, (coarse, fine) in zip(steps, both, strict=True):
            t = self.table.time(step)
            yield self.setting.snapshot(coarse, t), self.setting.snapshot(fine, t)


def order(setting: Setting, integrator: Integrator) -> int:
    """The weak order. Halving the step divides the bias by 2 to this power."""
    is_higher = integrator.drift_order > 1 and is_additive(setting.dynamics, setting.start)
    return 2 if is_higher and not setting.experiment.dynamics.space.bounded else 1


def some_records(table: Timetable, most: int, last: int | None = None) -> list[int]:
    """The steps of about so many records up to step `last`, with the early ones more closely."""
    last = table.steps if last is None else last
    final = table.record(last)
    numbers = np.linspace(0, final, most + 1)
    if final > most:
        numbers = np.r_[numbers, np.geomspace(1, numbers[1], most // 4)]
    return sorted({last, *(table.step_of(k) for k in numbers.round().astype(int).tolist())})
