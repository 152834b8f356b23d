"""How a kernel reaches its numbers: its parameters, its buffers and its scratch space.

Whatever may differ between two runs of one model is a parameter: addresses, lengths and the
model's own numbers. So a sweep over those finds its kernels already built.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from stochflow.compiler.gpu import noise
from stochflow.compiler.gpu.instructions import (
    I32,
    I64,
    POINTER,
    TYPES,
    Function,
    Value,
    all_of,
    expression,
)
from stochflow.compiler.gpu.tiles import Tile
from stochflow.compiler.graph.buffers import LANES, Address, Buffer, within_replica
from stochflow.compiler.graph.nodes import Node
from stochflow.compiler.graph.operations import FOLDS

Terms = list[tuple[Node, int, Value]]
"""The atoms of an address, with their coefficients and values."""

ARGUMENTS = {
    "later": "tl.int32",
    "ticks": "tl.int32",
    "count": "tl.int32",
    "key0": "tl.int64",
    "key1": "tl.int64",
    "first_replica": "tl.int64",
    "programs": "tl.int32",
    "cursor": None,
    "doubt": None,
    "partials": None,
}
"""What every kernel is given, with the types of the numbers. It takes `count` steps, from the step
that is `later` than the `cursor`'s and from the tick that is `ticks` past the cursor's. Each
replica has so many `programs`, and each of those leaves its totals among the `partials`."""

_MAX_PARAMETERS = 400  # a launch has room for 4 KB


class Scratch(NamedTuple):
    """The room that a program needs for a local table."""

    size: int
    dtype: torch.dtype


class Memory:
    """`parameters` gives the type and the entry of each name: a number, a buffer or scratch space.

    `totals` holds the first entry of each total among the partial ones.
    """

    def __init__(self, function: Function, tile: Tile, replicas: int) -> None:
        self.function, self.tile, self._replicas = function, tile, replicas
        self.parameters: dict[str, tuple[str | None, Any]] = {}
        self.totals: dict[Buffer, int] = {}
        self.program = function.entry.emit("tl.program_id(0)", I32)
        self.replica = self.program / self.argument("programs", I32)
        self._values: dict[Hashable, Value] = {}
        self._tables: dict[Buffer, tuple[Value, int]] = {}

    def argument(self, name: str, dtype: Any) -> Value:
        """One of the kernel's arguments."""
        if dtype is POINTER:
            return Value(name, POINTER, self.function.entry)
        return self.function.entry.emit(f"tl.full([], {name}, {TYPES[dtype]})", dtype)

    def _parameter(self, key: Hashable, entry: Any, dtype: Any) -> Value:
        if key not in self._values:
            name = f"p{len(self.parameters)}"
            self.parameters[name] = TYPES.get(dtype), entry
            self._values[key] = self.argument(name, dtype)
        return self._values[key]

    def integer(self, number: int, dtype: torch.dtype = I32) -> Value:
        """An integer, which is a literal unless it is large enough to be a number of particles."""
        if not LANES <= abs(number) < 2**31 or len(self.parameters) > _MAX_PARAMETERS:
            return self.function.literal(number, dtype)
        return self._parameter(number, number, I32).to(dtype)

    def constant(self, number: Any, dtype: torch.dtype) -> Value:
        """A number of the model."""
        if dtype is I64:
            return self.integer(number, I64)
        is_plain = dtype.is_floating_point and 0 < abs(number) < torch.inf and abs(number) != 1
        if not is_plain or len(self.parameters) > _MAX_PARAMETERS:
            return self.function.literal(number, dtype)
        return self._parameter((number, dtype), number, dtype)

    def cursor(self) -> tuple[Value, Value]:
        """The number and the tick of the first step."""
        cursor = self.argument("cursor", POINTER)
        step, tick = self.read(cursor, I64), self.read(_moved(cursor, self.integer(1)), I64)
        return step + self.argument("later", I64), tick.to(I32) + self.argument("ticks", I32)

    def _along(self, start: Value, address: Address, terms: Terms, scale: int = 1) -> Value:
        """Outer loops' terms come first, so that their part is computed outside the inner ones."""
        kind = I32 if address.buffer.size * scale < 2**31 else I64
        pointer = _moved(start, self.integer(address.offset * scale, kind))
        for _, coefficient, value in sorted(terms, key=lambda x: (x[2].block.depth, x[2].shape)):
            index, factor = value.to(kind), coefficient * scale
            pointer = _moved(pointer, index if factor == 1 else index * self.integer(factor, kind))
        return pointer

    def pointer(self, address: Address, terms: Terms) -> Value:
        """Where the numbers at an address lie."""
        buffer = address.buffer
        if buffer.role == "local":
            start, scale = self._tables[buffer]
            return self._along(start, address, terms, scale)
        return self._along(self._parameter(buffer, buffer, POINTER), address, terms)

    def reserve(self, buffer: Buffer, *, per_pair: bool) -> None:
        """Give each row, or each row and column, its own copy of a local table.

        Neighbouring threads get neighbouring addresses, whether they differ in the copy or in the
        entry that they ask for.
        """
        tile, ramp = self.tile, self.function.ramp
        lane, lanes = ramp(tile.shape(tile.rows)), tile.rows
        if per_pair:
            lane, lanes = lane * tile.columns + ramp((1, tile.columns)), lanes * tile.columns
        size = -(-buffer.size // LANES) * LANES
        start = self._parameter(buffer, Scratch(size * lanes, buffer.dtype), POINTER)
        start = _moved(start, self.program.to(I64) * self.integer(size, I64) * lanes)
        if tile.across and not per_pair:
            self._tables[buffer] = _moved(start, lane * self.integer(size)), 1
        else:
            self._tables[buffer] = _moved(start, lane), lanes

    def read(self, pointer: Value, dtype: torch.dtype, *, changes: bool = False) -> Value:
        """The numbers at a pointer. Those that the kernel `changes` are read here and now."""
        mask = f", {all_of(pointer.masks)}, 0" if pointer.masks else ""
        if not changes:
            return expression(f"tl.load({pointer}{mask})", dtype, pointer)
        value = self.function.block.variable(dtype, pointer.shape, pointer.masks)
        self.function.block.lines.append(f"{value} = tl.load({pointer}{mask})")
        return value

    def write(self, pointer: Value, value: Value) -> None:
        """Store a value, in the innermost open block."""
        mask = f", {all_of(pointer.masks)}" if pointer.masks else ""
        self.function.block.lines.append(f"tl.store({pointer}, {value}{mask})")

    def noise(self, address: Address, terms: Terms, step: Value, tick: Value) -> Value:
        """The random numbers at an address."""
        buffer, stream = address.buffer, address.buffer.source
        if stream.steps:
            step = self.read(
                _moved(self._parameter(stream.steps, stream.steps, POINTER), tick), I64
            )
        row = noise.Row(
            (self.argument("key0", I64), self.argument("key1", I64)),
            stream.identity,
            step * stream.pieces + stream.piece,
            self.argument("first_replica", I64) + self.replica.to(I64),
            stream.normal,
            buffer.dtype,
        )
        within = [(value.to(I64), c) for _, c, value in within_replica(buffer, terms)]
        return row.number(within, address.offset)

    def add_to_total(
        self, address: Address, terms: Terms, values: Value, is_later: Value | None = None
    ) -> None:
        """Combine some rows' values into this program's total, which a later tile adds to."""
        buffer, op = address.buffer, address.buffer.source
        self.totals.setdefault(buffer, sum(total.size for total in self.totals) // self._replicas)
        entry = self.integer(self.totals[buffer] + address.offset)
        for _, coefficient, value in terms:
            entry = entry + value * self.integer(coefficient)
        entry = entry * self.function.entry.emit("tl.num_programs(0)", I32) + self.program
        start, combine = FOLDS[op]
        values = all_of(values.masks).where(values, start) if values.masks else values
        part = values.to(buffer.dtype).reduced(op, 0)
        pointer = _moved(self.argument("partials", POINTER), entry).spread(part.shape)
        if is_later is not None:
            before = self.read(pointer, buffer.dtype, changes=True)
            part = combine(is_later.where(before, start), part)
            self.function.barrier()
        self.write(pointer, part)


def _moved(pointer: Value, by: Value) -> Value:
    return expression(f"{pointer} + {by}", POINTER, pointer, by)
