"""The contract of a quantity that varies in time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import attrs

from stochflow.numerics.inputs import Number, parameter
from stochflow.validation import checked, function


class Schedule(ABC):
    """A number for each time. A plain number or function works wherever a schedule does."""

    @abstractmethod
    def __call__(self, t: float) -> Number:
        """The value at time t ≥ 0."""

    def breaks(self) -> Sequence[float]:
        """The times at which the value jumps. Adaptive steps end exactly there."""
        return ()


ScheduleLike = Schedule | Callable[[float], Number] | Number


@attrs.frozen(eq=False)
class Constant(Schedule):
    """The same value at all times."""

    value: Number = checked(parameter)

    def __call__(self, t: float) -> Number:
        return self.value


@attrs.frozen(eq=False)
class Function(Schedule):
    """Any function of time."""

    f: Callable[[float], Number] = checked(function)

    def __call__(self, t: float) -> Number:
        return self.f(t)


def as_schedule(name: str, given: ScheduleLike) -> Schedule:
    """`given` as a schedule."""
    if isinstance(given, Schedule):
        return given
    return Function(given) if callable(given) else Constant(parameter(name, given))
