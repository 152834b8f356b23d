"""A vector machine. Each register holds one number for each particle of a tile."""

import math

import numba
import numpy as np

from stochflow.jit import inline, reduction, serial
from stochflow.numerics import philox
from stochflow.numerics.compiled import Loop, aligned, share
from stochflow.numerics.elementary import any_log, exp, log1p, tanh, unit_circle
from stochflow.numerics.prefetch import prefetch

# An instruction is (operation, register, a, b, c). For those that move data, a, b and c are:
#   POINT, STORE       the columns of earlier arrays, the array's width, and the column
#   NOISE              the stream's place in the drawn numbers, the stride, and the column
#   the others         an index; a CONSTANT is loaded as an INPUT
POINT, STORE, NOISE, DRAW, ACCUMULATE, SHARE, INPUT, CONSTANT, TOTAL, SHARED = range(10)
# For the rest, they are registers.
ADD, SUBTRACT, MULTIPLY, DIVIDE, MULTIPLY_ADD, LESS, LESS_EQUAL, EQUAL, WHERE = range(10, 19)
ABS, FLOOR, SQRT, EXP, LOG, LOG1P, SIN, COS, TANH = range(19, 28)

TILE_BYTES, _CACHE_BYTES = 2048, 2**24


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
    elif op == EQUAL:
        for i in range(n):
            r[t + i] = 1.0 if r[a + i] == r[b + i] else 0.0
    else:
        for i in range(n):
            yes, no = r[b + i], r[c + i]
            r[t + i] = yes if r[a + i] != 0 else no


@serial
def _function(op: int, r: np.ndarray, t: np.uint64, a: np.uint64, n: np.uint64) -> None:
    if op == ABS:
        for i in range(n):
            r[t + i] = abs(r[a + i])
    elif op == FLOOR:
        for i in range(n):
            r[t + i] = np.floor(r[a + i])
    elif op == SQRT:
        for i in range(n):
            r[t + i] = np.sqrt(r[a + i])
    elif op == EXP:
        for i in range(n):
            r[t + i] = exp(np.float64(r[a + i]))
    elif op == LOG:
        for i in range(n):
            r[t + i] = any_log(np.float64(r[a + i]))
    elif op == LOG1P:
        for i in range(n):
            r[t + i] = log1p(np.float64(r[a + i]))
    elif op == SIN:
        for i in range(n):
            r[t + i] = unit_circle(r[a + i] * (0.5 / math.pi))[1]
    elif op == COS:
        for i in range(n):
            r[t + i] = unit_circle(r[a + i] * (0.5 / math.pi))[0]
    else:
        for i in range(n):
            r[t + i] = tanh(np.float64(r[a + i]))


@inline
def _copy(
    target: np.ndarray, to: int, skip: int, source: np.ndarray, at: int, stride: int, count: int
) -> None:
    """`count` numbers. At most one of the two sides has a stride other than 1."""
    t, a = np.uint64(to), np.uint64(at)
    if skip == 1 and stride == 1:
        for i in range(np.uint64(count)):
            target[t + i] = source[a + i]
    else:
        for i in range(np.uint64(count)):
            target[t + i * np.uint64(skip)] = source[a + i * np.uint64(stride)]


@inline
def _fill(r: np.ndarray, t: int, value: float, count: int) -> None:
    for i in range(np.uint64(count)):
        r[np.uint64(t) + i] = value


@serial
def _work(
    code: np.ndarray,
    plan: np.ndarray,
    streams: np.ndarray,
    numbers: np.ndarray,
    source: np.ndarray,
    between: np.ndarray,
    sink: np.ndarray,
    shared: np.ndarray,
    totals: np.ndarray,
    r: np.ndarray,
    words: np.ndarray,
    sizes: tuple[int, ...],
    keys: tuple[int, ...],
    steps: tuple[int, int],
    tasks: tuple[int, int],
) -> None:
    """One pass over some tiles, for some of the steps. `run` explains the arguments."""
    setup, body, end, registers, only_once = plan[0], plan[1], plan[2], plan[3], plan[4]
    (size, columns, n, all_steps, keep), (k0, k1, first_step, first_replica) = sizes, keys
    replicas, tiles, stride = totals.shape[0], totals.shape[1], n + 64 // source.itemsize
    drawn, ready = registers * stride, -1  # the random numbers follow the registers
    far = n if source.nbytes > _CACHE_BYTES else 0  # the numbers to fetch ahead
    for task in range(*tasks):
        replica, tile = divmod(task, tiles)
        if only_once and tile:
            continue
        start, home = tile * n, (task if keep else tasks[0]) * columns * n
        count = min(n, size - start)
        for step in range(*steps):
            # What is the same for all particles is set up again only when it may have changed.
            row = step if len(numbers) > 1 else 0
            fresh = ready != (replica if keep else row)
            ready = replica if keep else row
            for k in range(setup if fresh else body, end):
                op, t, a, b, c = code[k, 0], code[k, 1] * stride, code[k, 2], code[k, 3], code[k, 4]
                if op >= ABS:
                    _function(op, r, np.uint64(t), np.uint64(a * stride), np.uint64(n))
                elif op >= ADD:
                    x, y, z = np.uint64(a * stride), np.uint64(b * stride), np.uint64(c * stride)
                    _arithmetic(op, r, np.uint64(t), x, y, z, np.uint64(n))
                elif op <= STORE:
                    at = a * replicas * size + (replica * size + start) * b + c
                    ahead = at - c + (max(b, 4) + c) * n  # this column's share of a later tile
                    if op == POINT and step == 0:
                        prefetch(source, ahead, far)
                        _copy(r, t, 1, source, at, b, count)
                        _fill(r, t + count, source[at], n - count)
                    elif op == POINT:
                        prefetch(between, home + (columns + a + c) * n, far * keep)
                        _copy(r, t, 1, between, home + (a + c) * n, 1, n)
                    elif step == all_steps - 1:
                        prefetch(sink, ahead, far)
                        _copy(sink, at, b, r, t, 1, count)
                    else:
                        _copy(between, home + (a + c) * n, 1, r, t, 1, n)
                elif op == NOISE and b:
                    _copy(r, t, 1, r, drawn + streams[a, 0] + c, b, count)
                    _fill(r, t + count, 0.5, n - count)
                elif op == DRAW:
                    at, stream, normal, pieces, piece, width, varying = streams[a]
                    when = (first_step + step) * pieces + piece
                    philox.fill_row(
                        r[drawn + at :],
                        start * width if varying else 0,
                        count * width if varying else width,
                        (k0, k1, stream, when, first_replica + replica),
                        normal != 0,
                        words,
                    )
                elif op == ACCUMULATE:
                    totals[replica, tile, a] = _sum(r, np.uint64(t), np.uint64(count))
                elif op == SHARE:
                    shared[replica, a] = r[t]
                else:
                    value = 0.0
                    if op == TOTAL:
                        for other in range(tiles):
                            value += totals[replica, other, a]
                    elif op == NOISE:
                        value = r[drawn + streams[a, 0] + c]
                    else:
                        value = numbers[row, a] if op == INPUT else shared[replica, a]
                    _fill(r, t, value, n)


@serial
def _scratch(
    threads: int, passes: np.ndarray, streams: np.ndarray, like: np.ndarray, lanes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each thread's registers, which start on a cache line, and its space for drawing noise."""
    line = 64 // like.itemsize
    size = ((passes[:, 3].max() * (lanes + line) + streams[-1, 0]) // line + 2) * line
    memory = aligned(threads * size, like)[: threads * size]
    return memory.reshape(threads, size), philox.scratch(threads)


@Loop
def run(
    threads: int,
    code: np.ndarray,
    passes: np.ndarray,
    streams: np.ndarray,
    numbers: np.ndarray,
    source: np.ndarray,
    between: np.ndarray,
    sink: np.ndarray,
    shared: np.ndarray,
    totals: np.ndarray,
    sizes: tuple[int, ...],
    keys: tuple[int, ...],
) -> None:
    """Take steps from `source` to `sink`, each some arrays `[R, N, width]` end to end.

    `sizes` is N, the sum of the widths, the lanes of a tile, the number of steps, and whether
    tiles keep pace. They must if a pass reads the `totals` of earlier ones or the numbers that a
    replica's particles have `shared`. If not, each tile takes all steps while it is in the cache.
    `between` holds the tiles' columns from step to step. `numbers` has one row, or one a step.
    """
    steps, tasks = sizes[3], totals.shape[0] * totals.shape[1]
    together = 1 if sizes[4] else steps
    memory, words = _scratch(threads, passes, streams, source, sizes[2])
    for step in range(0, steps, together):
        for k in range(len(passes)):
            for thread in numba.prange(threads):
                _work(
                    code,
                    passes[k],
                    streams,
                    numbers,
                    source,
                    between,
                    sink,
                    shared,
                    totals,
                    memory[thread],
                    words[thread],
                    (sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]),
                    (keys[0], keys[1], keys[2], keys[3]),
                    (step, step + together),
                    share(tasks, thread, threads),
                )
