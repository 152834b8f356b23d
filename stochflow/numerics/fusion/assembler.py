"""Turns expressions into the machine's instructions."""

import collections
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.expressions import STOP, Column, Node, Stream, in_order

Result = tuple[int, Node, tuple[int, int, int]]
"""An instruction that puts a node's value somewhere, and its operands."""


class Assembly:
    """The instructions that compute each column of the `arrays`, and the `shared` numbers.

    They read arrays of the given `widths`. Each level of sums costs a pass over the particles.
    """

    def __init__(
        self, widths: Sequence[int], arrays: Sequence[Sequence[Node]], shared: Sequence[Node]
    ) -> None:
        self._widths, results = widths, [len(columns) for columns in arrays]
        nodes = in_order([*itertools.chain(*arrays), *shared])
        self._totals = _numbered(n for n in nodes if n.op == m.TOTAL)
        self._constants = _numbered(n for n in nodes if n.op == m.CONSTANT)
        self._streams = _numbered(n.value.stream for n in nodes if n.op == m.NOISE)
        self._lines: list[tuple[int, ...]] = []

        stores: list[Result] = [
            (m.STORE, node, _place(results, Column(a, j)))
            for a, columns in enumerate(arrays)
            for j, node in enumerate(columns)
        ]
        last = max(
            [0] + [node.level for _, node, _ in stores] + [n.level - 1 for n in self._totals]
        )
        work: list[list[Result]] = [[] for _ in range(last)] + [stores]
        for node, k in self._totals.items():
            work[node.level - 1].append((m.ACCUMULATE, node.args[0], (k, 0, 0)))
        work.append([(m.SHARE, node, (k, 0, 0)) for k, node in enumerate(shared)])
        self.passes = np.array([self._assemble(results) for results in work if results], np.int64)
        self.code = np.array(self._lines, np.int64)
        self.constants: list[float] = [node.value for node in self._constants]
        self.streams: list[Stream] = list(self._streams)
        self.sums, self.reads, self.writes = len(self._totals), sum(widths), sum(results)

    def _assemble(self, results: list[Result]) -> tuple[int, ...]:
        """One pass. What is the same for all particles is set up once, and keeps its register."""
        nodes = in_order((node for _, node, _ in results), through_totals=False)
        uses = collections.Counter(a for n in nodes if n.op != m.TOTAL for a in n.args)
        uses.update(node for _, node, _ in results)
        plans = {node: _plan(node, uses) for node in nodes}
        done = {product for node in nodes for product in _products(node, uses)[:1]}
        points = {_place(self._widths, node.value): node for node in nodes if node.op == m.POINT}
        registers: dict[Node, int] = {}
        free: list[int] = []
        fresh, drawn = itertools.count(), set[Stream]()

        def release(*args: Node) -> None:
            for arg in args:
                uses[arg] -= 1
                if arg.varying and not uses[arg]:
                    free.append(registers[arg])

        def compute(node: Node) -> None:
            if node in done:
                return
            done.add(node)
            if node.op == m.NOISE and node.value.stream not in drawn:
                drawn.add(node.value.stream)
                self._lines.append((m.DRAW, 0, self._streams[node.value.stream], 0, 0))
            registers[node] = free.pop() if free else next(fresh)
            op, args = plans[node]
            operands = [registers[arg] for arg in args] or self._operands(node)
            self._lines.append((op, registers[node], *operands, *[0] * (3 - len(operands))))
            release(*(node.args if node.op == STOP else args))

        setup = len(self._lines)
        for node in nodes:
            if not node.varying:
                compute(node)
        body, waiting = len(self._lines), collections.deque(results)
        for node in nodes:
            compute(node)
            while waiting and waiting[0][1] in registers:
                op, result, operands = waiting.popleft()
                if op == m.STORE and operands in points:
                    compute(points[operands])  # before the new value takes its place
                self._lines.append((op, registers[result], *operands))
                release(result)
        return setup, body, len(self._lines), next(fresh), results[0][0] == m.SHARE

    def _operands(self, leaf: Node) -> Sequence[int]:
        if leaf.op == m.POINT:
            return _place(self._widths, leaf.value)
        if leaf.op == m.NOISE:
            stream, column = leaf.value
            return self._streams[stream], stream.width * stream.varying, column
        if leaf.op in (m.INPUT, m.SHARED):
            return [leaf.value + len(self._constants) * (leaf.op == m.INPUT)]
        return [self._totals[leaf] if leaf.op == m.TOTAL else self._constants[leaf]]


def _place(widths: Sequence[int], place: Column) -> tuple[int, int, int]:
    return sum(widths[: place.array]), widths[place.array], place.column


def _numbered(items: Iterable) -> dict:
    return {item: k for k, item in enumerate(dict.fromkeys(items))}


def _products(node: Node, uses: collections.Counter[Node]) -> list[Node]:
    """The arguments of a sum that are products used nowhere else."""
    single = [a for a in node.args if a.op == m.MULTIPLY and a.varying and uses[a] == 1]
    return single if node.op == m.ADD else []


def _plan(node: Node, uses: collections.Counter[Node]) -> tuple[int, tuple[Node, ...]]:
    """The instruction for a node, and the nodes whose registers it reads."""
    if products := _products(node, uses):
        other = node.args[node.args[0] is products[0]]
        return m.MULTIPLY_ADD, (*products[0].args, other)
    if node.op == STOP:
        return m.WHERE, node.args * 3  # which picks its one argument either way
    return (m.INPUT if node.op == m.CONSTANT else node.op), () if node.op == m.TOTAL else node.args
