"""One schedule after another."""

import bisect
import itertools
from collections.abc import Sequence

import attrs

from stochflow.errors import InputError
from stochflow.numerics.inputs import Number
from stochflow.schedules.base import Schedule, ScheduleLike, as_schedule
from stochflow.validation import positive


@attrs.frozen(eq=False, init=False)
class Piecewise(Schedule):
    """`values[0]` before `times[0]`, `values[1]` from then until `times[1]`, and so on.

    Each value is a number or a schedule, and sees the time since the start of the run.
    """

    times: tuple[float, ...]
    values: tuple[Schedule, ...]

    def __init__(self, times: Sequence[float], values: Sequence[ScheduleLike]) -> None:
        if (
            not (hasattr(times, "__len__") and hasattr(values, "__len__"))
            or len(values) != len(times) + 1
        ):
            raise InputError(
                "a piecewise schedule needs a list of times and a list with one more value, as "
                f"in times=[5], values=[1, 0]; got {times!r} and {values!r}"
            )
        switches = tuple(positive("each of times", time) for time in times)
        if any(a >= b for a, b in itertools.pairwise(switches)):
            raise InputError(f"times must increase, got {list(switches)}")
        self.__attrs_init__(switches, tuple(as_schedule("each of values", v) for v in values))

    def __call__(self, t: float) -> Number:
        # A switch at 3 * 0.1 = 0.30000000000000004 is meant to fall on the step at 0.3.
        return self.values[bisect.bisect(self.times, t * (1 + 1e-14))](t)

    def breaks(self) -> Sequence[float]:
        return [*self.times, *(t for value in self.values for t in value.breaks())]
