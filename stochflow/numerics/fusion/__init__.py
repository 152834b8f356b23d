"""Users' torch functions as one compiled pass, with nothing to compile.

A function runs on stand-ins for its tensors. The operations that it performs name a program for
a small vector machine. Anything that the stand-ins cannot do sends the function to torch.

    derivatives.py  gradients, for which the user's Python runs at every call
    values.py       values, for which it runs again only when something has changed
    steps.py        whole steps, for which it runs once for many
    dependence.py   whether a function reads the time or the law
    comparison.py   the check against torch that each of these makes
    purity.py       the proof that this changes nothing, from what bytecode.py finds
    recording.py    the stand-ins for tensors, and the cache of what they have done before
    clock.py        the stand-in for the time
    operations.py   torch's operations, on the arrays of arrays.py and by the rules of scalars.py
    expressions.py  scalar expressions and their derivatives
    program.py      expressions to instructions, through separation.py and assembler.py
    machine.py      the compiled loop that runs them
"""

from stochflow.numerics.fusion.clock import Clock
from stochflow.numerics.fusion.derivatives import fused_gradient, symbolic_gradient
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.recording import Symbol
from stochflow.numerics.fusion.values import fused_value

__all__ = ["Clock", "Proof", "Symbol", "fused_gradient", "fused_value", "symbolic_gradient"]
