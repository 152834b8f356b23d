"""A sparse matrix times `LANES` vectors that lie side by side, as `[d · LANES]` single floats.

BLAS spends most of its time on overhead at this size, and numba keeps no array in registers.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse import bsr_array

from stochflow.jit import inline, serial

LANES = 32
ROWS = 4
"""Rows are multiplied in blocks, which hides the latency of each sum."""


class Sparse(NamedTuple):
    """Compressed blocks of `ROWS` × 1 entries. The `columns` are multiplied by `LANES`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        padded = np.pad(matrix.astype(np.float32), [(0, -len(matrix) % ROWS), (0, 0)])
        blocks = bsr_array(padded, blocksize=(ROWS, 1))
        starts, columns = blocks.indptr.astype(np.int64), blocks.indices.astype(np.int64)
        return cls(starts, LANES * columns, blocks.data.ravel())


@serial
def multiply(matrix: Sparse, x: np.ndarray, out: np.ndarray) -> None:
    """out = matrix · x in every lane. `out` needs room for a whole number of blocks."""
    starts, columns, values = matrix
    for j in range(len(starts) - 1):
        _block(columns, values, starts[j], starts[j + 1], x, out[j * ROWS * LANES :])  # type: ignore[call-arg]


@inline
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line, which halves the cost of loading them."""
    room = np.zeros(size + 16, np.float32)
    return room[16 - np.int64(room.ctypes.data) % 64 // 4 :][:size]


@intrinsic
def _block(typing: Any, columns: Any, values: Any, first: Any, last: Any, x: Any, out: Any) -> Any:
    """Row r of `out` gets Σ values[ROWS n + r] · x[columns[n]:][:LANES], for first ≤ n < last."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.FloatType(), LANES)

        def address(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])
            return builder.gep(array(context, builder, arguments[argument]).data, [index])

        def vector(argument: int, index: Any) -> Any:
            return builder.bitcast(address(argument, index), lanes.as_pointer())

        index, everywhere = arguments[2].type, ir.VectorType(ir.IntType(32), LANES)(None)
        totals = [cgutils.alloca_once_value(builder, lanes(None)) for _ in range(ROWS)]
        with cgutils.for_range_slice(builder, arguments[2], arguments[3], index(1)) as (n, _):
            row = builder.load(vector(4, builder.load(address(0, n))), align=4)
            for r, total in enumerate(totals):
                value = builder.load(address(1, builder.add(builder.mul(n, index(ROWS)), index(r))))
                value = builder.insert_element(lanes(None), value, index(0))
                value = builder.shuffle_vector(value, value, everywhere)
                term = builder.fmul(value, row, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for r, total in enumerate(totals):
            builder.store(builder.load(total), vector(5, index(r * LANES)), align=4)

    return types.void(columns, values, first, last, x, out), build
