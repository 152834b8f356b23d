"""Prints one pass as a Triton kernel. Its programs share out the tiles of each replica."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from stochflow.compiler.gpu.instructions import F32, F64, I32, I64, Function, Value
from stochflow.compiler.gpu.memory import ARGUMENTS, Memory, Terms
from stochflow.compiler.gpu.tiles import WHOLE_PRODUCT, Tile, factors, tile_for
from stochflow.compiler.graph.buffers import terms_of
from stochflow.compiler.graph.nodes import REDUCTIONS, Node
from stochflow.compiler.graph.operations import FOLDS, elementwise, term_of
from stochflow.compiler.graph.schedule import Loop


class Kernel(NamedTuple):
    """The `source` of a module with one kernel, `run`, for `extent` rows."""

    source: str
    memory: Memory
    tile: Tile
    extent: int
    may_doubt: bool


def printed(loop: Loop, replicas: int, resident: dict[Node, Node | None]) -> Kernel:
    """The kernel of a pass. It takes one step, or several if the state is `resident`."""
    return _Printer(loop, replicas, resident).print()


class _Scope(NamedTuple):
    loop: Loop
    counter: Value | None
    values: dict[Node, Value]


class _Printer:
    def __init__(self, loop: Loop, replicas: int, resident: dict[Node, Node | None]) -> None:
        self.loop, self.tile, self.resident = loop, tile_for(loop, replicas), resident
        self.function = Function()
        self.memory = Memory(self.function, self.tile, replicas)
        self.scopes = [_Scope(Loop(None, None), None, {})]
        self.step, self.tick = self.memory.cursor()
        self._column: Node | None = None  # the axis that now lies across the columns
        self._is_later: Value | None = None  # whether the program has had an earlier tile
        self._totals: dict[Node, Value] = {}  # those that stay in registers until the end

    def print(self) -> Kernel:
        entry, memory = self.function.entry, self.memory
        if self.loop.axis is None:
            self._body(self.loop)
        else:
            self._tiles()
        for statement, values in self._totals.items():
            memory.add_to_total(statement.detail, [], values)
        if (doubt := entry.doubt()) is not None:
            anywhere = f"tl.max({doubt.to(I32)}) > 0" if doubt.shape else doubt
            entry.lines.append(f"tl.store(doubt, 1, {anywhere})")
        types = ARGUMENTS | {name: kind for name, (kind, _) in memory.parameters.items()}
        signature = ", ".join(f"{name}: {kind}" if kind else name for name, kind in types.items())
        head = [
            "import triton\nimport triton.language as tl\n\n",
            f"@triton.jit(do_not_specialize={[name for name in ARGUMENTS if ARGUMENTS[name]]})",
            f"def run({signature}):",
        ]
        source = "\n".join([*head, *(f"    {line}" for line in entry.lines), ""])
        return Kernel(source, memory, self.tile, self.loop.extent, doubt is not None)

    def _tiles(self) -> None:
        function, memory, rows = self.function, self.memory, self.tile.rows
        programs, extent = memory.argument("programs", I32), memory.integer(self.loop.extent)
        own = (memory.program - memory.replica * programs) * rows
        with function.loop(own, extent, programs * rows) as first:
            self._is_later = first > own
            with self._inside(self.loop, self._lanes(first, self.tile.shape(rows), extent)):
                if self.resident:
                    self._steps()
                else:
                    self._body(self.loop)
            if memory.totals:
                function.barrier()

    def _lanes(self, first: Value, shape: tuple[int, ...], extent: Value) -> Value:
        return (first + self.function.ramp(shape)).below(extent)

    @contextlib.contextmanager
    def _inside(self, loop: Loop, index: Value) -> Iterator[None]:
        self.scopes.append(_Scope(loop, index, {}))
        yield
        self.scopes.pop()

    def _steps(self) -> None:
        """Load the particles, take all the steps, and store them."""
        function, memory, row = self.function, self.memory, self.scopes[-1].counter
        assert row
        starts = [
            self.value(load) if load else function.literal(0, store.args[-1].dtype)
            for store, load in self.resident.items()
        ]
        with function.loop(0, "count", 1) as done:
            self.step, self.tick = self.step + done.to(I64), self.tick + done
            held = [function.block.carried(x.spread(row.shape).counted(row.masks)) for x in starts]
            loads = zip(self.resident.values(), held, strict=True)
            self.scopes[-1].values.update({load: value for load, value in loads if load})
            self._body(self.loop)
            stored = [self.value(store.args[-1]) for store in self.resident]
            ends = function.block.update(dict(zip(held, stored, strict=True)))
        function.barrier()  # after an even number of steps, they go where they came from
        for store, value in zip(self.resident, ends, strict=True):
            memory.write(memory.pointer(store.detail, self._terms(store)), value)

    def _body(self, loop: Loop) -> None:
        for inner in loop.loops:
            stores = (x for part in inner.within() for x in part.statements if x.op == "store")
            fills_table = any(store.detail.buffer.role == "local" for store in stores)
            if fills_table:
                self.function.barrier()
            self._loop(inner)
            if fills_table:
                self.function.barrier()
        for statement in loop.statements:
            if statement not in self.resident:
                self._statement(statement)

    def _loop(self, loop: Loop) -> None:
        assert self.loop.axis
        if (
            self.tile.depth
            and self._column
            and (pairs := factors(loop, self.loop.axis, self._column))
        ):
            return self._products(loop, pairs)
        function, extent = self.function, self.memory.integer(loop.extent)
        goals = [goal for goal in loop.goals if goal.op in REDUCTIONS]
        is_across, width = loop in self.tile.across, self.tile.columns
        with function.loop(0, extent, width if is_across else 1) as first:
            outer, self._column = self._column, loop.axis if is_across else self._column
            with self._inside(loop, self._lanes(first, (1, width), extent) if is_across else first):
                self._body(loop)
                terms = [term_of(goal, self.value) for goal in goals]
            folds = [
                function.block.fold(x, *FOLDS[g.op]) for x, g in zip(terms, goals, strict=True)
            ]
            self._column = outer
        for goal, result in zip(goals, folds, strict=True):
            self.scopes[-1].values[goal] = result.reduced(goal.op, 1) if is_across else result

    def _products(self, loop: Loop, pairs: list[tuple[Node, Node]]) -> None:
        """Sums on the tensor cores. A short one needs no loop, so its left factor is read once."""
        function, values = self.function, self.scopes[-1].values
        zeros = function.literal(0, loop.goals[0].dtype).spread((self.tile.rows, self.tile.columns))
        if loop.extent <= WHOLE_PRODUCT:
            first, depth = function.literal(0, I32), 1 << (loop.extent - 1).bit_length()
            for goal, pair in zip(loop.goals, pairs, strict=True):
                before = zeros.to(goal.dtype).counted(self._masks(goal))
                values[goal] = self._dot(loop, pair, first, depth, before)
            return
        with function.loop(0, self.memory.integer(loop.extent), self.tile.depth) as first:
            for goal, pair in zip(loop.goals, pairs, strict=True):
                before = function.block.carried(zeros.to(goal.dtype).counted(self._masks(goal)))
                after = self._dot(loop, pair, first, self.tile.depth, before)
                values[goal] = function.block.update({before: after})[0]

    def _dot(
        self, loop: Loop, pair: tuple[Node, Node], first: Value, depth: int, before: Value
    ) -> Value:
        """Add `depth` terms of a product. In float32, three products of 11 bits make up one."""
        extent, (rows, columns) = self.memory.integer(loop.extent), before.shape

        def operand(factor: Node, shape: tuple[int, int]) -> Value:
            with self._inside(loop, index := self._lanes(first, shape, extent)):
                value = self.value(factor)
            is_zero_beyond = factor.op == "load" and loop.axis in factor.axes
            return value if is_zero_beyond else index.masks[0].where(value, 0)

        a = operand(pair[0], (1, depth)).spread((rows, depth))
        b = operand(pair[1], (depth, 1)).spread((depth, columns))
        how = 'input_precision="tf32x3"' if a.single else "out_dtype=tl.float64"
        text = f"tl.dot({a}, {b}, {before}, {how})"
        return self.function.block.emit(text, a.dtype, before.shape, before.masks)

    def _masks(self, node: Node) -> list[Value]:
        """The masks of the loops that a node varies with."""
        indices = (scope.counter for scope in self.scopes if scope.loop.axis in node.axes)
        return [mask for index in indices if index for mask in index.masks]

    def _terms(self, node: Node) -> Terms:
        return [(atom, coefficient, self._atom(atom)) for atom, coefficient in terms_of(node)]

    def _atom(self, atom: Node) -> Value:
        """An integer, in as few bits as will hold it."""
        counters = {"replica": self.memory.replica, "tick": self.tick}
        index = next(
            (scope.counter for scope in self.scopes[::-1] if scope.loop.axis is atom), None
        )
        return index or counters.get(atom.op) or self.value(atom)

    def _statement(self, node: Node) -> None:
        value, memory = self.value(node.args[-1]), self.memory
        if node.op == "require":
            (~value).doubt()
        elif node.op == "store":
            if node.detail.buffer.role == "local":
                is_entry = any(atom is self._column for atom, _ in terms_of(node))
                memory.reserve(
                    node.detail.buffer, per_pair=self._column in node.axes and not is_entry
                )
            memory.write(memory.pointer(node.detail, self._terms(node)), value)
        elif node.detail.coefficients:
            memory.add_to_total(node.detail, self._terms(node), value, self._is_later)
        else:
            term = value if value.is_real else value.to(F64)
            self._totals[node] = self.function.block.fold(term, *FOLDS[node.detail.buffer.source])

    def value(self, node: Node) -> Value:
        """The value of a node, computed in the outermost loop that it can be."""
        for scope in reversed(self.scopes):
            if scope.loop.axis in node.axes:
                break
        if node not in scope.values:
            source = scope.loop.recalled.get(node, node)
            is_local = source.op == "load" and source.detail.buffer.role == "local"
            value = self._computed(source)
            scope.values[node] = value.counted(self._masks(node)) if is_local else value
        return scope.values[node]

    def _computed(self, node: Node) -> Value:
        op, memory = node.op, self.memory
        if op == "load" and node.detail.buffer.role == "noise":
            return memory.noise(node.detail, self._terms(node), self.step, self.tick)
        if op == "load":
            pointer = memory.pointer(node.detail, self._terms(node))
            return memory.read(pointer, node.dtype, changes=node.detail.buffer.role == "local")
        if op == "constant":
            return memory.constant(node.detail, node.dtype)
        if op in ("axis", "replica", "tick"):
            return self._atom(node).to(I64)
        return self._by_hardware(node) or elementwise(node, self.value)

    def _by_hardware(self, node: Node) -> Value | None:
        """What a GPU has an instruction of its own for, which is good to a few last places."""
        first, last = node.args[0], node.args[-1]
        if node.op == "exp" and node.dtype is F32:
            return (self.value(first) * math.log2(math.e)).apply("exp2")
        if node.op != "div":
            return None
        if first.op == "constant" and first.detail == 1:
            return self.value(last.args[0]).apply("rsqrt") if last.op == "sqrt" else None
        return self.value(first).apply("div_rn", self.value(last)) if node.dtype is F32 else None
