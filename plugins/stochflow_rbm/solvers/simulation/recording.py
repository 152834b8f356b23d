"""Runs the paths, and keeps a summary of bounded size for each batch of each path."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stochflow.jit import inline, serial
from stochflow_rbm.solvers.simulation.lanes import LANES
from stochflow_rbm.solvers.simulation.paths import (
    FIELDS,
    LEVELS,
    MARTINGALE,
    NOISE,
    PUSHED,
    SLACK,
    STRIDE,
    TOTAL,
    Scheme,
    advance,
)
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

SEGMENTS = 32
"""Batches of each path. They are short enough to regress on, and the paths are independent."""
BINS = 512

_KEPT = 6_000_000  # numbers in all the samples of one recorder
_CHUNK = 2000  # strides times coordinates in the cache at once


class Record(NamedTuple):
    """What the paths leave. The batches of the first path come first."""

    averages: np.ndarray  # of Z over each batch, `[batches, LEVELS, d]`
    controls: np.ndarray  # quantities of mean zero, `[batches, p]`
    samples: np.ndarray  # of Z, `[batches, n, LEVELS, d]`
    pushed: np.ndarray  # the increase of Y in the fine step before each of the first samples
    slack: np.ndarray  # ∫ Z_j dY_j / ∫ m_j dt over each batch, `[batches, LEVELS, d]`
    counts: np.ndarray  # of s / (1 + s) in equal bins, for s = aim · Z: `[batches, LEVELS, BINS]`
    gains: np.ndarray  # of two martingales while s was in each bin, `[batches, 2, BINS]`


def joined(recordings: list[list[Record]]) -> Record:
    """The batches of several recorders, as many of each, with those of one path together."""
    count = min(map(len, recordings))
    fields = zip(*(zip(*batches[:count], strict=True) for batches in recordings), strict=True)
    return Record(
        *(np.concatenate([path for own in field for path in np.stack(own, 1)]) for field in fields)
    )


class Recorder:
    """Paths with fine steps of length `step`, from `start`, `[LEVELS, d, LANES]`.

    The controls are Itô's formula for Z_j, Z_j² and some products (u·Z)(v·Z), without its dt and
    dY terms: a martingale minus the change of the function, of mean zero at any step.
    """

    def __init__(
        self, rbm: "RBM", step: float, start: np.ndarray, aim: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.rbm, self.step, self.aim, self.rng = rbm, step, aim, rng
        self.scheme, d = Scheme.of(rbm, step), rbm.dimension
        unit = self.scheme.unit
        self.z = np.ascontiguousarray(start / unit[:, None], np.float32)
        self.drift = self.scheme.drift[::LANES]
        # Z_j takes a time Z_j / drift to drain, so that is its weight in the future of the sum.
        self.aims = np.array([aim * unit, aim * unit / self.drift], "f4")
        self.u, self.v = _factors(self.scheme.pushes.T).astype("f4")
        covariance = STRIDE * step * rbm.Sigma / np.outer(unit, unit)
        self.covariances = (self.u @ covariance * self.v).sum(1)[:, None]
        self.chunk = np.empty((max(_CHUNK // d, 16), FIELDS, d, LANES), np.float32)

    @property
    def state(self) -> np.ndarray:
        return self.z * self.scheme.unit[:, None]

    def skip(self, strides: int) -> None:
        for first in range(0, strides, len(self.chunk)):
            self._advance(strides - first)

    def record(self, warm_up: int, strides: int, budget: Budget) -> list[Record]:
        """`SEGMENTS` batches of `strides` strides from each path. The clock may cut off half."""
        self.skip(warm_up)
        batches: list[Record] = []
        for count in range(SEGMENTS):
            if budget.is_overdue() and 2 * count >= SEGMENTS:
                break
            batches.append(self.batch(strides))
        return batches

    def work(self, warm_up: int, strides: int) -> float:
        """The nominal seconds of `record`."""
        d = self.rbm.dimension
        stride = 2.5e-6 + 3.7e-6 * d + 1.2e-8 * d**2 + 9e-8 * np.count_nonzero(self.rbm.R)
        return (warm_up + SEGMENTS * strides) * stride + SEGMENTS * (3e-4 + 2e-5 * d)

    def _advance(self, most: int) -> np.ndarray:
        out, key = self.chunk[:most], self.rng.integers(2**64, dtype=np.uint64)
        advance(self.z.reshape(LEVELS, -1), self.scheme, key, out.reshape(len(out), FIELDS, -1))
        return out

    def batch(self, strides: int) -> Record:
        """One batch of each path."""
        most = min(strides, _KEPT // (SEGMENTS * self.z.size))
        marks = np.linspace(0, strides, most, endpoint=False).astype(int)
        sums, products = np.zeros(self.chunk.shape[1:]), np.zeros((len(self.u), LANES))
        start, counts = self.z[0].astype(float), np.zeros((LANES, LEVELS, BINS), np.int32)
        gains, samples = np.zeros((LANES, 2, BINS), np.float32), []
        for first in range(0, strides, len(self.chunk)):
            before = self.z[:1].clip(0)
            out = self._advance(strides - first)
            path, kicks = np.vstack([before, out[:-1, 0]]), out[:, NOISE]
            _add_up(out, path, self.aims, sums, counts, gains)
            products += np.einsum("npl,npl->pl", self.u @ (path + kicks), self.v @ kicks)
            products += np.einsum("npl,npl->pl", self.u @ kicks, self.v @ path)
            due = marks[slice(*np.searchsorted(marks, [first, first + len(out)]))] - first
            samples.append(out[due[:, None], [*range(LEVELS), PUSHED]])

        end, unit = self.z[0].astype(float), self.scheme.unit
        change = (self.u @ end) * (self.v @ end) - (self.u @ start) * (self.v @ start)
        controls = [
            sums[NOISE] - (end - start),
            sums[MARTINGALE] - (end**2 - start**2),
            products - strides * self.covariances - change,
        ]
        # The levels are compared at the same instants, and the finest is known at all.
        averages = (sums[:LEVELS] - sums[0] + sums[TOTAL] / STRIDE) / strides
        kept = np.moveaxis(np.concatenate(samples), -1, 0) * np.float32(unit)
        return Record(
            np.moveaxis(averages, -1, 0) * unit,
            np.vstack(controls).T,
            kept[:, :, :LEVELS],
            kept[:, : 1 + len(marks) // 2, LEVELS],
            np.moveaxis(sums[SLACK:], -1, 0) * unit / (-STRIDE * strides * self.drift),
            counts,
            gains,
        )


@serial
def _add_up(
    out: np.ndarray,
    before: np.ndarray,
    aims: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    gains: np.ndarray,
) -> None:
    flat, total = out.reshape(len(out), -1), sums.reshape(-1)
    s, gain, bins = np.empty_like(out[0, 0, 0]), np.empty_like(out[0, 0, 0]), np.empty(LANES, "i4")
    for n in range(len(out)):
        for i in range(len(total)):
            total[i] += flat[n, i]
        for level in range(LEVELS):
            _bin(_project(aims[0], out[n, level], s), bins)
            for lane in range(LANES):
                counts[lane, level, bins[lane]] += 1
        _bin(_project(aims[0], before[n], s), bins)
        for k, field in enumerate((NOISE, MARTINGALE)):
            _project(aims[k], out[n, field], gain)
            for lane in range(LANES):
                gains[lane, k, bins[lane]] += gain[lane]


@inline
def _project(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    out[:] = 0
    for j in range(len(weights)):
        weight = weights[j]
        for lane in range(len(out)):
            out[lane] += weight * rows[j, lane]
    return out


@inline
def _bin(s: np.ndarray, bins: np.ndarray) -> None:
    for lane in range(len(s)):
        place = BINS - BINS / (1.0 + s[lane])
        bins[lane] = place if place < BINS else BINS - 1.0  # a valid index even for NaN


def tail_controls(found: Record) -> np.ndarray:
    """The gains in bands of the sum, which explain much of the time that it spends in its tail.

    Bands that the paths seldom enter would only add noise.
    """
    above = found.counts[:, 0, ::-1].cumsum(-1)[:, ::-1]
    tail, common = above.mean(0) / above[0, 0], (above > 0).mean(0) > 0.3
    edges = np.unique(np.searchsorted(-tail, -(0.45 ** np.arange(12))).clip(0, common.sum() - 1))
    return np.add.reduceat(found.gains, edges, axis=-1).reshape(len(above), -1)


def _factors(R: np.ndarray) -> np.ndarray:
    """The u and v of the products, `[2, p, d]`.

    They are all pairs of coordinates if those are few. Otherwise they are the squares of the
    workloads R⁻¹Z, and for each Z_j the term that cancels the other faces' pushes on Z_j².
    """
    axes = np.eye(len(R))
    if len(R) <= 12:
        return axes[np.array(np.triu_indices(len(R), 1))]
    workloads = np.linalg.inv(R)
    return np.array([np.vstack([workloads, axes]), np.vstack([workloads, R - axes])])
