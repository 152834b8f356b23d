"""Components from TOML tables. A table mirrors a constructor, and nothing is evaluated as code."""

import collections.abc
import inspect
import typing
from typing import Any

import attrs

from stochflow.errors import InputError, StochflowError
from stochflow.registry import component, components, installed
from stochflow.settings import known_keys, pop_key, spelling


def construct(cls: type, table: Any, where: str) -> Any:
    """`cls(**table)`, with each nested table built as the kind that the annotation asks for."""
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    table, hints = known_keys(table, parameters, where or "the file"), _hints(cls)
    prefix = f"{where}." if where else ""
    arguments = {
        name: build(value, hints.get(name), prefix + name) for name, value in table.items()
    }
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InputError(
                f"{prefix}{name} is missing; add it to the file, or use --set {prefix}{name}=..."
            )
    try:
        return cls(**arguments)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from error


def _hints(cls: type) -> dict[str, Any]:
    try:
        fields = typing.get_type_hints(cls) if attrs.has(cls) else {}
        own = typing.get_type_hints(cls.__init__)  # type: ignore[misc]
    except NameError:  # an annotation that exists only for type checkers
        return {}
    return fields | {name: hint for name, hint in own.items() if _kind(hint) or name not in fields}


def _kind(hint: Any) -> str | None:
    """The kind whose base class appears in an annotation. Names are compared, to import none."""
    if isinstance(hint, type) and not typing.get_args(hint):
        names = {f"{base.__module__.partition('.')[0]}:{base.__name__}" for base in hint.__mro__}
        for kind in installed().kinds.values():
            module, _, name = kind.base.partition(":")
            if kind.name != "command" and f"{module.partition('.')[0]}:{name}" in names:
                return kind.name
        return None
    return next(filter(None, map(_kind, typing.get_args(hint))), None)


def build(value: Any, hint: Any, where: str) -> Any:
    """A value from the file, as what `hint` asks for."""
    kind, origin = _kind(hint), _container(hint)
    if isinstance(value, list):
        if not any(isinstance(item, dict | str) for item in value):
            return value
        return [build(item, _inner(hint), f"{where}.{k}") for k, item in enumerate(value)]
    if isinstance(value, dict) and origin is collections.abc.Mapping:
        return {key: build(item, _inner(hint), f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, str) and kind:
        if kind in ("schedule", "law") and not value[:1].isalpha():
            raise InputError(
                f"{where} must be a number or a table, got the text {value!r}; drop the quotes"
            )
        value = {"type": value}
    if not isinstance(value, dict):
        return value
    table = dict(value)
    name = pop_key(table, "type")
    if name is None and kind is None:
        return value
    if name is None:
        raise InputError(f"{where} needs a type; choose from: {', '.join(components(kind or ''))}")
    try:
        cls = component(kind or _kind_offering(name), name)
    except StochflowError as error:
        raise InputError(f"{where}.type: {error}") from None
    return construct(cls, table, where)


def _options(hint: Any) -> tuple[Any, ...]:
    return (hint, *typing.get_args(hint))


def _container(hint: Any) -> Any:
    origins = {typing.get_origin(option) for option in _options(hint)}
    return collections.abc.Mapping if origins & {dict, collections.abc.Mapping} else None


def _inner(hint: Any) -> Any:
    """The annotation of a container's items, reduced to what decides their kind."""
    return installed().base(kind) if (kind := _kind(hint)) else None


def _kind_offering(name: str) -> str:
    """For a parameter with no annotation: the one kind that has a component of this name."""
    short = spelling(str(name).rpartition(":")[2])
    kinds = {c.kind for _, c in installed().offers if spelling(c.name) == short}
    if len(kinds) != 1:
        found = f"a {' and a '.join(sorted(kinds))}" if kinds else "no component"
        raise InputError(
            f"{name!r} names {found}; check the spelling, or annotate the parameter with its "
            "base class"
        )
    return kinds.pop()
