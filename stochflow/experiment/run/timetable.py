"""When each step of a run starts, how long it is, and which steps end at a record."""

import bisect
import fractions
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from stochflow import compiler


class Timetable(ABC):
    """Records are numbered from 0, at step 0. `every` is their spacing, if they have one."""

    steps: int
    every: int | None = None

    @abstractmethod
    def time(self, step: Any) -> float:
        """The time after so many steps."""

    @abstractmethod
    def width(self, step: Any) -> float:
        """The length of the step that starts there."""

    @abstractmethod
    def record(self, step: int) -> int:
        """The number of the last record at or before this step."""

    @abstractmethod
    def step_of(self, record: int) -> int:
        """The step of a record. The last step has one, and so stands for all later ones."""

    def is_record(self, step: int) -> bool:
        """Whether metrics are taken after this step."""
        return step == self.steps or self.step_of(self.record(step)) == step

    @property
    def records(self) -> int:
        """The number of records."""
        return self.record(self.steps - 1) + 2 if self.steps else 1


class EqualSteps(Timetable):
    """Times are rounded once, so that three steps of 0.1 end at exactly 0.3."""

    every: int

    def __init__(self, dt: float, steps: int, every: int) -> None:
        self.dt, self.steps, self.every = dt, steps, every
        simple = fractions.Fraction(dt).limit_denominator(10**12)
        self._ratio = (
            simple if float(simple) == dt else fractions.Fraction(repr(dt))
        ).as_integer_ratio()

    def time(self, step: Any) -> float:
        return step * self._ratio[0] / self._ratio[1]

    def times(self, steps: np.ndarray) -> np.ndarray:
        """`time` for increasing steps. Beyond 2⁵³, only Python's integers are exact."""
        is_exact = max(int(steps[-1]) * self._ratio[0], self._ratio[1]) < 2**53
        return np.asarray(self.time(steps if is_exact else steps.astype(object)), float)

    def width(self, step: Any) -> float:
        return self.dt

    def record(self, step: int) -> int:
        return step // self.every

    def step_of(self, record: int) -> int:
        return min(record * self.every, self.steps)

    def halved(self) -> "EqualSteps":
        """Each step in two."""
        return EqualSteps(self.dt / 2, 2 * self.steps, 2 * self.every)


class Plan(Timetable):
    """`counts[k]` equal steps from `edges[k]` to `edges[k + 1]`. Records are at some edges.

    Compiled code looks each step up, so it also serves for a plan that is laid out anew.
    """

    def __init__(
        self, edges: Sequence[float], counts: Sequence[int], times: Sequence[float] = ()
    ) -> None:
        self.times = [*times]
        self.lay(edges, counts)

    def lay(self, edges: Sequence[float], counts: Sequence[int], first: int = 0) -> None:
        """Take these steps instead, numbered from `first` on."""
        self.edges, self.counts = [*edges], [*counts]
        self._starts = np.cumsum([first, *counts]).tolist()
        self._widths = [*(np.diff(edges) / counts).tolist(), 0.0]
        self.steps = self._starts[-1]
        self._records = [self._starts[k] for k in np.searchsorted(edges, self.times)]

    def _time(self, step: int) -> float:
        k = max(bisect.bisect(self._starts, step) - 1, 0)
        return self.edges[k] + (step - self._starts[k]) * self._widths[k]

    def _width(self, step: int) -> float:
        return self._widths[min(max(bisect.bisect(self._starts, step), 1), len(self.counts)) - 1]

    def time(self, step: Any) -> float:
        return compiler.followed(self._time, step)

    def width(self, step: Any) -> float:
        return compiler.followed(self._width, step)

    def record(self, step: int) -> int:
        return bisect.bisect(self._records, step) - 1

    def step_of(self, record: int) -> int:
        return self._records[min(record, len(self._records) - 1)]

    def halved(self) -> "Plan":
        """Each step in two."""
        return Plan(self.edges, [2 * count for count in self.counts], self.times)
