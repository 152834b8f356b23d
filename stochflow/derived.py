"""Keeps a fast override from outliving the definition that it was written for."""

from abc import ABC
from typing import ClassVar


class Derived(ABC):  # noqa: B024
    """A base whose subclasses write a definition, and get the other methods derived from it.

    `derived` maps each defining method to the attributes that follow from it. A subclass of
    `Quadratic` that redefines `value` must not inherit the gradient of the old one, so those
    attributes go back to the derived versions.
    """

    derived: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        rules = [
            (base, definition, names)
            for base in cls.__mro__[1:]
            for definition, names in vars(base).get("derived", {}).items()
        ]
        for base, definition, names in rules:
            # A `__call__` written beside `features` restates the kernel and does not redefine it.
            if any(
                definition in others and issubclass(_owner(cls, source), _owner(cls, definition))
                for _, source, others in rules
            ):
                continue
            for name in names:
                author = _owner(cls, name)
                written_for = getattr(author, definition, None)
                if (
                    not issubclass(base, author)
                    and written_for not in (None, getattr(cls, definition))
                    and not getattr(written_for, "__isabstractmethod__", False)
                ):
                    setattr(cls, name, vars(_owner(base, name))[name])


def _owner(cls: type, name: str) -> type:
    return next(parent for parent in cls.__mro__ if name in vars(parent))
