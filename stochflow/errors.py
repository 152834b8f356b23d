"""The errors that users can mend, and the checks of single arguments that raise them."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class StochflowError(ValueError):
    """A problem that the user can mend. The message names the cause and the fix."""


class InputError(StochflowError):
    """An argument, a file or a component is not what it must be."""


class PluginError(StochflowError):
    """A plugin, or one of its components, could not be loaded."""


class RunError(StochflowError):
    """A run had to stop. `result` holds the records up to that point."""

    result: Any = None


class AccuracyWarning(UserWarning):
    """The tolerance was not reached. The estimate carries its true, larger error."""


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(f"unknown {what} {name!r}; {hint}choose from: {', '.join(names) or 'none'}")


def _fits(value: Any) -> bool:
    return abs(value) < 2**1023 if isinstance(value, int) else math.isfinite(value)


def finite(name: str, value: Any) -> float:
    """`value` as a finite float."""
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
