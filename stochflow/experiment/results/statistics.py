"""Numbers with error bars from a metric's records: time averages and rates of decay."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from stochflow.errors import AccuracyWarning, InputError
from stochflow.experiment.results import angles, mixing
from stochflow.experiment.results.contents import Contents
from stochflow.experiment.results.diagnostics import too_divergent
from stochflow.experiment.results.posterior import default_burn_in, kept_draws
from stochflow.transforms import Estimate
from stochflow.validation import finite

_LEAST_SAMPLES, _LEVEL = 20, 0.999
_BATCHES, _HIGHER_ORDERS = 8, 1.25


class Average(Estimate):
    """An estimate of a mean. `error` covers its sampling error in over 99% of cases, and adds
    `step_error`, a bound on the bias from the time step.
    """

    standard_error: np.ndarray
    step_error: np.ndarray

    def __init__(
        self,
        value: np.ndarray,
        standard_error: np.ndarray,
        freedom: np.ndarray,
        step_error: np.ndarray,
    ) -> None:
        super().__init__(value, standard_error * stats.t.ppf(_LEVEL, freedom) + step_error)
        vars(self).update(
            standard_error=np.asarray(standard_error), step_error=np.asarray(step_error)
        )


class Angle(Estimate):
    """An estimate of a point of a torus, whose error bar wraps around."""

    period: float

    def covers(self, truth: ArrayLike) -> np.ndarray:
        return abs(angles.shortest(self.value - np.asarray(truth), self.period)) <= self.error

    def __getitem__(self, index: Any) -> "Angle":
        part = Angle(self.value[index], self.error[index])
        vars(part).update(period=self.period)
        return part


class AverageAngle(Average, Angle):
    """An estimate of a circular mean."""


def _by_replica(records: xr.DataArray) -> np.ndarray:
    return records.values if "replica" in records.dims else records.values[None]


def time_average(
    run: Contents, name: str, burn_in: float | None, biases: Callable[[str], xr.DataArray]
) -> Average:
    """The error allows for autocorrelation (Geyer, 1992), and for the spread of the replicas."""
    records = run[name]
    end = float(records.time[-1])
    start = default_burn_in(run) if burn_in is None else finite("burn_in", burn_in)
    x = _by_replica(records.sel(time=slice(start, None)))
    if "final__exit_times" in run.variables and np.isnan(x).any():
        raise InputError(f"{records.name!r} has no average: too few particles are left inside")
    if x.shape[0] * x.shape[1] < 4 or not np.isfinite(x).all():
        raise InputError(
            f"{records.name!r} needs finite records from t = {start:g} on; the run ends at t = "
            f"{end:g}"
        )
    if "mixing__draws" in run.variables:
        kept = kept_draws(run, start)
        counts = kept.divergences
        if counts is not None and (
            fault := too_divergent(int(counts.sum()), counts.size, kept.walled)
        ):
            raise InputError(f"the average of {name!r} would be biased: {fault}")
    period = angles.period_of(run, name)
    _require_agreement("replicas", _between_replicas(angles.unwrapped(x, period)), name, start)
    _require_agreement("particles' chains", _between_chains(run, name, start), name, start)
    sampled = _mean_and_error(angles.linearised(x, period), name, start)
    step_error = _step_bound(biases, name, start)
    if period is None:
        return Average(*sampled, step_error)
    average = AverageAngle(*sampled, step_error)
    vars(average).update(period=period)
    return average


def _mean_and_error(
    x: np.ndarray, name: str, start: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of `[replica, time, ...]`, its standard error, and the degrees of freedom."""
    (replicas, n), mean = x.shape[:2], x.mean((0, 1))
    if replicas >= 8:
        return mean, x.mean(1).std(0, ddof=1) / np.sqrt(replicas), np.array(replicas - 1)

    spectrum = abs(np.fft.rfft(x - mean, 2 * n, axis=1)) ** 2
    covariance = np.fft.irfft(spectrum, axis=1)[:, : n - n % 2].mean(0) / n
    pairs = np.minimum.accumulate(covariance[::2] + covariance[1::2]).clip(0)
    variance = np.maximum(2 * pairs.sum(0) - covariance[0], covariance[0]) / (n * replicas)
    moving = np.ptp(x, axis=(0, 1)) > 1e-12 * abs(mean)
    samples = np.where(moving, covariance[0] / np.where(moving, variance, 1), n * replicas)
    if (moving & (samples < _LEAST_SAMPLES)).any():
        raise InputError(
            f"the records of {name!r} from t = {start:g} on are worth only "
            f"{samples[moving].min():.0f} independent samples, too few for an error bar; run "
            "longer, raise burn_in, or use 8 replicas"
        )
    return mean, np.sqrt(variance), samples / 4


def _step_bound(biases: Callable[[str], xr.DataArray], name: str, start: float) -> np.ndarray:
    """The mean bias, with room for its own noise and for the terms of higher order."""
    try:
        bias = _by_replica(biases(name).sel(time=slice(start, None))).mean(0)
    except InputError as error:
        warnings.warn(
            f"this error bar leaves out the bias from dt: {error}", AccuracyWarning, stacklevel=4
        )
        return np.zeros(())
    batches = np.array([part.mean(0) for part in np.array_split(bias, min(len(bias), _BATCHES))])
    return _HIGHER_ORDERS * abs(bias.mean(0)) + 2 * batches.std(0) / np.sqrt(len(batches))


def _between_replicas(x: np.ndarray) -> float | None:
    replicas, n = x.shape[:2]
    if replicas < 2 or n < mixing.FEWEST_DRAWS:
        return None
    x = x.reshape(replicas, n, -1)
    between = x.mean(1).var(0, ddof=1)
    between[between <= 1e-18 * x.mean((0, 1)) ** 2] = 0  # rounding
    return mixing.disagreement(np.stack([between, x.var(1, ddof=1).mean(0)]), n, replicas - 1)


def _between_chains(run: Contents, name: str, start: float) -> float | None:
    """From the mean squares that a run of independent particles leaves."""
    stored = run.variables.get(f"chains__{name}", run.variables.get("mixing__positions"))
    if stored is None:
        return None
    times, squares = run.variables["mixing__times"][1], stored[1]
    squares = squares.reshape(-1, *squares.shape[-3:])
    first = min(int(np.searchsorted(times, start)), len(times) - 1)
    draws = len(times) - first + mixing.FEWEST_DRAWS - 1
    freedom = len(squares) * (run.provenance["chains"] - 1)
    return mixing.disagreement(squares[:, first].mean(0), draws, freedom)


def _require_agreement(who: str, reduction: float | None, name: str, start: float) -> None:
    if reduction is not None:
        raise InputError(
            f"the {who} disagree from t = {start:g} on (R-hat = {reduction:.3g}), so the average "
            f"of {name!r} would depend on where they started; run longer, or anneal from a higher "
            "temperature"
        )


def decay_rate(records: xr.DataArray, limit: float, floor: float | None) -> Estimate:
    """A line through the logarithm. The error is the most by which a part of the data disagrees."""
    gaps, t = abs(_by_replica(records) - finite("limit", limit)), records.time.values
    if gaps[0, 0].size != 1:
        raise InputError(
            f"a rate needs one number per record, and {records.name!r} has {gaps[0, 0].size}"
        )
    gaps = gaps.reshape(len(gaps), -1)
    mean = gaps.mean(0)
    level = _level(mean, floor)
    first = int(np.argmax(np.isfinite(mean)))
    last = first + int(np.argmin(np.r_[mean[first:] > 4 * level, False]))
    if last - first < 6 or mean[last - 1] >= mean[first]:
        raise InputError(
            f"{records.name!r} does not decay above its floor of {level:.3g} for 6 records; record "
            "more often, use more particles, or give the limit that it tends to"
        )

    def slope(y: np.ndarray, rows: np.ndarray) -> float:
        return -np.polyfit(t[rows], np.log(y[rows].clip(1e-300)), 1)[0]

    window = np.arange(first, last)
    rate = slope(mean, window)
    others = [slope(mean, part) for part in np.array_split(window, 3)] + [
        slope(mean - level, window)
    ]
    return Estimate(rate, 1.5 * max(abs(other - rate) for other in others) + 1e-12 * abs(rate))


def _level(values: np.ndarray, floor: float | None) -> float:
    """The level that the records settle at: their own plateau, or else the sampling floor."""
    tail = np.array_split(values[np.isfinite(values)], 6)
    if len(tail[-1]) == 0:
        return floor or 0.0
    early, late = (
        tail[0].max() / max(tail[1].mean(), 1e-300),
        tail[-2].mean() / max(tail[-1].mean(), 1e-300),
    )
    plateau = np.concatenate(tail[-2:]).mean() if late < early**0.15 else 0.0
    # Particles that repel each other can do better than an independent sample.
    floor = floor if floor and tail[-1].mean() > floor / 4 else 0.0
    return max(plateau, floor, 1e-14 * tail[0].max())
