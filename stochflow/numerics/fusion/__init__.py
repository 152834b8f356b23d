"""Gradients of users' torch functions in one compiled pass, with nothing to compile.

The user's Python runs at every call, on stand-ins for the tensors, so no branch or number is
ever frozen. The operations that it performs name a program for a small vector machine. Anything
that the stand-ins cannot do sends the function to autograd.

    recording.py    the stand-ins, and the cache of what they have done before
    operations.py   torch's operations on arrays of scalar expressions
    expressions.py  scalar expressions and their derivatives
    assembler.py    expressions to instructions
    machine.py      the compiled loop that runs them
"""

from stochflow.numerics.fusion.recording import fused_gradient

__all__ = ["fused_gradient"]
