"""Draws the random numbers of a run ahead of the compiled loop, which reads them in order."""

import functools
from collections.abc import Hashable

import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.network.model.distributions.base import RandomTime
from stochflow_rbm.network.model.traffic import Draw
from stochflow_rbm.network.solvers.simulation.records import SLICE, TAPE, Tapes

MARGIN = 4 * SLICE
"""The most values that one slice of events can take from one tape."""
SHORTEST, USUAL, MOST = 4 * MARGIN, 2**17, 2**22
"""The length of a tape at least, and of all together as a rule and at most."""


class Recorder:
    """Collects the sequences that a run needs, and keeps their tapes filled."""

    def __init__(self, rng: np.random.Generator, choices: float) -> None:
        """Tape 0 holds the uniform numbers, for so many `choices` per unit of time."""
        self.rng = rng
        self._draws: list[Draw] = [rng.random]
        self._rates, self._known = [choices], dict[Hashable, int]()

    def add(self, draw: Draw, rate: float) -> int:
        """A new tape, from which `rate` values are read per unit of time."""
        self._draws.append(draw)
        self._rates.append(rate)
        return len(self._draws) - 1

    def tape_of(self, time: RandomTime, rate: float) -> int:
        """The tape of a distribution. Equal ones share it."""
        key: Hashable = time
        try:
            hash(key)
        except TypeError:
            key = id(time)
        if key not in self._known:
            self._known[key] = self.add(functools.partial(time.sample, self.rng), 0.0)
        self._rates[self._known[key]] += rate
        return self._known[key]

    def tapes(self) -> Tapes:
        """Full tapes, with lengths in proportion to their use, so that they run out together."""
        total = np.clip(2048 * len(self._draws), USUAL, MOST)
        lengths = SHORTEST + (total * np.array(self._rates) / sum(self._rates)).astype(int)
        self._ends = lengths.cumsum() + 1
        self._starts = self._ends - lengths
        heads = np.zeros(len(lengths), TAPE)
        heads["cursor"], heads["limit"] = self._ends - 1, self._ends - 1 - MARGIN
        tapes = Tapes(np.zeros(self._ends[-1]), heads)
        self.refill(tapes)
        return tapes

    def refill(self, tapes: Tapes) -> None:
        """Top up the tapes that are half used. A cursor points at the last value that was read."""
        cursors = tapes.heads["cursor"]
        for n in np.flatnonzero(2 * cursors >= self._starts + self._ends).tolist():
            tape = tapes.values[self._starts[n] : self._ends[n]]
            used = int(cursors[n]) + 1 - self._starts[n]
            fresh = np.asarray(self._draws[n](used), float)
            if fresh.shape != (used,) or not (fresh.min() >= 0 and fresh.max() < np.inf):
                raise InputError(
                    "a distribution's sample(rng, size) must give that many finite times, none of "
                    f"them negative; got {fresh!r:.80}"
                )
            tape[:-used], tape[-used:] = tape[used:], fresh
            cursors[n] = self._starts[n] - 1


class Drifting:
    """Constant gaps with a rare random pause, so that clockwork streams try every offset.

    The pauses grow rarer as the run goes on, and with them their effect on the load.
    """

    FIRST, PAUSES = 256, 1024

    def __init__(self, gap: float, rng: np.random.Generator) -> None:
        self._gap, self._rng, self._drawn, self._next = gap, rng, 0, 0

    def __call__(self, size: int) -> np.ndarray:
        gaps = np.full(size, self._gap)
        while self._next < self._drawn + size:
            gaps[self._next - self._drawn] *= 1 + self._rng.random()
            self._next += max(self.FIRST, self._next // self.PAUSES)
        self._drawn += size
        return gaps
