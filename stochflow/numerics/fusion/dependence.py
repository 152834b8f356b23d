"""What a function of the time and of weighted points can be shown to ignore."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from stochflow.numerics.fusion import machine as m
from stochflow.numerics.fusion.clock import Clock
from stochflow.numerics.fusion.expressions import in_order
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.recording import tape_for


class Dependence(NamedTuple):
    """Whether the results may change with the time, and with the weights or the other points."""

    time: bool = True
    law: bool = True


def dependence(owner: object, f: Callable[[Any, Any, Any], list], x: Tensor) -> Dependence:
    """What `f(t, points, weights)` reads, if all else that it reads belongs to the `owner`."""
    if not Proof(owner).holds:
        return Dependence()
    tape = tape_for(x)
    tape.span, weights = 2, tape.particles(1, ())
    try:
        results = f(Clock(tape, lambda: (0.0, 1.0)), tape.points, weights)
        nodes = in_order(cell for y in results for cell in tape.operand(y).array.cells.flat)
    except Exception:
        return Dependence()
    time = tape.timed or any(type(value) is Clock for value in tape.inputs)
    # A branch on the time may hide a later use of the law.
    law = time or any(n.op == m.TOTAL or (n.op == m.POINT and n.value.array) for n in nodes)
    return Dependence(time, law)
