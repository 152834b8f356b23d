"""Runs one path, and keeps a summary of bounded size for each of its batches."""

import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stochflow_rbm.solvers.simulation.paths import LEVELS, STRIDE, advance

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

BATCHES = 1024
GROUPS = 32
"""Batches are short enough to regress on, and groups of them long enough to be independent."""

_KEPT = 12_000_000  # numbers in all the samples together
_CHUNK = 4096  # strides in memory at once


class Record(NamedTuple):
    """What a path leaves."""

    averages: np.ndarray  # of Z over each batch, `[batches, LEVELS, d]`
    controls: np.ndarray  # quantities of mean zero, `[batches, p]`
    samples: np.ndarray  # of Z, `[batches, n, LEVELS, d]`
    pushed: np.ndarray  # the increase of Y in the fine step before each of the first samples


def record(rbm: "RBM", step: float, strides: int, rng: np.random.Generator, end: float) -> Record:
    """`BATCHES` batches of `strides` strides, after a warm-up. It is cut short at the time `end`.

    The controls are Itô's formula for Z_j and for the squares of some projections v·Z, without
    its dt and dY terms: a martingale minus the change of the function, of mean zero at any step.
    """
    d, rays = rbm.dimension, _projections(rbm)
    drift, shocks, pushes = rbm.mu * step, rbm.volatility.T * np.sqrt(step), rbm.R.T.copy()
    shocks = np.ascontiguousarray(shocks)
    variances = STRIDE * ((rays @ shocks.T) ** 2).sum(1)
    kept = min(strides, _KEPT // (BATCHES * LEVELS * d))
    marks = np.linspace(0, strides, kept, endpoint=False).astype(int)
    found = Record(
        np.zeros((BATCHES, LEVELS, d)),
        np.zeros((BATCHES, d + len(rays))),
        np.empty((BATCHES, kept, LEVELS, d), np.float32),
        np.empty((BATCHES, 1 + kept // 2, d), np.float32),
    )
    z, states = np.zeros((LEVELS, d)), np.empty((_CHUNK, LEVELS, d))
    noise, pushed = np.empty((2, _CHUNK, d))
    for batch in range(-BATCHES // 16, BATCHES):
        if batch >= 8 * GROUPS and batch % GROUPS == 0 and time.thread_time() > end:
            return Record(*(part[:batch] for part in found))
        for first in range(0, strides, _CHUNK):
            n, start = min(_CHUNK, strides - first), z[0].copy()
            advance(z, drift, shocks, pushes, rng, states[:n], noise, pushed)
            if batch < 0:
                continue
            path, kicks = np.vstack([start, states[:n, 0]]) @ rays.T, noise[:n] @ rays.T
            martingale = np.einsum("ij,ij->j", 2 * path[:-1] + kicks, kicks) - n * variances
            found.controls[batch, :d] += noise[:n].sum(0) - (z[0] - start)
            found.controls[batch, d:] += martingale - (path[-1] ** 2 - path[0] ** 2)
            found.averages[batch] += states[:n].sum(0) / strides
            due = np.arange(*np.searchsorted(marks, [first, first + n]))
            found.samples[batch, due] = states[marks[due] - first]
            due = due[due < found.pushed.shape[1]]
            found.pushed[batch, due] = pushed[marks[due] - first]
    return found


def _projections(rbm: "RBM") -> np.ndarray:
    """The axes, with all pairs of them in few dimensions and the workloads R⁻¹Z in more."""
    axes = np.diag(1 / np.where(rbm.product_means > 0, rbm.product_means, 1))
    if rbm.dimension > 12:
        return np.vstack([axes, np.linalg.inv(rbm.R)])
    j, k = np.triu_indices(rbm.dimension)
    return axes[j] + axes[k]
