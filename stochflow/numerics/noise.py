"""The randomness of a run, keyed by seed, stream, replica, step and particle."""

import copy
import functools
import math
import operator
import zlib
from typing import Any

from torch import Tensor

from stochflow.errors import InputError
from stochflow.numerics.philox import draw
from stochflow.validation import whole

MAX_STEPS = 2**32 - 1
_AHEAD_CPU, _AHEAD_GPU = 2**17, 2**24  # numbers drawn at once, which spreads the cost of a call


def valid_seed(seed: int) -> int:
    """`seed` as an int of at most 64 bits."""
    if whole("seed", seed, least=0) >= 2**64:
        raise InputError(f"seed must be below 2**64, got {seed}")
    return int(seed)


@functools.cache
def stream_id(stream: str | int, normal: bool) -> int:
    """The word of the counter that keeps this stream apart from all others."""
    return 2 * zlib.crc32(repr(stream).encode()) % 2**32 + normal


class Noise:
    """Random numbers for particles shaped as `like`, `[..., N, d]`, at the current `step`.

    A stream gives the same numbers however often it is asked within a step, and different
    streams are independent. The Brownian motion has `width` coordinates, d by default. It is
    built from `substeps` pieces a step, so runs with equal `dt / substeps` share one path. If it
    `joins_all_streams`, the other normal streams are built in that way too.
    """

    joins_all_streams = False

    def __init__(
        self,
        seed: int,
        like: Tensor,
        dt: float = 1.0,
        *,
        width: int | None = None,
        substeps: int = 1,
        first_replica: int = 0,
    ) -> None:
        self.seed, self.dt, self.substeps = valid_seed(seed), dt, substeps
        self.step = 0
        self.batch, self.shape = tuple(like.shape[:-2]), tuple(like.shape[-2:])
        self.like = like.detach().new_empty(0)
        self.replicas = range(first_replica, first_replica + math.prod(self.batch))
        self._brownian = (self.shape[0], width or self.shape[1])
        self._drawn: dict[tuple, tuple[int, tuple[Tensor, ...]]] = {}

    def at(self, step: int) -> "Noise":
        """The same noise at another step."""
        twin = copy.copy(self)
        twin.step, twin._drawn = step, {}
        return twin

    def fresh(self, particles: int) -> "Noise":
        """The noise of the first `particles`, with its own `step`."""
        twin = copy.copy(self)
        twin.shape, twin._brownian = (particles, self.shape[1]), (particles, self._brownian[1])
        twin._drawn = {}
        return twin

    def normal(self, stream: str | int = 0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Standard normal numbers, `[..., N, d]` or `[..., *shape]`."""
        pieces, shape = (
            self.substeps if self.joins_all_streams else 1,
            self.shape if shape is None else shape,
        )
        return self._joined(stream, tuple(shape), pieces).clone()

    def uniform(self, stream: str | int = 0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Uniform numbers inside (0, 1), one per particle: `[..., N]`, or `[..., *shape]`."""
        shape = self.shape[:1] if shape is None else shape
        return self._at(stream, shape, False).clone()

    def increment(self) -> Tensor:
        """W(t + dt) − W(t), of shape `[..., N, width]`."""
        return self.unit_increment() * self.dt**0.5

    def unit_increment(self) -> Tensor:
        """`increment() / √dt`, without a copy: do not change it in place."""
        return self._joined("brownian", self._brownian, self.substeps)

    def _joined(self, stream: str | int, shape: tuple[int, ...], pieces: int) -> Tensor:
        parts = [self._at(stream, shape, True, pieces, k) for k in range(pieces)]
        return (
            parts[0] if pieces == 1 else functools.reduce(operator.add, parts) / math.sqrt(pieces)
        )

    def integral(self) -> Tensor:
        """∫ (W(s) − W(t)) ds over the step, on the same path as `increment`."""
        total: Any = 0.0
        for k in range(self.substeps):
            total = total + (self.substeps - k - 0.5) * self._piece("brownian", k)
            total = total + self._piece("brownian area", k) / math.sqrt(12)
        return total * (self.dt / self.substeps) ** 1.5

    def _piece(self, stream: str, k: int) -> Tensor:
        return self._at(stream, self._brownian, True, self.substeps, k)

    def _at(
        self, stream: str | int, shape: tuple[int, ...], normal: bool, pieces: int = 1, k: int = 0
    ) -> Tensor:
        """The numbers for piece k of this step."""
        key, step = (stream, shape, normal), self.step * pieces + k
        first, block = self._drawn.get(key, (0, ()))
        if not first <= step < first + len(block):
            size = math.prod(shape)
            room = (_AHEAD_CPU if self.like.is_cpu else _AHEAD_GPU) // (size * len(self.replicas))
            first, ahead = step, max(1, min(room, 4 * len(block), 256))
            self._drawn[key] = (step, block := ())  # free the old block before drawing the next
            identity, steps = stream_id(stream, normal), range(step, step + ahead)
            numbers = draw(self.seed, identity, steps, self.replicas, size, normal, self.like)
            block = numbers.reshape(ahead, *self.batch, *shape).unbind()
            self._drawn[key] = (first, block)
        return block[step - first]
