"""The errors that users can mend."""

import difflib
from collections.abc import Iterable
from typing import Any


class StochflowError(ValueError):
    """A problem that the user can mend. The message names the cause and the fix."""


class InputError(StochflowError):
    """An argument, a file or a component is not what it must be."""


class NameTaken(InputError):
    """A file of that name exists, and was left as it is."""


class WriteError(InputError, OSError):
    """A file could not be written. If that ended a run, `result` holds its work."""

    result: Any = None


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
