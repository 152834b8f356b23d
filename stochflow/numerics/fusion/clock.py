"""A stand-in for the time, and for whatever Python computes from it."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from torch import Tensor

if TYPE_CHECKING:
    from stochflow.numerics.fusion.recording import Tape


def _operator(f: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Clock", other: Any) -> Any:
        if isinstance(other, Tensor):
            mine = self.tape.operand(self) if hasattr(other, "tape") else self.settled()
            return f(other, mine) if reflected else f(mine, other)
        if not isinstance(other, float | int | Clock):
            return NotImplemented

        def values() -> Iterable:
            others = other.values if type(other) is Clock else itertools.repeat(other)
            return map(f, others, self.values) if reflected else map(f, self.values, others)

        return Clock(self.tape, values)

    return method


class Clock:
    """A number with one value for each of the tape's next `span` steps.

    Whatever needs a single answer, such as a branch, cuts the span where that answer changes.
    """

    __array_ufunc__ = None

    def __init__(self, tape: "Tape", values: Callable[[], Iterable]) -> None:
        self.tape, self._values = tape, values

    @functools.cached_property
    def values(self) -> list:
        """The number at each step. A step that never asks for any holds at all times."""
        self.tape.timed = True
        return list(itertools.islice(self._values(), self.tape.span))

    def map(self, f: Callable[[Any], Any]) -> "Clock":
        """f at each step, which must be a Python number."""
        return Clock(self.tape, lambda: map(f, self.values))

    def settled(self) -> Any:
        """The value at the first step, which is from now on the value at all of them."""
        first = self.values[0]
        same = itertools.takewhile(lambda value: value == first, self.values)
        self.tape.span = max(1, min(self.tape.span, sum(1 for _ in same)))
        return first

    def __bool__(self) -> bool:
        return self.map(bool).settled()

    def __float__(self) -> float:
        return float(self.settled())

    def __int__(self) -> int:
        return self.map(int).settled()

    def __neg__(self) -> "Clock":
        return self.map(operator.neg)

    def __abs__(self) -> "Clock":
        return self.map(abs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple, kwargs: dict | None = None
    ) -> Any:
        if len(types) > 1:
            return NotImplemented  # a stand-in for a tensor takes over

        def plain(value: Any) -> Any:
            return value.settled() if type(value) is Clock else value

        return function(*map(plain, args), **{k: plain(v) for k, v in (kwargs or {}).items()})


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Clock, f"__{_name}__", _operator(getattr(operator, _name)))
    setattr(Clock, f"__r{_name}__", _operator(getattr(operator, _name), reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Clock, f"__{_name}__", _operator(getattr(operator, _name)))
Clock.__hash__ = None  # type: ignore[assignment]
