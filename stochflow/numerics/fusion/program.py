"""Expressions, made ready to run on the machine."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from stochflow.numerics import philox
from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.assembler import Assembly
from stochflow.numerics.fusion.expressions import Node
from stochflow.numerics.fusion.separation import on_the_line

FEWEST_LANES = 16
"""Many replicas with fewer particles than this leave the vectors empty, and torch is faster."""


class Program:
    """Maps the particles' arrays, and the numbers that they share, to their next values.

    `arrays` has an expression for each column of each array, and `size` is N. A program that takes
    only one step may read arrays of other `widths`.
    """

    def __init__(
        self,
        size: int,
        arrays: Sequence[Sequence[Node]],
        shared: Sequence[Node],
        widths: Sequence[int] = (),
    ) -> None:
        widths = widths or [len(columns) for columns in arrays]
        if len({*widths}) == 1 and (flat := on_the_line(widths[0], arrays, shared)):
            size, widths, (arrays, shared) = size * widths[0], [1] * len(widths), flat
        self._size, self._assembly = size, Assembly(widths, arrays, shared)
        assembly, self.sums = self._assembly, self._assembly.sums
        self._keep_pace = len(assembly.passes) > 1 or not all(s.varying for s in assembly.streams)
        draws = (assembly.streams[k].width for op, _, k, *_ in assembly.code if op == m.DRAW)
        self._nanoseconds = size * (0.08 * len(assembly.code) + sum(draws))
        self._layouts = {itemsize: self._layout(itemsize) for itemsize in (4, 8)}

    def _layout(self, itemsize: int) -> tuple[int, np.ndarray]:
        """The lanes of a tile, and the machine's table of streams."""
        # Whole vectors, so that a particle's result does not depend on its place in the tile.
        vector, streams = 256 // itemsize, self._assembly.streams
        registers = self._assembly.passes[:, 3].max()  # with few, a longer tile fits the cache
        tiles = -(-self._size * itemsize // (m.TILE_BYTES * (2 if registers <= 8 else 1)))
        lanes = int(-(-self._size // (tiles * vector)) * vector)
        rooms = (s.width * (lanes if s.varying else 1) + philox.OVERRUN for s in streams)
        *starts, end = 0, *itertools.accumulate(rooms)
        rows = [(start, *stream) for start, stream in zip(starts, streams, strict=True)]
        return lanes, np.array([*rows, (end,) * 7], np.int64)

    def suits(self, replicas: int) -> bool:
        """Whether torch would be no faster, for all that the vectors may be nearly empty."""
        return self._size >= FEWEST_LANES or replicas * len(self._assembly.code) <= 2000

    def numbers(self, inputs: list) -> np.ndarray:
        """The table for some inputs, each a number or a list with one for each step."""
        values = self._assembly.constants + inputs
        if not any(type(value) is list for value in inputs):
            return np.array([values], float)
        return np.stack(np.broadcast_arrays(*(np.array(value, float) for value in values)), -1)

    def __call__(
        self,
        source: np.ndarray,
        numbers: np.ndarray,
        shared: np.ndarray = np.empty((0, 0)),  # noqa: B008
        steps: int = 1,
        keys: tuple[int, ...] = (0, 0, 0, 0),
        scratch: Callable[[int, np.dtype], np.ndarray] = np.empty,
    ) -> np.ndarray:
        """The arrays, flat and end to end as in `source`, after some steps.

        `shared`, with a row for each replica, is updated in place. `keys` is the two words of the
        seed, the first step and the first replica. `scratch` provides the memory between steps.
        """
        assembly, (lanes, streams) = self._assembly, self._layouts[source.itemsize]
        replicas, tiles = len(source) // (self._size * assembly.reads), -(-self._size // lanes)
        sink = np.empty(replicas * self._size * assembly.writes, source.dtype)
        room = replicas * tiles * lanes * assembly.reads
        # Waking a thread pays only if it then has enough to do between two meetings.
        cost = self._nanoseconds * replicas * (min(steps, 5) if self._keep_pace else steps)
        m.run(
            cost if replicas * tiles > 1 else 0,
            assembly.code,
            assembly.passes,
            streams,
            numbers,
            source,
            scratch(room, source.dtype) if steps > 1 else sink,
            sink,
            shared,
            np.empty((replicas, tiles, self.sums)),
            (self._size, assembly.reads, lanes, steps, int(self._keep_pace)),
            keys,
        )
        return sink
