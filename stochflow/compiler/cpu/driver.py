"""The loop that calls generated passes: over steps, replicas and tasks, on several threads.

It draws each task's noise just before the task needs it, and adds up the tasks' totals in a fixed
order. A plan is made of tables of plain numbers, so this loop is compiled once for all models.
"""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from stochflow.jit import EXACT, callback, inline
from stochflow.numerics.compiled import Loop, share
from stochflow.numerics.philox import WORKSPACE, fill_row

LOCKSTEP, BY_REPLICA, APART = range(3)
"""What threads must wait for: the end of every pass; nothing, if each takes whole replicas; or
nothing at all, if particles are independent, so that a task takes all its steps in the cache."""

THREADED_WORK = 150_000
"""Operations that repay waking a second thread."""


def _record(fields: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in fields.split()])


# A field in the plural is the address of a table, and is followed by its length.
PLAN = _record("passes count replicas order")
PASS = _record(
    "code even odd lanes extent chunk tasks work windows window_count totals total_count"
)
WINDOW = _record("identity normal pieces piece single stride low high place steps")
_TURN = 10  # numbers that tell a worker what to do
TOTAL = _record("is_maximum count place partial result")


def _typed_call(_: Any, code: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], k) for k in range(6)]
        function = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 6)
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return numba.int64(numba.int64, numba.types.UniTuple(numba.int64, 6)), emit


def _typed_pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), emit


_call: Any = intrinsic(_typed_call)
_at: Any = intrinsic(_typed_pointer)


@inline
def _doubles(address: int, start: int, count: int) -> np.ndarray:
    return numba.carray(_at(address + 8 * start), count, np.float64)


@inline
def _combined(total: Any, values: np.ndarray, start: int, stride: int, count: int) -> float:
    result = values[start]
    for k in range(1, count):
        value = values[start + k * stride]
        if not total.is_maximum:
            result += value
        elif value > result or value != value:
            result = value
    return result


@inline
def _draw(window: Any, first: int, last: int, scratch: int, keys: tuple[int, ...]) -> None:
    k0, k1, replica, step = keys
    counter = (k0, k1, window.identity, step * window.pieces + window.piece, replica)
    start = window.stride * first + window.low
    count = window.stride * (last - 1) + window.high + 1 - start
    words = numba.carray(_at(scratch - WORKSPACE), (4, WORKSPACE // 16), np.uint32)
    place, normal = _at(scratch + window.place), window.normal != 0
    if window.single:
        fill_row(numba.carray(place, count, np.float32), start, count, counter, normal, words)
    else:
        fill_row(numba.carray(place, count, np.float64), start, count, counter, normal, words)


@inline
def _task(
    job: Any, task: int, replica: int, step: int, tick: int, scratch: int, seed: tuple
) -> int:
    first, last = task * job.chunk, min((task + 1) * job.chunk, job.extent)
    for window in numba.carray(_at(job.windows), job.window_count, WINDOW):
        own = numba.carray(_at(window.steps), tick + 1, np.int64)[tick] if window.steps else step
        _draw(window, first, last, scratch, (seed[0], seed[1], seed[2] + replica, own))
    totals = numba.carray(_at(job.totals), job.total_count, TOTAL)
    for total in totals:
        running = _doubles(scratch + total.place, 0, total.count * job.lanes)
        for k in range(len(running)):
            running[k] = -np.inf if total.is_maximum else 0.0
    table = job.odd if step % 2 else job.even
    doubt = _call(job.code, (table, scratch, replica, tick, first, last))
    for total in totals:
        running = _doubles(scratch + total.place, 0, total.count * job.lanes)
        partial = _doubles(total.partial, total.count * (replica * job.tasks + task), total.count)
        for k in range(total.count):
            partial[k] = _combined(total, running, k * job.lanes, 1, job.lanes)
    return doubt


@inline
def _add_tasks(job: Any, replica: int) -> None:
    for total in numba.carray(_at(job.totals), job.total_count, TOTAL):
        count = total.count
        result = _doubles(total.result, count * replica, count)
        partial = _doubles(total.partial, count * job.tasks * replica, count * job.tasks)
        for k in range(count):
            result[k] = _combined(total, partial, k, count, job.tasks)


def _share(turn: int, thread: int, threads: int, scratch: int, _: int, __: int) -> int:
    """One thread's part of some passes for some steps. `origin` is the step whose tick is 0."""
    words = numba.carray(_at(turn), _TURN, np.int64)
    address, count, replicas, order = words[0], words[1], words[2], words[3]
    first, last, origin, seed = words[4], words[5], words[6], (words[7], words[8], words[9])
    jobs = numba.carray(_at(address), count, PASS)
    pieces, doubt = 1 if order == BY_REPLICA else jobs[0].tasks, 0
    begin, end = share(replicas * pieces, thread, threads)
    for unit in range(begin, end):
        replica, piece = divmod(unit, pieces)
        for step in range(first, last):
            for job in jobs:
                for task in range(piece, job.tasks if order == BY_REPLICA else piece + 1):
                    doubt |= _task(job, task, replica, step, step - origin, scratch, seed)
                if order == BY_REPLICA:
                    _add_tasks(job, replica)
    return doubt


@functools.cache
def worker() -> Any:
    """`_share`, called by its address, so that it is compiled once and not into every caller."""
    options = {name: EXACT[name] for name in ("fastmath", "error_model")}
    return callback(_share, numba.int64(*[numba.int64] * 6), **options)


@inline
def _any(flags: np.ndarray) -> bool:
    found = 0
    for flag in flags:
        found |= flag
    return found != 0


@Loop
def advance(
    threads: int,
    plans: np.ndarray,
    steps: tuple[int, int, int, int],
    scratch: np.ndarray,
    turn: np.ndarray,
    work_on: int,
    doubts: np.ndarray,
) -> None:
    """Take the steps with the first plan. At multiples of `every`, follow them with the others.

    Each thread has a row of `scratch`. Its entry of `doubts` becomes 1 if it had any. `work_on`
    is the address of the `worker`, which reads its `turn`. That ends with the seed.
    """
    step, last, every, start = steps
    base, pitch, records = np.int64(scratch.ctypes.data) + WORKSPACE, scratch.strides[0], 0
    at, zero = np.int64(turn.ctypes.data), np.int64(0)
    while step < last and not _any(doubts):
        stop = min(last, (step // every + 1) * every)
        for which in range(1 if stop % every else len(plans)):
            plan = plans[which]
            jobs, order = numba.carray(_at(plan.passes), plan.count, PASS), plan.order
            if order == BY_REPLICA and plan.replicas % threads and plan.replicas < 8 * threads:
                order = LOCKSTEP  # whole replicas would leave a thread idle
            first, end, origin = (stop, stop + 1, stop - records) if which else (step, stop, start)
            passes, ticks = (1, 1) if order == LOCKSTEP else (max(plan.count, 1), end - first)
            for now in range(first, end, ticks):
                for k in range(0, plan.count, passes):
                    address = plan.passes + k * jobs.itemsize
                    turn[0], turn[1], turn[2], turn[3] = address, passes, plan.replicas, order
                    turn[4], turn[5], turn[6] = now, now + ticks, origin
                    work = 0
                    for j in range(k, k + passes):
                        work += jobs[j].work * plan.replicas * ticks
                    if threads > 1 and work > THREADED_WORK:
                        for thread in numba.prange(threads):
                            own = np.int64(thread)
                            doubts[own] |= _call(
                                work_on, (at, own, threads, base + own * pitch, own, own)
                            )
                    else:
                        doubts[0] |= _call(work_on, (at, zero, zero + 1, base, zero, zero))
                    for replica in range(plan.replicas if order == LOCKSTEP else 0):
                        _add_tasks(jobs[k], replica)
        step, records = stop, records + 1
