"""How jobs arrive from outside: renewal streams, cycles, bursts and traces."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.validation import checked, positive
from stochflow_rbm.network.model import checks, columns, keys
from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.composite import distribution
from stochflow_rbm.network.model.distributions.derived import with_mean
from stochflow_rbm.network.model.distributions.families import with_moments

Draw = Callable[[int], np.ndarray]
"""Gives the next so many values of a sequence."""

CHUNK = 2**13
"""The arrivals that are generated at once where the rate varies."""
LEAST_ARRIVALS = 0.01
"""A round of all the rates must bring this many jobs, or generating them takes too long."""


class Traffic(ABC):
    """A stream of arrivals."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """The arrivals per unit of time, in the long run."""

    @abstractmethod
    def gaps(self, rng: np.random.Generator) -> Draw:
        """The times from each arrival to the next, from time zero on."""

    @abstractmethod
    def scaled(self, factor: float) -> "Traffic":
        """The same stream with `factor` times the rate."""

    @property
    def scv(self) -> float:
        """The variance over the mean of the number of arrivals in a long time."""
        return 1.0

    @property
    def memory(self) -> float:
        """The time in which the stream forgets its state."""
        return 0.0

    @property
    def length(self) -> float:
        """The time after which the stream repeats, or 0 if it does not."""
        return 0.0


@attrs.frozen
class Renewal(Traffic):
    """Independent gaps with one `law`."""

    law: Distribution

    @property
    def rate(self) -> float:
        return 1 / self.law.mean

    @property
    def scv(self) -> float:
        return self.law.scv

    def gaps(self, rng: np.random.Generator) -> Draw:
        return partial(self.law.sample, rng)

    def scaled(self, factor: float) -> "Renewal":
        return Renewal(with_mean(self.law, self.law.mean / factor))


def _amounts(name: str, values: Any) -> tuple[float, ...]:
    amounts = checks.amounts(name, values)
    if not amounts.any():
        raise InputError(f"{name} must not all be zero")
    if len(amounts) > checks.MAX_PERIODS:
        raise InputError(
            f"{name} has {len(amounts):,} entries; the limit is {checks.MAX_PERIODS:,}"
        )
    return tuple(amounts.tolist())


class _Modulated(Traffic):
    """Poisson arrivals at a rate that takes each of a few values in turn."""

    @abstractmethod
    def spells(self, rng: np.random.Generator, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """The durations and the rates of the spells in so many rounds."""

    def gaps(self, rng: np.random.Generator) -> Draw:
        return _Thinned(self, rng)


@attrs.frozen
class Cycle(_Modulated):
    """Each of `values` holds for the time `every`, and then they repeat.

    They are rates of Poisson arrivals, or the numbers of servers of a station.
    """

    every: float = checked(positive)
    values: tuple[float, ...] = checked(_amounts)

    @property
    def rate(self) -> float:
        return math.fsum(self.values) / len(self.values)

    @property
    def length(self) -> float:
        return self.every * len(self.values)

    def at(self, times: np.ndarray) -> np.ndarray:
        """The values that hold at these times."""
        return np.take(self.values, (times // self.every).astype(int), mode="wrap")

    def spells(self, rng: np.random.Generator, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        return np.full(rounds * len(self.values), self.every), np.tile(self.values, rounds)

    def scaled(self, factor: float) -> "Cycle":
        return Cycle(self.every, factor * np.array(self.values))


@attrs.frozen
class Bursts(_Modulated):
    """Poisson arrivals at each of `rates` in turn, for exponential times of `mean_durations`."""

    rates: tuple[float, ...] = checked(_amounts)
    mean_durations: tuple[float, ...] = checked(_amounts)

    def __attrs_post_init__(self) -> None:
        if len(self.rates) != len(self.mean_durations) or not all(self.mean_durations):
            raise InputError(
                f"mean_durations needs a positive time for each of the {len(self.rates)} rates"
            )

    @property
    def rate(self) -> float:
        return float(np.average(self.rates, weights=self.mean_durations))

    @property
    def scv(self) -> float:
        surplus = (np.array(self.rates) - self.rate) * self.mean_durations
        return float(1 + surplus @ surplus / (self.rate * self.memory))

    @property
    def memory(self) -> float:
        return math.fsum(self.mean_durations)

    def spells(self, rng: np.random.Generator, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.exponential(np.tile(self.mean_durations, rounds)), np.tile(self.rates, rounds)

    def scaled(self, factor: float) -> "Bursts":
        return Bursts(factor * np.array(self.rates), self.mean_durations)


class _Thinned:
    """The gaps of a modulated stream: a unit Poisson process, on the clock of the summed rate."""

    def __init__(self, traffic: _Modulated, rng: np.random.Generator) -> None:
        self._traffic, self._rng = traffic, rng
        per_round = traffic.rate * (traffic.length or traffic.memory)
        self._rounds = int(np.clip(4 * CHUNK / per_round, 1, CHUNK // 2))
        self._edges = self._sums = np.zeros(1)
        self._reached = self._last = 0.0
        self._ready = np.zeros(0)

    def __call__(self, size: int) -> np.ndarray:
        parts = [self._ready]
        while sum(map(len, parts)) < size:
            parts.append(self._more())
        gaps, self._ready = np.split(np.concatenate(parts), [size])
        return gaps

    def _more(self) -> np.ndarray:
        if self._reached >= self._sums[-1]:
            self._reached, self._last = 0.0, self._last - self._edges[-1]
            durations, rates = self._traffic.spells(self._rng, self._rounds)
            self._edges, self._sums = (np.r_[0, x.cumsum()] for x in (durations, durations * rates))
        points = self._reached + self._rng.standard_exponential(CHUNK).cumsum()
        times = np.r_[
            self._last, np.interp(points[points < self._sums[-1]], self._sums, self._edges)
        ]
        self._reached, self._last = points[-1], times[-1]
        return np.diff(times)


def _timestamps(values: Any) -> np.ndarray:
    times = np.sort(checks.amounts("trace", values))
    if times[0] == times[-1]:
        raise InputError("a trace needs at least two different timestamps")
    return times


@attrs.frozen(eq=False, repr=False, slots=False)
class Trace(Traffic):
    """Arrivals at these `times`, replayed in a loop. A mean gap joins the last to the first.

    `window` is the start and end of the loop. Traces that overlap in time share one.
    """

    times: np.ndarray = attrs.field(converter=_timestamps)
    window: tuple[float, float] = attrs.field(kw_only=True)

    @window.default
    def _own_window(self) -> tuple[float, float]:
        first, last = self.times[[0, -1]].tolist()
        return first, last + (last - first) / (len(self.times) - 1)

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        column: str | None = None,
        time_unit: str = "",
        unit: str | None = None,
    ) -> "Trace":
        """The timestamps in a CSV file: numbers, or ISO 8601 dates if there is a `time_unit`.

        Numbers that count in another `unit` are converted to `time_unit`.
        """
        times = columns.read(path, column).timestamps(time_unit, unit)
        return cls(times - min(times.min(), 0))

    def __repr__(self) -> str:
        return f"<Trace: {len(self.times):,} arrivals in {self.length:.6g}>"

    @property
    def rate(self) -> float:
        return len(self.times) / self.length

    @property
    def length(self) -> float:
        return self.window[1] - self.window[0]

    @cached_property
    def tick(self) -> float:
        """The least gap that is not zero, if over a tenth of the gaps are zero; or else 0."""
        gaps = np.diff(self.times)
        return float(gaps[gaps > 0].min()) if (gaps == 0).mean() > 0.1 else 0.0

    @cached_property
    def _loop(self) -> np.ndarray:
        times = self.times - self.window[0]
        return np.diff(times, prepend=times[-1] - self.length)

    def gaps(self, rng: np.random.Generator) -> Draw:
        return _Replay(self._loop, self.times[0] - self.window[0])

    def scaled(self, factor: float) -> "Trace":
        return Trace(self.times / factor, window=(self.window[0] / factor, self.window[1] / factor))


class _Replay:
    """The gaps of a loop, over and over. The very first is `start`."""

    def __init__(self, loop: np.ndarray, start: float) -> None:
        self._loop, self._start, self._used = loop, start, 0

    def __call__(self, size: int) -> np.ndarray:
        gaps = self._loop[(self._used + np.arange(size)) % len(self._loop)]
        gaps[: not self._used] = self._start
        self._used += size
        return gaps


def arrivals(rate: Any, gaps: Any, scv: Any) -> tuple[Any, Distribution | None, float]:
    """The checked `arrival_rate`, `arrival_gaps` and `arrival_scv` of a station or a route."""
    scv = checks.scv("arrival_scv", scv)
    if checks.is_list(rate):
        raise InputError(
            "arrival_rate is a list; write a cycle as { every = 60, values = [...] }, where each "
            "value holds for the time `every`"
        )
    if isinstance(rate, Mapping):
        rate = _from_table(checks.lower_keys(rate))
    if not isinstance(rate, Traffic):
        rate = checks.rate("arrival_rate", 0 if rate is None else rate)
    elif isinstance(rate, _Modulated) and rate.rate * (rate.length or rate.memory) < LEAST_ARRIVALS:
        raise InputError(
            f"arrival_rate changes so fast that a round of its values brings under "
            f"{LEAST_ARRIVALS} jobs; check the units, or give its average, {rate.rate:.6g}"
        )
    if gaps is not None:
        if rate:
            raise InputError("arrival_gaps sets the rate too, so remove arrival_rate")
        if not (gaps := distribution("arrival_gaps", gaps)).mean:
            raise InputError("arrival_gaps must have a positive mean")
    if scv != 1 and (gaps is not None or isinstance(rate, Traffic)):
        raise InputError("arrival_scv goes only with an arrival_rate that is a number; remove it")
    return rate, gaps, scv


def _from_table(table: dict[str, Any]) -> Traffic:
    if "trace" in table:
        given = keys.table(table, ["trace", "column", "time_unit", "unit"], "arrival_rate")
        trace = given.pop("trace")
        with checks.located("arrival_rate"):
            if isinstance(trace, str | os.PathLike):
                return Trace.read(trace, **given)
            if "unit" in given:
                raise InputError("unit is for a CSV file; give a list in the unit of the network")
            return Trace(trace)
    if table.keys() & {"rates", "mean_durations"} and "every" not in table:
        return keys.record(Bursts, table, "arrival_rate")
    if table.keys() & {"every", "values"}:
        return keys.record(Cycle, table, "arrival_rate")
    raise InputError(
        "arrival_rate must be a number, { every, values } for a cycle, { rates, mean_durations } "
        "for bursts or { trace, column }; the distribution of the gaps goes in arrival_gaps"
    )


def traffic_of(rate: float | Traffic, gaps: Distribution | None, scv: float) -> Traffic | None:
    """The stream that the checked keys describe, if it has any jobs."""
    if isinstance(rate, Traffic):
        return rate
    if gaps is not None:
        return Renewal(gaps)
    return Renewal(with_moments(1 / rate, scv)) if rate else None
