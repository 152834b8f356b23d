"""Makes the numbers that users' code draws from torch's own generator follow a run's seed."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")

# The generator on the CPU keeps 32 bits of a seed. An odd stride repeats none in 2³² steps.
_STRIDE = 0x9E3779B1

_lock = threading.RLock()
_runs: list[int] = []
"""The thread of each run in progress."""
_callers_states: dict[torch.Generator, torch.Tensor] = {}


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    return [torch.default_generator, torch.cuda.default_generators[device.index]]


@contextlib.contextmanager
def borrowed_generators(device: torch.device) -> Iterator[None]:
    """Puts the caller's generators back as they were, once the last run in progress ends."""
    with _lock:
        for generator in _generators(device):
            _callers_states.setdefault(generator, generator.get_state())
        _runs.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _runs.remove(threading.get_ident())
            while _callers_states and not _runs:
                generator, state = _callers_states.popitem()
                generator.set_state(state)


@contextlib.contextmanager
def private_generator() -> Iterator[torch.Generator]:
    """torch's generator on the CPU, for this thread alone, and put back afterwards."""
    with _lock, torch.random.fork_rng(devices=[]):
        yield torch.default_generator


def _forget_other_threads() -> None:
    """A forked process has one thread, and must not wait for the rest."""
    global _lock
    _lock = threading.RLock()
    _runs[:] = [thread for thread in _runs if thread == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


class Seeded:
    """Calls functions with torch's generators set by a seed, the name of a stream and a step.

    Threads share those generators, so calls that draw take turns. A stream whose first call drew
    nothing runs freely, and is seeded only while its run is the only one. A `frozen` stream has
    the same numbers at every step.
    """

    def __init__(
        self, stream: str, seed: int, first_replica: int, device: torch.device, frozen: bool = False
    ) -> None:
        key = hashlib.sha256(repr((stream, seed, first_replica)).encode()).digest()
        self._origin, self._generators = int.from_bytes(key[:7]), _generators(device)
        self._stride = 0 if frozen else _STRIDE
        self.draws: bool | None = None

    def __call__(self, step: int, function: Callable[..., T], *arguments: Any) -> T:
        with _lock:
            if self.draws is not False or len(_runs) == 1:
                for generator in self._generators:
                    generator.manual_seed(self._origin + step * self._stride)
            if self.draws:
                return function(*arguments)
            if self.draws is None:
                return self._first_call(function, arguments)
        return function(*arguments)

    def _first_call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        before = [generator.get_state().numpy() for generator in self._generators]
        outcome = function(*arguments)
        after = [generator.get_state().numpy() for generator in self._generators]
        self.draws = not all(map(np.array_equal, before, after))
        return outcome
