"""A hint to the processor, for loops that read memory in bursts."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stochflow.jit import inline


def _typed(_: Any, address: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), builder.inttoptr(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [pointer, word(0), word(2), word(1)])  # to read, into the second cache

    return types.void(types.int64), generate


_line: Any = intrinsic(_typed)


@inline
def prefetch(array: np.ndarray, first: int, count: int) -> None:
    """Start to fetch some entries of a flat array. They need not lie inside it."""
    start = np.int64(array.ctypes.data) + first * array.itemsize
    for offset in range(0, count * array.itemsize, 64):
        _line(start + offset)
