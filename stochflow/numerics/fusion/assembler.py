"""Turns expressions into the machine's instructions."""

import collections
from collections.abc import Sequence

import numpy as np

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.expressions import STOP, Node, in_order


class Program:
    """Computes one expression for each coordinate. Each level of sums costs a pass."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        nodes = in_order(outputs)
        self._totals = {node: k for k, node in enumerate(n for n in nodes if n.op == m.TOTAL)}
        self._constants = {node: k for k, node in enumerate(n for n in nodes if n.op == m.CONSTANT)}
        self._fixed = [node.value for node in self._constants]
        self._lines: list[tuple[int, ...]] = []
        passes = [
            self._assemble(
                [(m.ACCUMULATE, n.args[0], k) for n, k in self._totals.items() if n.level == level]
            )
            for level in sorted({node.level for node in self._totals})
        ]
        passes.append(self._assemble([(m.STORE, node, j) for j, node in enumerate(outputs)]))
        self._code, self._passes = np.array(self._lines, np.int64), np.array(passes, np.int64)
        self.sums, self.length = len(self._totals), len(self._lines)

    def __call__(self, x: np.ndarray, inputs: list[float]) -> np.ndarray:
        """The outputs for the points `x`, `[R, N, d]`."""
        x = x if self.sums else x.reshape(1, -1, x.shape[-1])
        out, totals = np.empty_like(x), np.zeros((len(x), -(-x.shape[1] // m.CHUNK), self.sums))
        cost = 0.12 * self.length * len(x) * x.shape[1]
        m.run(cost, self._code, self._passes, np.array(self._fixed + inputs, float), x, totals, out)
        return out

    def _assemble(self, results: list[tuple[int, Node, int]]) -> tuple[int, int, int, int]:
        """One pass. What is the same for all particles is set up once, and keeps its register."""
        nodes = in_order((node for _, node, _ in results), through_totals=False)
        uses = collections.Counter(a for n in nodes if n.op != m.TOTAL for a in n.args)
        uses.update(node for _, node, _ in results)
        plans = {node: _plan(node, uses) for node in nodes}
        absorbed = {
            arg
            for node, (op, _) in plans.items()
            if op == m.MULTIPLY_ADD
            for arg in _products(node, uses)[:1]
        }
        sinks = collections.defaultdict(list)
        for op, node, index in results:
            sinks[node].append((op, index))

        registers: dict[Node, int] = {}
        free: list[int] = []
        start, body, count = len(self._lines), None, 0
        for node in sorted((n for n in nodes if n not in absorbed), key=lambda n: n.varying):
            body = len(self._lines) if body is None and node.varying else body
            registers[node] = free.pop() if free else count
            count = max(count, registers[node] + 1)
            op, args = plans[node]
            operands = [registers[arg] for arg in args] or [self._index(node)]
            self._lines.append((op, registers[node], *(operands * 3)[:3]))
            if node.varying:
                self._lines += [(sink, registers[node], index, 0, 0) for sink, index in sinks[node]]
            for arg in [*args, *[node] * len(sinks[node])]:
                uses[arg] -= 1
                if arg.varying and not uses[arg]:
                    free.append(registers[arg])
        body = len(self._lines) if body is None else body
        self._lines += [
            (op, registers[node], index, 0, 0) for op, node, index in results if not node.varying
        ]
        return start, body, len(self._lines), count

    def _index(self, node: Node) -> int:
        if node.op == m.INPUT:
            return len(self._fixed) + int(node.value)
        if node.op == m.POINT:
            return int(node.value)
        return self._totals[node] if node.op == m.TOTAL else self._constants[node]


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
        return m.WHERE, node.args  # which picks its one argument either way
    return (m.INPUT if node.op == m.CONSTANT else node.op), () if node.op == m.TOTAL else node.args
