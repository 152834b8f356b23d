"""A vector machine. Each register holds one number for each particle of a tile."""

import math

import numba
import numpy as np

from stochflow.numerics.compiled import Loop, inline, reduction, serial, share
from stochflow.numerics.elementary import any_log, exp, log1p, tanh, unit_circle

# An instruction is (operation, target, a, b, c). The first six have an index for `a`, and the
# rest have registers. A CONSTANT is loaded as an INPUT.
POINT, INPUT, CONSTANT, TOTAL, STORE, ACCUMULATE = range(6)
ADD, SUBTRACT, MULTIPLY, DIVIDE, MULTIPLY_ADD, LESS, LESS_EQUAL, WHERE = range(6, 14)
ABS, SQRT, EXP, LOG, LOG1P, SIN, COS, TANH = range(14, 22)

TILE, CHUNK = 256, 2048
_STRIDE = TILE + 8  # so that registers do not all map to the same cache lines


@reduction
def _sum(r: np.ndarray, a: np.uint64, n: np.uint64) -> float:
    total = 0.0
    for i in range(n):
        total += r[a + i]
    return total


@inline
def _arithmetic(
    op: int, r: np.ndarray, t: np.uint64, a: np.uint64, b: np.uint64, c: np.uint64, n: np.uint64
) -> None:
    if op == MULTIPLY:
        for i in range(n):
            r[t + i] = r[a + i] * r[b + i]
    elif op == MULTIPLY_ADD:
        for i in range(n):
            r[t + i] = r[a + i] * r[b + i] + r[c + i]
    elif op == ADD:
        for i in range(n):
            r[t + i] = r[a + i] + r[b + i]
    elif op == SUBTRACT:
        for i in range(n):
            r[t + i] = r[a + i] - r[b + i]
    elif op == DIVIDE:
        for i in range(n):
            r[t + i] = r[a + i] / r[b + i]
    elif op == LESS:
        for i in range(n):
            r[t + i] = 1.0 if r[a + i] < r[b + i] else 0.0
    elif op == LESS_EQUAL:
        for i in range(n):
            r[t + i] = 1.0 if r[a + i] <= r[b + i] else 0.0
    else:
        for i in range(n):
            yes, no = r[b + i], r[c + i]
            r[t + i] = yes if r[a + i] != 0 else no


@inline
def _function(op: int, r: np.ndarray, t: np.uint64, a: np.uint64, n: np.uint64) -> None:
    if op == ABS:
        for i in range(n):
            r[t + i] = abs(r[a + i])
    elif op == SQRT:
        for i in range(n):
            r[t + i] = np.sqrt(r[a + i])
    elif op == EXP:
        for i in range(n):
            r[t + i] = exp(r[a + i])
    elif op == LOG:
        for i in range(n):
            r[t + i] = any_log(r[a + i])
    elif op == LOG1P:
        for i in range(n):
            r[t + i] = log1p(r[a + i])
    elif op == SIN:
        for i in range(n):
            r[t + i] = unit_circle(r[a + i] * (0.5 / math.pi))[1]
    elif op == COS:
        for i in range(n):
            r[t + i] = unit_circle(r[a + i] * (0.5 / math.pi))[0]
    else:
        for i in range(n):
            r[t + i] = tanh(r[a + i])


@serial
def _work(
    code: np.ndarray,
    bounds: np.ndarray,
    numbers: np.ndarray,
    x: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    """One pass over some chunks.

    `bounds` delimits its set-up and its body, then counts registers.
    """
    r, (_, size, d), chunks = np.empty(bounds[3] * _STRIDE), x.shape, totals.shape[1]
    source, sink, step = x.reshape(-1), out.reshape(-1), np.uint64(d)
    ready = -1
    for task in range(first, last):
        replica, chunk = divmod(task, chunks)
        for start in range(chunk * CHUNK, min((chunk + 1) * CHUNK, size), TILE):
            count = np.uint64(min(TILE, size - start))
            # Whole vectors, so that a particle's result does not depend on its place in the tile.
            n = np.uint64((min(TILE, size) + 31) // 32 * 32)
            for k in range(bounds[1] if replica == ready else bounds[0], bounds[2]):
                op, index = code[k, 0], code[k, 2]
                t, a = np.uint64(code[k, 1] * _STRIDE), np.uint64(index * _STRIDE)
                at = np.uint64((replica * size + start) * d + index)
                if op >= ABS:
                    _function(op, r, t, a, n)
                elif op >= ADD:
                    _arithmetic(
                        op,
                        r,
                        t,
                        a,
                        np.uint64(code[k, 3] * _STRIDE),
                        np.uint64(code[k, 4] * _STRIDE),
                        n,
                    )
                elif op == POINT:
                    for i in range(count):
                        r[t + i] = source[at + i * step]
                    for i in range(count, n):
                        r[t + i] = source[at]
                elif op == STORE:
                    for i in range(count):
                        sink[at + i * step] = r[t + i]
                elif op == ACCUMULATE:
                    totals[replica, chunk, index] += _sum(r, t, count)
                else:
                    value = numbers[index] if op == INPUT else 0.0
                    for other in range(chunks if op == TOTAL else 0):
                        value += totals[replica, other, index]
                    for i in range(n):
                        r[t + i] = value
            ready = replica


@Loop
def run(
    threads: int,
    code: np.ndarray,
    passes: np.ndarray,
    numbers: np.ndarray,
    x: np.ndarray,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` from `x`, both `[R, N, d]`. A pass may read the `totals` of earlier ones."""
    for k in range(len(passes)):
        for thread in numba.prange(threads):
            first, last = share(len(x) * totals.shape[1], thread, threads)
            _work(code, passes[k], numbers, x, totals, out, first, last)
