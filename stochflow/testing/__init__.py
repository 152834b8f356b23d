"""Contract checks for anyone's component."""

import pkgutil
from typing import Any

from stochflow.errors import InputError
from stochflow.registry import installed


def check(component: Any, **options: Any) -> None:
    """Raise an `AssertionError` that says how an instance breaks the contract of its kind.

    Every override is compared with the version that the base class derives. Components of the
    particle view take `dimension=` and `space=`; integrators and metrics take `dynamics=`.
    """
    registry = installed()
    if isinstance(component, type):
        raise InputError(
            f"check needs an instance; call the class, as in check({component.__name__}())"
        )
    names = {base.__name__ for base in type(component).__mro__}
    for kind in registry.kinds.values():
        if (
            kind.check
            and kind.base.rpartition(":")[2] in names
            and isinstance(component, registry.base(kind.name))
        ):
            return pkgutil.resolve_name(kind.check)(component, **options)
    checked = ", ".join(kind.name for kind in registry.kinds.values() if kind.check)
    raise InputError(f"{component!r:.80} is of no kind that has a check; those are: {checked}")


def require(condition: Any, message: str) -> None:
    """An assertion that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)
