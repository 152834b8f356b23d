"""A cell of the matrix, and how its sides are timed.

A side is a function with no arguments. It sets its work up, and returns `work(count)`, which does
that work `count` times. Only one side is alive at a time, since the largest need gigabytes.
A `work` that does only a part of the job has the factor for the whole in `work.scale`. One
that should not be timed below some count has that in `work.least`.
"""

import gc
import itertools
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import psutil

INTERFACES = ("built-in", "subclass", "command")
SIZES = tuple(itertools.product((100, 10**4, 10**6), (1, 2, 10, 100), ("float64", "float32")))
MOST_PAIR_COORDINATES = 10**10

_SAMPLE, _PATIENCE, _ROUNDS = 0.012, 0.25, 3


class Cell(NamedTuple):
    """`ours` maps some of the `INTERFACES` to sides, and `peers` maps names to sides."""

    ours: dict
    peers: dict


class Row(NamedTuple):
    """One component. `cell(n, d, dtype)` is a `Cell`, or `None` for a size that is left out."""

    cell: Callable
    sizes: Iterable = SIZES


def repeated(call):
    """The `work` that makes one call for each count, and returns the last value."""

    def work(count):
        for _ in range(count):
            value = call()
        return value

    return work


def seconds(side):
    """The best time for one unit of a side's work, after a first call that may compile."""
    gc.collect(2 if psutil.Process().memory_info().rss > 3e9 else 0)
    return _best(side())


def _settle():
    """Wait until the idle threads of the last side have stopped spinning."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.004)
        if time.process_time() - used < 0.001:
            return


def _best(work):
    _settle()
    count, samples = 1, []

    def sample():
        began = time.perf_counter()
        work(count)
        return time.perf_counter() - began

    sample()
    count = least = getattr(work, "least", 1)
    while (taken := sample()) < _SAMPLE:
        count = int(count * min(30, 1.5 * _SAMPLE / taken)) + 1
    samples.append(taken)
    # A larger count may have been the first to need threads, and so have compiled.
    while len(samples) < _ROUNDS and (sum(samples) < _PATIENCE or count > least):
        samples.append(sample())
    return min(samples) / count * getattr(work, "scale", 1)
