"""Users' elementwise functions as transforms of a pairwise sum, run by the vector machine."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numba
import numpy as np
import torch

from stochflow.numerics.compiled import aligned
from stochflow.numerics.elementary import own_exp, own_tanh
from stochflow.numerics.fusion import Symbol, machine
from stochflow.numerics.fusion.assembler import Assembly
from stochflow.numerics.fusion.expressions import Column, Node, Unsupported, pull_back
from stochflow.numerics.fusion.machine import _arithmetic, _function
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.recording import Tape
from stochflow.numerics.pairwise import STRIDE, transform

_REGISTER_BYTES, _MAX_NODES = 4096, 50_000


class Formula:
    """What `f` computes from a row of `width` numbers, which it gets as a stand-in `[·, width]`."""

    def __init__(self, tape: Tape, f: Callable[[Symbol], Any]) -> None:
        inputs: list[float] = []
        tape.inputs = inputs
        y = f(tape.points)
        if type(y) is not Symbol or y.array.tags != tape.tags or y.array.mask:
            raise Unsupported
        self.value: Node = y.array.cells.item()
        if self.value.level:  # it has summed over the pairs
            raise Unsupported
        self.width, self._inputs, self._codes = tape.points.shape[-1], inputs, tape.programs
        self._numbers: dict[Hashable, np.ndarray] = {}

    def entry(self, column: int) -> Node:
        """A number of the row."""
        return self.value.graph.leaf(machine.POINT, Column(0, column), True)

    def slopes(self, y: Node) -> list[Node]:
        """The gradient of y in the row."""
        one = y.graph.leaf(machine.CONSTANT, 1.0)
        return pull_back([(y, one)], [self.entry(k) for k in range(self.width)])

    def numbers(self, outputs: Callable[..., Sequence[Node]], *options: Any) -> np.ndarray:
        """What makes `interpret` compute `outputs(self, *options)`. The first two are spare."""
        if (found := self._numbers.get(key := (outputs, *options))) is None:
            codes: dict = self._codes
            if (self.value, key) not in codes:
                nodes = outputs(self, *options)
                # With equal widths, an entry is read before the output of its column replaces it.
                assembly = Assembly([len(nodes)], [nodes], [])
                _, body, end, registers, *_ = assembly.passes[0]
                header = [0, 0, body, end, registers]
                codes[self.value, key] = np.r_[header, assembly.code.flat, assembly.constants]
            found = self._numbers[key] = np.concatenate([codes[self.value, key], self._inputs])
        return found


@transform
def interpret(real: Any, source: int, target: int, guarded: bool) -> Callable:
    """Run a `Formula` on the matrices from `source` on, and fill those from `target` on.

    If it is `guarded`, a result that is not finite counts as 0 where matrix 0 is 0.
    """
    lanes = _REGISTER_BYTES // real().itemsize
    stride = lanes + 16

    def apply(m: Any, entries: int, numbers: Any) -> None:
        body, end = int(numbers[2]), int(numbers[3])
        spare = np.uint64(numbers[4] * stride)
        r = aligned(int(numbers[4] + 1) * stride, numba.carray(m, 1))
        for start in range(0, entries, lanes):
            count = min(lanes, entries - start)
            n = (count + 63) // 64 * 64
            for k in range(5 * body + 5 if start else 5, 5 * end + 5, 5):
                op, t = int(numbers[k]), np.uint64(numbers[k + 1] * stride)
                a, column = np.uint64(numbers[k + 2] * stride), int(numbers[k + 4])
                if op == machine.EXP:  # the machine's own functions are in double precision
                    for i in range(n):
                        r[t + np.uint64(i)] = own_exp(r[a + np.uint64(i)])
                elif op == machine.TANH:
                    for i in range(n):
                        r[t + np.uint64(i)] = own_tanh(r[a + np.uint64(i)])
                elif op >= machine.ABS:
                    _function(op, r, t, a, np.uint64(n))
                elif op >= machine.ADD:
                    b, c = np.uint64(numbers[k + 3] * stride), np.uint64(column * stride)
                    _arithmetic(op, r, t, a, b, c, np.uint64(n))
                elif op == machine.POINT:
                    for i in range(n):
                        r[t + np.uint64(i)] = m[(source + column) * STRIDE + start + i]
                elif op == machine.STORE:
                    if guarded:  # in two loops, since one that may work in place is not vectorised
                        for i in range(n):
                            value = r[t + np.uint64(i)]
                            dropped = (m[start + i] == 0) & (value - value != 0)
                            r[spare + np.uint64(i)] = real(0) if dropped else value
                    t = spare if guarded else t
                    for i in range(n):
                        m[(target + column) * STRIDE + start + i] = r[t + np.uint64(i)]
                else:
                    value = real(numbers[5 * end + 5 + int(numbers[k + 2])])
                    for i in range(n):
                        r[t + np.uint64(i)] = value

    return apply


F = TypeVar("F", bound=Formula)


class Recorder(threading.local):
    """The formulas of one function. It is recorded anew whenever it may have changed."""

    def __init__(self) -> None:
        self._tapes: dict[Hashable, Tape] = {}
        self._last: dict[Hashable, tuple[Proof, Any]] = {}
        self._trusted: dict[Node, bool] = {}

    def tape(self, real: type, width: int) -> Tape:
        """The tape for rows of this width. Its length matches no real input by accident."""
        tape = self._tapes.get((real, width))
        if tape is None or len(tape.graph.nodes) + len(tape.known) > _MAX_NODES:
            like = torch.from_numpy(np.empty(0, real)).new_empty(1009, width, device="meta")
            tape, self._trusted = Tape(like), {}
            self._tapes[real, width] = tape
        return tape

    def current(
        self, function: Any, key: Hashable, record: Callable[[], F], agrees: Callable[[F], bool]
    ) -> F | None:
        """`record()`, unless that fails or its expression is not one that `agrees` with torch."""
        proof, formula = self._last.get(key, (None, None))
        if proof and (formula is None or (proof.holds and proof.is_current())):
            return formula
        formula = None
        with contextlib.suppress(Exception):  # torch will raise a user's own error again
            formula = record()
        if formula and formula.value not in self._trusted:
            self._trusted[formula.value] = agrees(formula)
        formula = formula if formula and self._trusted[formula.value] else None
        self._last[key] = Proof(function) if proof is None or proof.holds else proof, formula
        return formula

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, ()


def recorder(owner: object) -> Recorder:
    """The recorder that `owner` keeps."""
    return vars(owner).get("_recorder") or vars(owner).setdefault("_recorder", Recorder())
