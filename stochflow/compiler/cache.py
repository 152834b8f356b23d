"""What one run has worked out about its model. Nothing here outlives the run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch

from stochflow.compiler.record.purity import Proof
from stochflow.compiler.record.recorder import active
from stochflow.errors import InputError
from stochflow.numerics import memo

P = ParamSpec("P")
T = TypeVar("T")

_MAX_ENTRIES = 64  # a model may build new components at every step
_WRONG_SIZE = (AssertionError, IndexError, RuntimeError, TypeError, ValueError, InputError)
_BY_VALUE = {bool, int, float, str, tuple, torch.Size, torch.dtype, torch.device, type(None)}


class Cache:
    """`compiled` allows the fast routes. One that is not `lasting` serves a single call."""

    def __init__(self, *, compiled: bool = True, lasting: bool = True) -> None:
        self.compiled, self.lasting = compiled, lasting
        self.differentiable = torch.is_grad_enabled()
        self.notes: dict[str, tuple[tuple[float, bool], str]] = {}
        self.checked: dict[tuple[Callable, int], Any] = {}
        self.computed = 0
        """How often a result has had to be worked out."""
        self._entries: dict[tuple, tuple[Any, Proof, tuple]] = {}

    @property
    def is_recording(self) -> bool:
        """Whether a recorder is following the code that runs."""
        return active.get() is not None

    def recall(self, key: tuple, compute: Callable[[], T]) -> T:
        """`compute()`, or its earlier result. A recording then depends on the key's values too."""
        name = tuple([part if type(part) in _BY_VALUE else id(part) for part in key])
        if (recorder := active.get()) is None:
            return self._entry(name, key, compute)[0]
        with recorder.paused():
            value, proof, _ = self._entry(name, key, compute)
        recorder.proof.include(proof)
        return value

    def _entry(self, name: tuple, key: tuple, compute: Callable[[], Any]) -> tuple:
        entry = self._entries.pop(name, None)
        if entry is None or not entry[1].is_current():
            self.computed += 1
            with torch.set_grad_enabled(self.differentiable):
                entry = compute(), Proof(*key, contents=True), key
            if len(self._entries) >= _MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            if len(self.checked) >= _MAX_ENTRIES**2:
                self.checked.clear()
        self._entries[name] = entry
        return entry

    def trial(self, subject: object, attempt: Callable[[], T]) -> T | None:
        """`attempt()`, if that works and the subject's code cannot remember having been run."""
        if (proof := Proof(subject)).fault:
            return None
        try:
            with self.once():
                outcome = attempt()
        except _WRONG_SIZE:  # any real error comes again with all the particles
            outcome = None
        if proof.is_current():
            return outcome
        proof.restore()
        return None

    @contextlib.contextmanager
    def once(self) -> Iterator[None]:
        """For a call that will not be repeated, and so does not repay compiling its sums."""
        lasting, self.lasting = self.lasting, False
        try:
            yield
        finally:
            self.lasting = lasting

    @property
    def routes(self) -> dict[str, str]:
        """The route of each subject that was noted."""
        return {subject: route for subject, (_, route) in self.notes.items()}

    def note(self, subject: str, route: str, size: float) -> None:
        """Remember a route. Checks work on samples, so the largest size is the run's own."""
        rank = (size, self.is_recording)
        if subject not in self.notes or rank >= self.notes[subject][0]:
            self.notes[subject] = rank, route

    @contextlib.contextmanager
    def opened(self) -> Iterator["Cache"]:
        """Make this the cache of the code that runs in the block."""
        token = memo.store.set(self)
        try:
            yield self
        finally:
            memo.store.reset(token)


def caching(*, lasting: bool = False) -> contextlib.AbstractContextManager[Cache]:
    """The cache of the run in progress, or else one for this block alone."""
    if isinstance(cache := memo.store.get(), Cache):
        return contextlib.nullcontext(cache)
    return Cache(lasting=lasting).opened()


def cached(solver: Callable[P, T]) -> Callable[P, T]:
    """Give each call of a solver that takes no gradients a cache, as a run has."""

    @functools.wraps(solver)
    def solve(*args: P.args, **kwargs: P.kwargs) -> T:
        with torch.no_grad(), caching(lasting=True):
            return solver(*args, **kwargs)

    return solve
