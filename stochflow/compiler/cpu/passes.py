"""Prints one pass as an LLVM function, which handles a range of particles for one step.

The particles lie across the lanes of a vector. Every other axis is an ordinary loop.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from stochflow.compiler.cpu import fission, machine
from stochflow.compiler.cpu.instructions import BOOL, F32, F64, I64, Block, Function, Value
from stochflow.compiler.cpu.memory import Memory, Terms
from stochflow.compiler.graph.buffers import LANES, terms_of
from stochflow.compiler.graph.nodes import REDUCTIONS, Node
from stochflow.compiler.graph.operations import FOLDS, elementwise, term_of
from stochflow.compiler.graph.schedule import Loop

_ARGUMENTS = "ptr %table, ptr %scratch, i64 %replica, i64 %tick, i64 %first, i64 %last"

_REGISTERS = 2  # for each value, so that two chains of arithmetic overlap
_MANY_SUMS = 8  # in one loop, which then has room for only one register each
_TASK_OPERATIONS = 40_000  # enough for a task to outweigh its call
_LONGEST_TASK = 512  # particles, whose noise and coordinates then stay in the first cache
_MAX_PARTIAL_TOTALS = 2**20
_FLOAT32_RUN = 128  # terms that are added in a row, before their sum joins the others in float64


class Pass(NamedTuple):
    """The `source` of a function that returns 1 if it is in doubt.

    It is called for `extent` particles, `chunk` at a time, and costs `work` operations for each.
    """

    source: str
    memory: Memory
    lanes: int
    extent: int
    chunk: int
    work: int


def printed(loop: Loop, real: torch.dtype) -> Pass:
    """The pass, for particles of this dtype."""
    return _Printer(real, _registers(loop)).print(loop)


def _registers(loop: Loop) -> int:
    sums = sum(goal.op in REDUCTIONS for goal in loop.goals)
    return min([1 if sums >= _MANY_SUMS else _REGISTERS, *map(_registers, loop.loops)])


class _Scope(NamedTuple):
    loop: Loop
    block: Block
    values: dict[Any, Value]


class _Printer:
    def __init__(self, real: torch.dtype, registers: int) -> None:
        self.function = Function(
            min(registers * machine.vector_bytes() // real.itemsize, LANES), real
        )
        self.memory = Memory(self.function)
        self.scopes = [_Scope(Loop(None, None), self.function.entry, {})]
        self.jammed: Node | None = None  # an axis of which several values are worked on at once
        self.copies = range(1)

    def print(self, loop: Loop) -> Pass:
        function, memory, extent = self.function, self.memory, 1
        if loop.axis is None:
            self._body(loop)
        else:
            extent, last = loop.axis.extent, function.argument("last", I64)
            with self._inside(loop, function.argument("first", I64), last, function.lanes) as scope:
                memory.row = row = scope.block.counter
                ramp = function.ramp() + row
                memory.active = active = ramp < last
                memory.lanes = scope.values[loop.axis] = active.where(ramp, last - 1)
                self._body(loop)
                if (doubt := scope.block.doubt()) is not None:
                    scope.block.doubts = [doubt & active]
        doubt = function.entry.doubt() or function.literal(0, BOOL)
        if doubt.wide:
            one = function.literal(0, BOOL)
            doubt = function.intrinsic(f"vector.reduce.or.{doubt.suffix}", one, doubt)
        result = f"ret {doubt.convert('zext', I64)}"
        memory.place_windows(chunk := self._chunk(extent, loop.work()))
        body = "\n".join([*function.entry.lines, result])
        source = machine.source(_ARGUMENTS, body, [*function.declarations])
        return Pass(source, memory, function.lanes, extent, chunk, loop.work())

    def _chunk(self, extent: int, work: int) -> int:
        """The particles in a task. It sets the order of sums, so the threads have no say in it."""
        totals = sum(buffer.size for buffer in self.memory.totals)
        wanted = min(max(_TASK_OPERATIONS // work, 64 * bool(totals), 1), _LONGEST_TASK)
        tasks = -(-extent // max(wanted, extent * totals // _MAX_PARTIAL_TOTALS))
        tasks += tasks > 1 and tasks % 2
        return -(-extent // (tasks * self.function.lanes)) * self.function.lanes

    @contextlib.contextmanager
    def _inside(self, loop: Loop, start: Value, stop: Value, stride: int = 1) -> Iterator[_Scope]:
        with self.function.loop(start, stop, stride) as block:
            self.scopes.append(scope := _Scope(loop, block, {loop.axis: block.counter}))
            yield scope
            self.scopes.pop()

    @contextlib.contextmanager
    def _part(
        self, loop: Loop, start: Value, stop: Value, kept: dict[Node, tuple[int, Value]]
    ) -> Iterator[Value]:
        """One part of a loop, which knows what earlier ones have kept. It gives its turn from 0."""
        with self._inside(loop, start, stop) as scope:
            turn = scope.block.counter - start
            for node, (place, like) in kept.items():
                scope.values[node] = self.memory.taken_back(place, turn, like)
            yield turn

    def _body(self, loop: Loop) -> None:
        for inner in loop.loops:
            is_product = inner.goals[0].op == "each" and inner.goals[0].detail
            (self._jam if is_product and self.jammed is None else self._loop)(inner)
        for statement in loop.statements:
            for copy in self._copies(statement):
                self._statement(statement, copy)

    def _copies(self, node: Node) -> range:
        return self.copies if self.jammed in node.axes else range(1)

    def _loop(self, loop: Loop) -> None:
        assert loop.axis
        start, stop = self.function.literal(0, I64), self.memory.integer(loop.axis.extent)
        goals = [
            (goal, c) for goal in loop.goals if goal.op in REDUCTIONS for c in self._copies(goal)
        ]

        def folded(block: Block, terms: list[Value]) -> list[Value]:
            return [
                block.fold(x, *FOLDS[goal.op]) for x, (goal, _) in zip(terms, goals, strict=True)
            ]

        def run(start: Value, stop: Value) -> list[Value]:
            kept: dict[Node, tuple[int, Value]] = {}
            for nodes in parts:
                with self._part(loop, start, stop, kept) as turn:
                    for node in nodes:
                        value = self.value(node)
                        kept[node] = self.memory.set_aside(value, turn, fission.BLOCK), value
            with self._part(loop, start, stop, kept):
                self._body(loop)
                terms = [term_of(goal, functools.partial(self.value, copy=c)) for goal, c in goals]
                return folded(self.function.block, terms)

        parts = fission.early_parts(loop) if self.jammed is None and self.memory.lanes else []
        is_long = loop.axis.extent > 2 * _FLOAT32_RUN
        if parts or (is_long and any(goal.dtype is F32 for goal, _ in goals)):
            length = fission.BLOCK if parts else _FLOAT32_RUN
            with self.function.loop(start, stop, length) as block:
                end = block.counter + length
                sums = run(block.counter, (end < stop).where(end, stop))
                totals = folded(block, [part.to(F64) for part in sums])
            results = [total.to(goal.dtype) for total, (goal, _) in zip(totals, goals, strict=True)]
        else:
            results = run(start, stop)
        for (goal, copy), result in zip(goals, results, strict=True):
            self.scopes[-1].values[(goal, copy) if copy else goal] = result

    def _jam(self, loop: Loop) -> None:
        """Several entries of a matrix product at once, so that they share each operand's load."""
        assert loop.axis
        extent = loop.axis.extent
        count = max(1, min((4, 5, 3), key=lambda n: -extent % n) // len(loop.goals))
        count, stop = min(count, extent), self.memory.integer(extent)
        with self._inside(loop, self.function.literal(0, I64), stop, count) as scope:
            first, latest = scope.block.counter, stop - count
            first = (first < latest).where(first, latest)  # the last block overlaps its neighbour
            scope.values.update({(loop.axis, c): first + c for c in range(1, count)})
            scope.values[loop.axis] = first
            self.jammed, self.copies = loop.axis, range(count)
            self._body(loop)
            self.jammed, self.copies = None, range(1)

    def _terms(self, node: Node, copy: int) -> Terms:
        return [(atom, coefficient, self.value(atom, copy)) for atom, coefficient in terms_of(node)]

    def _statement(self, node: Node, copy: int) -> None:
        value, memory = self.value(node.args[-1], copy), self.memory
        if node.op == "require":
            (~value).doubt()
        elif node.op == "store":
            memory.store(node.detail, self._terms(node, copy), value)
        else:
            assert memory.active
            start, combine = FOLDS[node.detail.buffer.source]
            term = memory.active.where(value.to(F64), start)
            pointer = memory.accumulators(node.detail, self._terms(node, copy))
            memory.update(pointer, lambda before: combine(before, term))

    def value(self, node: Node, copy: int = 0) -> Value:
        """The value of a node, computed in the outermost loop that it can be."""
        for scope in reversed(self.scopes):
            if scope.loop.axis in node.axes:
                break
        key = (node, copy) if copy and self.jammed in node.axes else node
        value = scope.values.get(key)
        if value is None:
            value = scope.values[key] = self._computed(
                scope.loop.recalled.get(node, node), scope, copy
            )
        return value

    def _computed(self, node: Node, scope: _Scope, copy: int) -> Value:
        op = node.op
        if op == "load":
            return self.memory.load(node.detail, self._terms(node, copy), scope.block)
        if op == "constant":
            return self.memory.constant(node.detail, node.dtype)
        if op in ("replica", "tick"):
            return self.function.argument(op, I64)
        return elementwise(node, lambda argument: self.value(argument, copy))
