"""Lets a component have something worked out once in a run, without holding on to it.

The run keeps the results, notices when an argument has changed, and drops them when it ends.
Outside a run nothing is kept, unless a function asks for it `during_call`.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Store(Protocol):
    """What a run keeps. `checked` holds the checks that have passed, with their subjects."""

    checked: dict[tuple[Callable, int], Any]

    @property
    def is_recording(self) -> bool:
        """Whether the code that is running will stand for later steps as well."""

    def recall(self, key: tuple, compute: Callable[[], T]) -> T:
        """`compute()`, or its earlier result if nothing in the key has changed since."""

    def trial(self, subject: object, attempt: Callable[[], T]) -> T | None:
        """`attempt()`, if that works and the subject's code cannot remember having been run."""


store: contextvars.ContextVar[Store | None] = contextvars.ContextVar("store", default=None)


def per_run(function: F) -> F:
    """Remember the results of a function whose arguments do not change from step to step."""

    @functools.wraps(function)
    def recalled(*arguments: Any) -> Any:
        return remembered((function, *arguments), lambda: function(*arguments))

    return cast(F, recalled)


def remembered(key: tuple, compute: Callable[[], T]) -> T:
    """`compute()`, which depends only on the objects in the key."""
    kept = store.get()
    return compute() if kept is None else kept.recall(key, compute)


class _Call:
    """A store for one call, in which the arguments have no time to change."""

    is_recording = False

    def __init__(self) -> None:
        self.checked: dict[tuple[Callable, int], Any] = {}
        self._results: dict[tuple[int, ...], tuple[Any, tuple]] = {}

    def recall(self, key: tuple, compute: Callable[[], T]) -> T:
        if (name := tuple(map(id, key))) not in self._results:
            self._results[name] = compute(), key
        return self._results[name][0]

    def trial(self, subject: object, attempt: Callable[[], T]) -> None:
        return None


def during_call(function: F) -> F:
    """Outside a run, remember `per_run` results until this function returns."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        token = store.set(store.get() or _Call())
        try:
            return function(*args, **kwargs)
        finally:
            store.reset(token)

    return cast(F, call)


def once_per_run(check: F) -> F:
    """Make a check of its first argument once in a run, and leave it out of compiled steps."""

    @functools.wraps(check)
    def first_time(subject: Any, *others: Any) -> None:
        if (kept := store.get()) is None:
            check(subject, *others)
        elif not (kept.is_recording or (check, id(subject)) in kept.checked):
            check(subject, *others)
            kept.checked[check, id(subject)] = subject

    return cast(F, first_time)


def on_sample(subject: object, attempt: Callable[[], T]) -> T | None:
    """Try a subject's code on some of the particles. `None` means that it must see them all."""
    kept = store.get()
    return None if kept is None or kept.is_recording else kept.trial(subject, attempt)


def is_recording() -> bool:
    """Whether tensors are being traced, so that they must not be kept or read by NumPy."""
    kept = store.get()
    return kept is not None and kept.is_recording
