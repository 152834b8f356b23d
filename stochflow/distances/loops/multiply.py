"""Matrix products for compiled loops, also with differences in place of factors.

BLAS has no product of differences, and brings threads of its own. numba cannot keep a tile of sums
in vector registers, so these loops are written in LLVM's instructions. Each takes 2-D arrays of
any shape. All but `a` must have adjacent columns, and `c` may be wider in precision.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

_VECTOR_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
_SUMS = 8  # enough to hide the latency of a multiply-add
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)


class _Matrix:
    """Emits the reads and writes of one array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, lanes: int) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.shape, self.strides = (
            cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides)
        )
        self.vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
        self.name = f"v{lanes}f{kind.dtype.bitwidth}"

    def _at(self, index: Any, kind: Any) -> Any:
        offset = functools.reduce(self.builder.add, map(self.builder.mul, index, self.strides))
        start = self.builder.bitcast(self.data, cgutils.voidptr_t)
        return self.builder.bitcast(self.builder.gep(start, [offset]), kind.as_pointer())

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """The LLVM intrinsic with this name, in which {} stands for the type of a vector."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name.format(self.name))
        return self.builder.call(function, arguments)

    def repeated(self, *index: Any) -> Any:
        entry = self.builder.load(self._at(index, self.vector.element))
        return _splat(self.builder, entry, self.vector.count)

    def load(self, i: Any, j: Any, mask: Any) -> Any:
        at = self._at((i, j), self.vector)
        return self.call(
            "llvm.masked.load.{}.p0", self.vector, at, _LANE(4), mask, self.vector(None)
        )

    def store(self, i: Any, j: Any, mask: Any, values: Any) -> None:
        at = self._at((i, j), self.vector)
        self.call("llvm.masked.store.{}.p0", ir.VoidType(), values, at, _LANE(4), mask)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _LANE(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_LANE, lanes)(None))


def _accumulate(builder: Any, total: Any, a: Any, b: Any) -> None:
    term = builder.fmul(a, b, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)


def _panel(
    builder: Any, factors: Callable, matrices: list[_Matrix], starts: list, mask: Any
) -> None:
    """All rows of c, in the vectors of columns that begin at `starts`."""
    (a, b, c), height = matrices, _SUMS // len(starts)
    last = builder.sub(c.shape[0], _INDEX(1))
    with cgutils.for_range_slice(builder, _INDEX(0), c.shape[0], _INDEX(height)) as (top, _):
        # Rows past the end repeat the last one, and so store the same numbers again.
        rows = [builder.add(top, _INDEX(i)) for i in range(height)]
        rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]
        cells = [(i, j) for i in rows for j in starts]
        sums = [cgutils.alloca_once_value(builder, b.vector(None)) for _ in cells]
        with cgutils.for_range(builder, b.shape[0]) as k:
            for (i, j), total in zip(cells, sums, strict=True):
                entries = [a.repeated(i, k.index), b.load(k.index, j, mask)]
                _accumulate(builder, total, *factors(builder, *entries))
        results = [builder.fpext(builder.load(total), c.vector) for total in sums]
        for cell, result in zip(cells, results, strict=True):
            c.store(*cell, mask, result)


def _product(factors: Callable) -> Any:
    """The function of a tuple (a, b, c) that sums a product of `factors` over k."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kinds, values = signature.args[0], cgutils.unpack_tuple(builder, arguments[0])
        lanes = 8 * _VECTOR_BYTES // kinds[1].dtype.bitwidth
        matrices = [_Matrix(context, builder, *m, lanes) for m in zip(kinds, values, strict=True)]
        width, order = matrices[-1].shape[1], ir.VectorType(_INDEX, lanes)(list(range(lanes)))
        whole = builder.and_(width, _INDEX(-2 * lanes))
        with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(2 * lanes)) as (j, _):
            every = ir.VectorType(cgutils.bool_t, lanes)([1] * lanes)
            _panel(builder, factors, matrices, [j, builder.add(j, _INDEX(lanes))], every)
        with cgutils.for_range_slice(builder, whole, width, _INDEX(lanes)) as (j, _):
            inside = builder.icmp_signed("<", order, _splat(builder, builder.sub(width, j), lanes))
            _panel(builder, factors, matrices, [j], inside)
        return context.get_dummy_value()

    return intrinsic(lambda _, arrays: (numba.void(arrays), emit))


dots = _product(lambda _, a, b: (a, b))
"""c_ij = Σ_k a_ik b_kj."""

squares = _product(lambda builder, a, b: [builder.fsub(a, b)] * 2)
"""c_ij = Σ_k (a_ik − b_kj)²."""
