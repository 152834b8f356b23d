"""How a pass reaches its numbers: its table of parameters, its buffers and its scratch space.

Whatever may differ between two runs of one model is a parameter: addresses, lengths and the
model's own numbers. So a sweep over those finds its machine code already made.
"""

import struct
from collections.abc import Hashable
from typing import Any, NamedTuple

import attrs
import numpy as np
import torch

from stochflow.compiler.cpu.instructions import BOOL, BYTE, F64, I32, I64, POINTER, Function, Value
from stochflow.compiler.graph.buffers import LANES, Address, Buffer, padded, within_replica
from stochflow.compiler.graph.nodes import Node
from stochflow.numerics.philox import OVERRUN

Terms = list[tuple[Node, int, Value]]
"""The atoms of an address, with their coefficients and values."""

_LINE = 64  # bytes
_INTERLEAVED = 4  # coordinates


def aligned_zeros(size: int, dtype: torch.dtype) -> np.ndarray:
    """Zeros that start on a cache line. A vector may be read from any of them."""
    kind = np.dtype(str(dtype).removeprefix("torch."))
    memory = np.zeros(size + LANES + _LINE, kind)
    return memory[-memory.ctypes.data % _LINE // kind.itemsize :][: size + LANES]


@attrs.define(eq=False)
class Window:
    """The noise that a task needs: from `low` before its first particle's to `high` past its
    last one's, with `stride` numbers for each. The driver puts it `place` bytes into the scratch.
    """

    buffer: Buffer
    stride: int
    low: int
    high: int
    place: int = 0


class Touch(NamedTuple):
    """A load or a store, and whether it keeps to the particle and the replica in hand."""

    buffer: Buffer
    own_particle: bool
    own_replica: bool


class Memory:
    """`parameters` holds integers, `(buffer, offset)` for an address, and windows."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.parameters: list[Any] = []
        self.windows: dict[tuple[Buffer, int], Window] = {}
        self.totals: dict[Buffer, int] = {}
        self.scratch = 0
        self.touches: list[Touch] = []
        self._values: dict[Hashable, Value] = {}
        self._places: dict[Buffer, int] = {}
        self.row: Value | None = None  # the first particle of the vector in hand
        self.lanes: Value | None = None  # the particle of each lane
        self.active: Value | None = None  # the lanes that lie before the end

    def _parameter(self, key: Hashable, entry: Any, dtype: Any) -> Value:
        if key not in self._values:
            slot = self.function.argument("table", POINTER).step(len(self.parameters), I64)
            self.parameters.append(entry)
            kind = Value("", dtype, False, slot.block).type
            self._values[key] = slot.block.emit(f"load {kind}, {slot}", dtype, False)
        return self._values[key]

    def integer(self, number: int) -> Value:
        """An integer, which is a literal unless it is large enough to be a number of particles."""
        if abs(number) < LANES:
            return self.function.literal(number, I64)
        return self._parameter(number, number, I64)

    def constant(self, number: Any, dtype: torch.dtype) -> Value:
        """A number of the model."""
        if dtype is I64:
            return self.integer(number)
        if not dtype.is_floating_point or number in (0, 1, -1):
            return self.function.literal(number, dtype)
        code = struct.pack("d", number) if dtype is F64 else struct.pack("ff", number, number)
        return self._parameter(code, struct.unpack("q", code)[0], dtype)

    def reserve(self, size: int) -> int:
        """The place of so many more bytes of scratch space."""
        place, self.scratch = self.scratch, self.scratch + -(-size // _LINE) * _LINE
        return place

    def _in_scratch(self, buffer: Buffer, dtype: Any, offset: int, terms: Terms) -> Value:
        """A local table or a total has a vector for each entry."""
        lanes = self.function.lanes
        if buffer not in self._places:
            self._places[buffer] = self.reserve(buffer.size * lanes * dtype.itemsize)
        start = self._parameter(buffer, self._places[buffer], I64)
        pointer = self.function.argument("scratch", POINTER).step(start, BYTE)
        return self._along(pointer, dtype, terms, lanes).step(offset * lanes, dtype)

    def _along(self, pointer: Value, dtype: Any, terms: Terms, scale: int = 1) -> Value:
        """Outer loops' terms come first, so that their part is computed outside the inner ones."""
        for _, coefficient, value in sorted(terms, key=lambda x: (x[2].wide, x[2].block.depth)):
            factor = coefficient * scale
            pointer = pointer.step(value if factor == 1 else value * self.integer(factor), dtype)
        return pointer

    def _pointer(self, address: Address, terms: Terms) -> Value:
        buffer, offset = address.buffer, address.offset
        near = offset if buffer.role == "outside" and buffer.size < 2**12 else offset % LANES
        start = self._parameter((buffer, offset - near), (buffer, offset - near), POINTER)
        return self._along(start, buffer.dtype, terms).step(near, buffer.dtype)

    def _split(self, address: Address, terms: Terms) -> tuple[int, Terms]:
        """The coefficient of the particle, and the other terms."""
        stride = sum(coefficient for _, coefficient, value in terms if value is self.lanes)
        rest = [term for term in terms if term[2] is not self.lanes]
        if layout := address.buffer.layout:
            pitch = 1 if layout.lane is None else padded(layout.shape[layout.lane])
            steps = (address.offset, *(coefficient for _, coefficient, _ in rest))
            own_particle = stride == 1 and not any(step % pitch for step in steps)
            own_replica = layout.by_replica and any(
                (x.op, c) == ("replica", layout.strides[0]) for x, c, _ in rest
            )
            self.touches.append(Touch(address.buffer, own_particle, own_replica))
        return stride, rest

    def load(self, address: Address, terms: Terms, block: Any) -> Value:
        """The numbers at an address, read in `block`."""
        buffer, dtype = address.buffer, address.buffer.dtype
        if buffer.role == "local":
            return self._read(self._in_scratch(buffer, dtype, address.offset, terms), dtype, block)
        if buffer.role == "noise":
            return self._noise(address, terms, block)
        stride, rest = self._split(address, terms)
        if stride not in (0, 1) or any(value.wide for *_, value in rest):
            return self._gather(self._pointer(address, terms), dtype, block)
        if not stride:
            return self._read(self._pointer(address, rest), dtype, block, wide=False)
        pointer = self._pointer(address, rest).step(self.row, dtype)
        if buffer.role == "outside":  # its rows are not padded
            return self._masked("load", "p0", pointer, self.active, dtype, block)
        return self._read(pointer, dtype, block)

    def _read(self, pointer: Value, dtype: Any, block: Any, wide: bool = True) -> Value:
        kind = Value("", BYTE if dtype is BOOL else dtype, wide, block)
        value = block.emit(f"load {kind.type}, {pointer}, align 1", kind.dtype, wide, once=False)
        return value.differs(0) if dtype is BOOL else value

    def _gather(self, pointers: Value, dtype: Any, block: Any) -> Value:
        everywhere = self.function.literal(-1, BOOL).widened()
        return self._masked(
            "gather", f"v{self.function.lanes}p0", pointers, everywhere, dtype, block
        )

    def _masked(self, how: str, space: str, at: Value, mask: Any, dtype: Any, block: Any) -> Value:
        zeros = self.function.literal(0, BYTE if dtype is BOOL else dtype).widened()
        operands = at, self.function.literal(zeros.dtype.itemsize, I32), mask, zeros
        name = f"masked.{how}.{zeros.suffix}.{space}"
        value = self.function.intrinsic(name, zeros, *operands, block=block)
        return value.differs(0) if dtype is BOOL else value

    def _noise(self, address: Address, terms: Terms, block: Any) -> Value:
        buffer, dtype = address.buffer, address.buffer.dtype
        terms = within_replica(buffer, terms)
        stride, rest = self._split(address, terms)
        if stride < 0 or any(value.wide for *_, value in rest):
            stride, rest = 0, terms
        reaches = [coefficient * (atom.extent - 1) for atom, coefficient, _ in rest]
        low, high = (address.offset + sum(f(0, x) for x in reaches) for f in (min, max))
        window = self.windows.setdefault((buffer, stride), Window(buffer, stride, low, high))
        window.low, window.high = min(window.low, low // 4 * 4), max(window.high, high)
        start = self._parameter(window, window, I64)
        pointer = self.function.argument("scratch", POINTER).step(start, BYTE)
        if stride:
            pointer = pointer.step(
                (self.row - self.function.argument("first", I64)) * stride, dtype
            )
        origin = self._along(pointer, dtype, rest)
        pointer = origin.step(address.offset, dtype)
        if pointer.wide:
            return self._gather(pointer, dtype, block)
        if stride <= 1:
            return self._read(pointer, dtype, block, wide=bool(stride))
        if (
            stride <= _INTERLEAVED
        ):  # one long load, which the other coordinates share, and a shuffle
            lanes, skipped = self.function.lanes, address.offset % stride if not rest else 0
            kind = f"<{lanes * stride} x {Value('', dtype, False, block).type}>"
            row = block.emit(
                f"load {kind}, {origin.step(address.offset - skipped, dtype)}, align 1", dtype, True
            )
            picks = ", ".join(f"i32 {skipped + lane * stride}" for lane in range(lanes))
            return block.emit(
                f"shufflevector {kind} {row.name}, {kind} poison, <{lanes} x i32> <{picks}>",
                dtype,
                True,
            )
        vector = Value("poison", dtype, True, block)
        for lane in range(self.function.lanes):
            number = self._read(pointer.step(lane * stride, dtype), dtype, block, wide=False)
            vector = block.emit(f"insertelement {vector}, {number}, i64 {lane}", dtype, True)
        return vector

    def place_windows(self, chunk: int) -> None:
        """Reserve the noise's space, for tasks of so many particles."""
        for window in self.windows.values():
            count = window.stride * chunk + window.high - window.low + 1 + OVERRUN
            window.place = self.reserve(count * window.buffer.dtype.itemsize)

    def store(self, address: Address, terms: Terms, value: Value) -> None:
        """Write a value, in the innermost open block."""
        buffer, dtype = address.buffer, address.buffer.dtype
        if buffer.role == "local":
            pointer, wide = self._in_scratch(buffer, dtype, address.offset, terms), True
        else:
            stride, rest = self._split(address, terms)
            pointer, wide = self._pointer(address, rest), bool(stride)
            pointer = pointer.step(self.row, dtype) if wide else pointer
        value = value.convert("zext", BYTE) if dtype is BOOL else value
        self.function.block.lines.append(f"store {value.widened(wide)}, {pointer}, align 1")

    def set_aside(self, value: Value, turn: Value, turns: int) -> int:
        """Store a value at each of so many turns of a loop, and give the place of them all."""
        place = self.reserve(turns * self.function.lanes * value.dtype.itemsize)
        self.function.block.lines.append(
            f"store {value}, {self._aside(place, turn, value)}, align 1"
        )
        return place

    def taken_back(self, place: int, turn: Value, like: Value) -> Value:
        """What was set aside at this turn of an earlier loop."""
        return self._read(self._aside(place, turn, like), like.dtype, turn.block, like.wide)

    def _aside(self, place: int, turn: Value, like: Value) -> Value:
        start = self.function.argument("scratch", POINTER).step(place, BYTE)
        return start.step(turn * self.function.lanes, like.dtype)

    def accumulators(self, address: Address, terms: Terms) -> Value:
        """The pointer to a total's running values, one for each lane."""
        buffer = address.buffer
        pointer = self._in_scratch(buffer, F64, address.offset, terms)
        self.totals[buffer] = self._places[buffer]
        return pointer

    def update(self, pointer: Value, change: Any) -> None:
        """Apply a function to the vector of float64 at a pointer."""
        block = self.function.block
        block.lines.append(f"store {change(self._read(pointer, F64, block))}, {pointer}, align 1")
