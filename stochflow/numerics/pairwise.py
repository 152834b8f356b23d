"""Weighted sums over all pairs of a source y_j and a target x_i, a block of pairs at a time.

Each block goes through three stages while it is in cache. *Forms* fill matrices with squared
distances or dot products of some columns of the points. *Transforms* change those matrices entry by
entry. *Pulls* sum each resulting matrix m over the sources. Radial kernels, Stein kernels, waves
and networks differ only in their `Plan`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

from stochflow.jit import EXACT, callback, inline, serial
from stochflow.numerics.compiled import PARALLEL_NANOSECONDS, Loop, aligned, share
from stochflow.numerics.multiply import ROW, add_dots, add_pulls, crosses, dots, squares, sweep

SIDE = ROW
_THIN = 12  # up to this many columns, a pull fills its vectors with pairs
STRIDE = SIDE * SIDE + 80
"""Entry i of matrix k is at `k * STRIDE + i`. The excess keeps matrices apart in the cache."""

DOTS, DIFFERENCES, TOTAL, CROSS = range(4)


class Term(NamedTuple):
    """What fills a matrix, or is summed with it, for the columns from `first` up to `last`.

    kind          as a form        as a pull
    DOTS          x_i · y_j        Σ_j w_j m_ij y_j
    DIFFERENCES   ‖x_i − y_j‖²     Σ_j w_j m_ij (x_i − y_j)
    TOTAL                          Σ_j w_j m_ij
    CROSS         (x_i − y_j) · the same in the next as many columns
    """

    matrix: int
    kind: int
    first: int = 0
    last: int = 1


def transform(factory: Callable[..., Callable]) -> Callable[..., Any]:
    """Compiles `factory(real, *constants)`, a function of (matrices, entries, numbers), on demand.

    The loop calls it by its address, and so is compiled once for all transforms.
    """

    @functools.cache
    def compiled(real: type, *constants: int) -> Any:
        body = factory(real, *constants)
        body.__qualname__ = "_".join(map(str, (factory.__name__, real.__name__, *constants)))
        pointer = numba.types.CPointer
        signature = numba.void(pointer(numba.from_dtype(real)), numba.int64, pointer(numba.float64))
        options = {name: EXACT[name] for name in ("fastmath", "error_model")}
        return callback(body, signature, **options)

    return compiled


class Plan:
    """The stages of a sum. If all its matrices are `symmetric`, one block can serve for two."""

    def __init__(
        self,
        forms: Sequence[Term],
        transforms: Sequence[Any],
        pulls: Sequence[Term],
        *,
        symmetric: bool = False,
        matrices: int = 2,
    ) -> None:
        self.forms, self.pulls = np.array(forms), np.array(pulls)
        self.code = np.array([symmetric, matrices, *(step.address for step in transforms)])
        self.width = sum(term.last - term.first for term in pulls)
        self.nanoseconds = 0.3 * len(pulls) + 0.02 * sum(t.last - t.first for t in (*forms, *pulls))

    def __call__(
        self, y: np.ndarray, w: np.ndarray, x: np.ndarray, numbers: np.ndarray
    ) -> np.ndarray:
        """The pulls side by side, `[R, M, width]` in float64. The transforms get `numbers`.

        `y` is `[R, N, ·]`, `w` `[R, N]` and `x` `[R, M, ·]`, where R may be 1 for any of them.
        Columns that `x` lacks count as ones.
        """
        replicas, n, m = max(len(y), len(w), len(x)), y.shape[1], x.shape[1]
        cost = replicas * n * m * self.nanoseconds
        threads = torch.get_num_threads() if cost > PARALLEL_NANOSECONDS else 1
        # Threads that work for the same targets each need a layer of their own.
        layers = threads if m <= n and replicas < 4 * threads else 1
        out = np.zeros((layers, replicas, m, self.width))
        _sums(cost, y, w, x, self.forms, self.code, numbers, self.pulls, out)
        return out[0] if layers == 1 else out.sum(0)


def _call(_: Any, address: Any, matrices: Any, entries: Any, numbers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments[1:]])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return numba.void(*[numba.intp] * 4), emit


call: Any = intrinsic(_call)
"""Runs the transform at an address, given the addresses of its arrays."""


_totals, _mirrored_totals, _gaps, _mirrored_gaps = (
    sweep(differences=a, mirrored=b) for a in (False, True) for b in (False, True)
)


@inline
def _thin_pull(differences: bool, arrays: tuple[np.ndarray, ...]) -> None:
    if differences and len(arrays[6]):
        _mirrored_gaps(arrays)
    elif differences:
        _gaps(arrays)
    elif len(arrays[6]):
        _mirrored_totals(arrays)
    else:
        _totals(arrays)


@serial
def _wide_pull(
    weighted: np.ndarray, kind: int, y: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    if kind == DOTS:
        add_dots((weighted, y, out))
    else:
        add_pulls((weighted, y, x, out))


@serial
def _pull(
    matrices: np.ndarray,
    pulls: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    across: np.ndarray,
    v: np.ndarray,
    to_x: np.ndarray,
    to_y: np.ndarray,
) -> None:
    """Add a block's pulls to `to_x`, and their mirror images to as many y as `to_y` has rows."""
    n, m, at = len(y), len(x), 0
    spare, loads = matrices[-1, : n * m].reshape(n, m), matrices[-1, : 2 * SIDE].reshape(2, SIDE)
    for k in range(len(pulls)):
        kind, first, last = pulls[k, 1], pulls[k, 2], pulls[k, 3]
        matrix, end = matrices[pulls[k, 0], : n * m].reshape(n, m), at + last - first
        if last - first <= _THIN:
            for c in range(first, last):
                for j in range(n):
                    loads[0, j] = w[j] * y[j, c] if kind == DOTS else w[j]
                for i in range(m if len(to_y) else 0):
                    loads[1, i] = v[i] * across[c, i] if kind == DOTS else v[i]
                sums = to_x[:, at + c - first], to_y[:, at + c - first]
                _thin_pull(
                    kind == DIFFERENCES, (matrix, y[:, c], loads[0], across[c], loads[1], *sums)
                )
        else:
            for j in range(n):
                weight = w[j]
                for i in range(m):
                    spare[j, i] = matrix[j, i] * weight
            _wide_pull(spare.T[:, ::1], kind, y[:, first:last], x[:, first:last], to_x[:, at:end])
            for j in range(len(to_y)):
                for i in range(m):
                    spare[j, i] = matrix[j, i] * v[i]
            if len(to_y):
                _wide_pull(spare[:, ::1], kind, x[:, first:last], y[:, first:last], to_y[:, at:end])
        at = end


@serial
def _leads(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether y begins with x."""
    if x.size > y.size:
        return False
    a, b, differences = x.reshape(-1), y.reshape(-1), 0
    for k in range(len(a)):
        differences += a[k] != b[k]
    return differences == 0


@serial
def _part(
    thread: int,
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    forms: np.ndarray,
    code: np.ndarray,
    numbers: np.ndarray,
    pulls: np.ndarray,
    out: np.ndarray,
) -> None:
    (layers, replicas, m, _), (_, n, width) = out.shape, y.shape
    blocks, used = -(-m // SIDE), (code[1] + 1) * STRIDE
    memory = aligned(used + width * SIDE, x)
    matrices = memory[:used].reshape(-1, STRIDE)
    across = memory[used : used + width * SIDE].reshape(width, SIDE)
    unit = blocks if m <= n else 1
    start, stop = share(replicas * blocks // unit, thread // layers, max(threads // layers, 1))
    mirror = False
    for task in range(start * unit, stop * unit):
        r, block = divmod(task, blocks)
        sources, weights, sums = y[r % len(y)], w[r % len(w)], out[thread % layers, r]
        if block == 0:
            mirror = code[0] == 1 and m > SIDE and _leads(x[r % len(x)], sources)
        i, end = block * SIDE, min(m, block * SIDE + SIDE)
        targets = x[r % len(x), i:end]
        for k in range(width):
            for column in range(end - i):
                across[k, column] = targets[column, k] if k < x.shape[2] else 1
        for j in range(i if mirror else 0, n, SIDE):
            if (block + j // SIDE) % min(layers, threads) != thread % layers:
                continue
            near = sources[j : j + SIDE]
            entries = len(near) * (end - i)
            for k in range(len(forms)):
                matrix = matrices[forms[k, 0], :entries].reshape(len(near), end - i)
                first, last = forms[k, 2], forms[k, 3]
                if forms[k, 1] == DOTS:
                    dots((near[:, first:last], across[first:last], matrix))
                elif forms[k, 1] == DIFFERENCES:
                    squares((near[:, first:last], across[first:last], matrix))
                else:
                    a, b = near[:, first:last], across[first:last]
                    crosses((a, b, near[:, last:], across[last:], matrix))
            for k in range(2, len(code)):
                call(code[k], matrices.ctypes.data, entries, numbers.ctypes.data)
            images = sums[j : j + SIDE if mirror and j > i else j]
            own = weights[i:end] if mirror else across[0]
            w_near = weights[j : j + SIDE]
            _pull(matrices, pulls, near, w_near, targets, across, own, sums[i:end], images)


@Loop
def _sums(
    threads: int,
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    forms: np.ndarray,
    code: np.ndarray,
    numbers: np.ndarray,
    pulls: np.ndarray,
    out: np.ndarray,
) -> None:
    for thread in numba.prange(threads):
        _part(np.int64(thread), threads, y, w, x, forms, code, numbers, pulls, out)
