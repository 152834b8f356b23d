"""Numbers that depend only on the step, such as the time and all that Python derives from it.

Users' code sees them as floats. They remember how they were computed, so that Python can work
them out ahead for a block of steps. A branch on one is a condition, which ends the block at the
first step that would branch the other way.
"""

import contextlib
import itertools
import math
import numbers
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from stochflow.compiler.graph.nodes import Unsupported

_AHEAD = 64  # steps in which an index taken from the time may change only once


class Clock:
    """The numbers and conditions of one recording. `refuse` ends the recording, with a reason."""

    def __init__(self, step: int, refuse: Callable[[str], Unsupported]) -> None:
        self.refuse = refuse
        self.step = Timed(self, step, None, ())
        self.conditions: dict[int, Timed] = {}
        self._known: dict[tuple, Timed] = {}

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function(*operands)`, which is followed if it is a number, and else pinned."""
        key = (function, *(id(x) for x in operands))
        if key not in self._known:
            try:
                value = function(*(x.value if type(x) is Timed else x for x in operands))
            except Exception as error:  # the model might catch it, and so branch unseen
                self.refuse(f"a function of t raises {error!r}")
                raise
            self._known[key] = Timed(self, value, function, operands)
        result = self._known[key]
        is_number = isinstance(result.value, numbers.Real) and not isinstance(result.value, bool)
        return result if is_number else self.pinned(result)

    def pinned(self, number: "Timed") -> Any:
        """The present value, on which the rest of the recording now depends."""
        value, first = number.value, self.step.value
        if np.asarray(value).dtype != bool:
            ahead = _Block(range(first, first + _AHEAD)).column(number)
            if sum(not np.array_equal(a, b) for a, b in itertools.pairwise(ahead)) > 1:
                raise self.refuse("it makes an index, an array or text of t, which keeps changing")
        self.conditions[id(number)] = number
        return value

    def ahead(self, steps: range, wanted: Iterable["Timed"]) -> tuple[int, list[list]]:
        """How many of the steps keep every condition, and the wanted numbers at those steps."""
        block = _Block(steps)
        for number in self.conditions.values():
            same = np.array_equal if isinstance(number.value, np.ndarray) else operator.eq
            kept = map(same, block.column(number), itertools.repeat(number.value))
            block.count = min(block.count, len([*itertools.takewhile(bool, kept)]))
        columns = [block.column(number) for number in wanted]
        return block.count, columns


class _Block:
    def __init__(self, steps: range) -> None:
        self.steps, self.count = steps, len(steps)
        self._columns: dict[int, list] = {}

    def column(self, number: "Timed") -> list:
        """The number at each step, up to the first at which Python would raise an error."""
        if number.function is None:
            return list(self.steps[: self.count])
        if id(number) not in self._columns:
            operands = [
                self.column(x) if type(x) is Timed else itertools.repeat(x) for x in number.operands
            ]
            values = self._columns[id(number)] = []
            # The block ends there, and the step that torch then takes raises the error again.
            with contextlib.suppress(ArithmeticError, ValueError, TypeError):
                values.extend(itertools.islice(map(number.function, *operands), self.count))
            self.count = min(self.count, len(values))
        return self._columns[id(number)]


def _real_power(base: Any, exponent: Any) -> Any:
    if isinstance(result := base**exponent, complex):
        raise ValueError("a negative number to a fractional power")
    return result


def _binary(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: "Timed", other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented  # the tensor's own method is recorded
        return self.clock.apply(function, *((other, self) if reflected else (self, other)))

    return method


def _method(function: Any) -> Any:
    return lambda self, *others: self.clock.apply(function, self, *others)


def _pinning(function: Any) -> Any:
    return lambda self: self.clock.pinned(self.clock.apply(function, self))


class Timed:
    """`function(*operands)`, whose `value` is that at the step being recorded."""

    __slots__ = ("clock", "function", "operands", "value")

    def __init__(self, clock: Clock, value: Any, function: Any, operands: tuple) -> None:
        self.clock, self.value, self.function, self.operands = clock, value, function, operands

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So `isinstance(t, float)` holds, though C code cannot read the value unnoticed."""
        return type(self.value)

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, reflected=True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, reflected=True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, reflected=True)
    __pow__, __rpow__ = _binary(_real_power), _binary(_real_power, reflected=True)
    __truediv__ = _binary(operator.truediv)
    __rtruediv__ = _binary(operator.truediv, reflected=True)
    __floordiv__ = _binary(operator.floordiv)
    __rfloordiv__ = _binary(operator.floordiv, reflected=True)
    __lt__, __le__, __eq__ = map(_binary, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_binary, (operator.gt, operator.ge, operator.ne))
    __neg__, __pos__, __abs__ = map(_method, (operator.neg, operator.pos, abs))
    __floor__, __ceil__, __trunc__ = map(_method, (math.floor, math.ceil, math.trunc))
    __round__, __bool__, __format__, __repr__ = map(_method, (round, bool, format, repr))
    __int__, __index__, __hash__ = map(_pinning, (int, operator.index, hash))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __float__(self) -> float:
        if isinstance(self.value, int):
            return float(self.clock.pinned(self))
        raise self.clock.refuse(
            "it turns t into a plain float; use arithmetic, math.*, NumPy's functions or torch's"
        )

    def __getattr__(self, name: str) -> Any:
        if hasattr(self.value, name):
            raise self.clock.refuse(f"it uses t.{name}")
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), operands, options)

    def __array_function__(self, function: Any, kinds: Any, args: tuple, options: dict) -> Any:
        if options or any(isinstance(x, torch.Tensor) for x in args):
            raise self.clock.refuse("it passes t to NumPy with keywords or tensors")
        return self.clock.apply(function, *args)

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        raise Unsupported(f"it passes t to {function.__name__}")  # the recorder comes first


def followed(function: Callable[..., Any], *numbers: Any) -> Any:
    """`function(*numbers)`. Compiled code will call it at each step, whatever it does inside."""
    timed = next((x for x in numbers if type(x) is Timed), None)
    return function(*numbers) if timed is None else timed.clock.apply(function, *numbers)


def _following(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **options) if options else followed(function, *args)

    return call


_IN_MATH = {name: f for name, f in vars(math).items() if isinstance(f, types.BuiltinFunctionType)}
_FOLLOWING = {name: _following(f) for name, f in _IN_MATH.items()}
_STAND_INS: dict[int, Any] = {id(_IN_MATH[name]): f for name, f in _FOLLOWING.items()}
_STAND_INS[id(math)] = types.SimpleNamespace(**vars(math) | _FOLLOWING)
_ORIGINALS = {id(_STAND_INS[id(item)]): item for item in (math, *_IN_MATH.values())}


def original(item: Any) -> Any:
    """What a name means outside of `following_math`."""
    return _ORIGINALS.get(id(item), item)


@contextlib.contextmanager
def following_math(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Lets `math.sin(t)` be followed in these modules. For plain floats nothing changes.

    `math` gives its argument no say, so its names are exchanged for as long as the block lasts.
    """
    found = [
        (names, key, value)
        for names in namespaces
        for key, value in list(names.items())
        if id(value) in _STAND_INS
    ]
    for names, key, value in found:
        names[key] = _STAND_INS[id(value)]
    try:
        yield
    finally:
        for names, key, value in found:
            names[key] = value
