"""The difference between two runs of one cloud on one Brownian path, with its standard error."""

import math
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.experiment.run.absorption import stopped
from stochflow.laws import Measure
from stochflow.metrics import Mean, Metric, Of, Snapshot
from stochflow.metrics.base import MetricLike

_FLOOR = 0.1  # of the standard deviation over the whole run: the least that a spread counts as
_ROUNDING = 300  # units in the last place, below which nothing is a spread


class _Averages:
    """Averages over the particles. Each record gives a row, and the late ones one more."""

    def __init__(self) -> None:
        self.rows: list[np.ndarray] = []
        self._late, self._count = np.zeros(()), 0

    def add(self, coarse: np.ndarray, fine: np.ndarray, weights: np.ndarray, is_late: bool) -> None:
        """The values are `[n, k]`, and the `weights` `[2, n, 1]` have a mean of one."""
        mean = (fine * weights[1]).mean(0)
        both = (np.stack([coarse, fine]) - mean) * weights
        variance = ((fine - mean) ** 2 * weights[1]).mean(0)
        self.rows.append(np.array([*_paired(both), mean, variance]))
        if is_late:
            self._late, self._count = self._late + both, self._count + 1

    def spreads(self, eps: float, lone: float = _FLOOR) -> np.ndarray:
        """One for each record. A `lone` path has only this share of its spread over time."""
        _, _, mean, variance = np.stack(self.rows, 1)
        overall = np.sqrt(variance.mean(0) + mean.var(0))
        overall = overall * np.where(variance.max(0) > (1e-9 * overall) ** 2, _FLOOR, lone)
        return np.maximum(np.sqrt(variance), np.maximum(overall, _ROUNDING * eps * abs(mean)))

    def in_units(self, spreads: np.ndarray) -> np.ndarray:
        """`[difference or error, row, k]`."""
        rows = np.stack(self.rows, 1)[:2] / spreads
        late = np.array(_paired(self._late / self._count)) / spreads[-self._count :].mean(0)
        return np.concatenate([rows, late[:, None]], 1)


def _paired(both: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The error is at most that between two right runs, or a thrown particle would hide in it."""
    coarse, fine = both
    scatter = np.fmin((coarse - fine).std(0), math.sqrt(2) * fine.std(0))
    return (coarse - fine).mean(0), scatter / math.sqrt(len(fine))


class Comparison:
    """The means and variances of the coordinates, and the `metrics`, at each of some records."""

    def __init__(
        self,
        metrics: Mapping[str, MetricLike] | None = None,
        read: Callable[[str, Snapshot], Tensor] | None = None,
    ) -> None:
        self.metrics, self._read = dict(metrics or {}), read
        self.times: list[float] = []
        self._means, self._squares = _Averages(), _Averages()
        self._averages = {name: _Averages() for name in self.metrics}
        self._others: dict[str, list[tuple]] = {name: [] for name in self.metrics}
        self.differences: dict[str, list[tuple[float, np.ndarray]]] = {n: [] for n in self.metrics}

    @np.errstate(all="ignore")
    def add(self, coarse: Snapshot, fine: Snapshot, *, is_late: bool, in_full: bool = True) -> None:
        """One record. Metrics that are no averages cost more, and are read only `in_full`."""
        clouds, self._eps = (
            (stopped(coarse), stopped(fine)),
            torch.finfo(fine.measure.points.dtype).eps,
        )
        weights = np.stack([_flat(mu.weights, mu) * mu.size for mu in clouds])
        values = [coordinate_values(mu) for mu in clouds]
        squares = [(x - (x * w).mean(0)) ** 2 for x, w in zip(values, weights, strict=True)]
        self.times.append(fine.time)
        self._means.add(values[0], values[1], weights, is_late)
        self._squares.add(squares[0], squares[1], weights, is_late)
        for name, metric in [*self.metrics.items()]:
            own = [
                metric.per_particle(mu.points) if isinstance(metric, Metric) else None
                for mu in clouds
            ]
            if own[0] is not None and own[1] is not None:
                self._averages[name].add(
                    _flat(own[0], clouds[0]), _flat(own[1], clouds[1]), weights, is_late
                )
                self.differences[name].append((fine.time, self._averages[name].rows[-1][0]))
            elif in_full:
                self._add_other(name, coarse, fine)

    def _add_other(self, name: str, coarse: Snapshot, fine: Snapshot) -> None:
        """Swapping half the particles between the runs shows the noise of their difference."""
        a, b, metric = coarse.measure, fine.measure, self.metrics[name]
        swapped = (torch.arange(b.size, device=b.points.device) * 0.618034 % 1 < 0.5)[:, None]
        mixed = [
            b.with_points(torch.where(swapped, x.points, y.points)) for x, y in ((a, b), (b, a))
        ]
        snapshots = [coarse, fine, *(attrs.evolve(fine, measure=mu) for mu in mixed)]
        assert self._read
        try:
            values = [self._read(name, snapshot).numpy(force=True) for snapshot in snapshots]
        except InputError:  # an estimate that needs more particles than the pilot has
            return
        first, second, third, fourth = (x.reshape(math.prod(b.batch), -1).mean(0) for x in values)
        spread = metric.spread(fine) if isinstance(metric, Metric) else None
        own = (
            second * np.nan
            if spread is None
            else spread.numpy(force=True).reshape(math.prod(b.batch), -1).mean(0)
        )
        self._others[name].append((first - second, third - fourth, second, own))
        gaps = gap(metric, fine, torch.tensor(values[0]), torch.tensor(values[1])).numpy()
        self.differences[name].append((fine.time, gaps.reshape(math.prod(b.batch), -1).mean(0)))

    @np.errstate(all="ignore")
    def spreads(self, lone: float = _FLOOR) -> np.ndarray:
        """`[record, coordinate]`."""
        return self._means.spreads(self._eps, lone) + np.finfo(float).tiny ** 0.5

    @np.errstate(all="ignore")
    def coordinates(
        self, tails: float = 1.0, lone: float = _FLOOR, final: float = 0.0
    ) -> np.ndarray:
        """`[bias or error, row, mean or variance, coordinate]`, in spreads. The last row is the
        average of the late records.

        A variance is its own spread. Heavy `tails` may raise that by up to this factor. No
        spread counts as less than this share of the `final` one.
        """
        spreads = self.spreads(lone)
        spreads = np.fmax(spreads, final * spreads[-1])
        heavy = np.sqrt(np.stack(self._squares.rows, 1)[3] / 2) / spreads**2
        of_squares = spreads**2 * np.nan_to_num(heavy).clip(1, tails)
        return np.stack([self._means.in_units(spreads), self._squares.in_units(of_squares)], 2)

    @np.errstate(all="ignore")
    def averages(self, tails: float) -> np.ndarray:
        """`[bias or error, row, quantity]`: the `coordinates`, and metrics that are averages."""
        tables = [self.coordinates(tails).reshape(2, len(self.times) + 1, -1)]
        tables += [x.in_units(x.spreads(self._eps)) for x in self._averages.values() if x.rows]
        return np.nan_to_num(np.concatenate(tables, 2))

    @np.errstate(all="ignore")
    def others(self) -> np.ndarray:
        """`[bias or error, quantity]` of the other metrics, over their spread or their range."""
        tables = [np.zeros((2, 1))]
        for rows in filter(None, self._others.values()):
            difference, noise, value, own = np.stack(rows, 1)
            finite = np.ma.masked_invalid(value)
            ranges = np.maximum(np.ptp(finite, 0), _FLOOR * abs(finite).mean(0)).filled(0)
            spread = np.where(np.isnan(own), ranges, own)
            spread = np.maximum(
                spread, _FLOOR * np.maximum(spread.mean(0), finite.std(0).filled(0))
            )
            noise = abs(np.nan_to_num(noise, posinf=0, neginf=0))
            error = np.maximum(noise, np.sqrt((noise**2).mean(0)))
            tables.append((np.stack([difference, error]) / spread).reshape(2, -1))
        return np.nan_to_num(np.hstack(tables), posinf=0, neginf=0)


def gap(metric: MetricLike, snapshot: Snapshot, coarse: Tensor, fine: Tensor) -> Tensor:
    """The difference of two values of a metric. For means on a torus it is the shortest one."""
    mu = snapshot.measure
    if isinstance(metric, Of):
        mu, metric = snapshot.parts[metric.part], metric.metric
    if isinstance(metric, Mean):
        return mu.space.difference(coarse, fine)
    return coarse.double() - fine.double()


def interpolated(rows: Sequence[tuple[float, np.ndarray]], times: np.ndarray) -> np.ndarray:
    """Values that are known at some times, at all of them."""
    known, values = (np.array(column) for column in zip(*rows, strict=True))
    columns = [
        np.interp(times, known, column)
        for column in values.reshape(len(known), math.prod(values.shape[1:])).T
    ]
    return np.stack(columns, 1).reshape(len(times), *values.shape[1:])


def _flat(values: Tensor, mu: Measure) -> np.ndarray:
    return values.numpy(force=True).reshape(mu.weights.numel(), -1).astype(float)


def coordinate_values(mu: Measure) -> np.ndarray:
    x = _flat(mu.points, mu)
    if mu.space.period is None:
        return x
    return np.hstack([f(x * (2 * math.pi / mu.space.period)) for f in (np.cos, np.sin)])
