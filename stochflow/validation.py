"""Checks of single arguments. Each takes a name and a value, and returns the value to keep."""

import functools
import math
import numbers
from typing import Any

import attrs

from stochflow.errors import InputError


def _fits(value: Any) -> bool:
    return abs(value) < 2**1023 if isinstance(value, int) else math.isfinite(value)


def finite(name: str, value: Any) -> float:
    """`value` as a finite float."""
    if getattr(value, "requires_grad", False):
        raise InputError(
            f"{name} is a plain number, so its gradient would be lost; write the formula as your "
            "own function or subclass, or pass the tensor's detach()"
        )
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not _fits(value):
        raise InputError(f"{name} must be a finite number, got {value!r}")
    return float(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    """`value` as a finite float above zero."""
    number = finite(name, value)
    if number < 0 or (number == 0 and not or_zero):
        raise InputError(f"{name} must be {'zero or ' * or_zero}positive, got {value!r}")
    return number


def whole(name: str, value: Any, *, least: int = 1) -> int:
    """`value` as an int. A float such as 1e6 counts."""
    if finite(name, value) % 1 or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def checked(check: Any, default: Any = attrs.NOTHING, **options: Any) -> Any:
    """An attrs field that passes through `check(name, value, **options)`."""
    convert = functools.partial(_convert, check, options)
    return attrs.field(default=default, converter=attrs.Converter(convert, takes_field=True))


def _convert(check: Any, options: dict[str, Any], value: Any, field: Any) -> Any:
    return check(field.name, value, **options)


def of_type(name: str, value: Any, *, base: type) -> Any:
    """`value`, which must be an instance of `base`."""
    if not isinstance(value, base):
        hint = ""
        if isinstance(value, type) and issubclass(value, base):
            hint = f"; call the class, as in {value.__name__}()"
        raise InputError(f"{name} must be a {base.__name__}, got {value!r:.80}{hint}")
    return value


def several(name: str, values: Any, *, base: type) -> tuple[Any, ...]:
    """`values`, a list of at least one instance of `base`, as a tuple."""
    if not isinstance(values, list | tuple) or not values:
        raise InputError(
            f"{name} must be a list of at least one {base.__name__}, got {values!r:.80}"
        )
    return tuple(of_type(f"each of {name}", value, base=base) for value in values)


def function(name: str, value: Any) -> Any:
    """`value`, which must be callable."""
    if not callable(value):
        raise InputError(f"{name} must be a function, got {value!r:.80}")
    return value
