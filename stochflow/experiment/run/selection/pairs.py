"""Runs a weighted pilot with some steps and with their halves, and resamples both alike.

Both clouds take their ancestors from the mean of their weights, and each keeps the ratio of its own
weights to that mean. So each is a valid run, and their particles stay side by side.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import attrs
import numpy as np
from torch import Tensor

from stochflow.dynamics import Weighted
from stochflow.experiment.run.accuracy.comparison import Comparison
from stochflow.experiment.run.accuracy.halving import Halving, order, some_records
from stochflow.experiment.run.accuracy.pilots import count, pilot
from stochflow.experiment.run.meters import evaluate
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import EqualSteps, Plan
from stochflow.integrators import Integrator, Resampling, State, weights
from stochflow.metrics import Snapshot
from stochflow.metrics.base import MetricLike
from stochflow.numerics import memo
from stochflow.numerics.inputs import all_finite

_PILOT, _PILOT_SHARE = 512, 16
_RECORDS, _MOST_NUMBERS = 32, 64
_LOSS = 0.25  # of the log of the effective size, between two looks at the weights
_HIGHER_ORDERS = 1.25
_MILD, _FATAL = 0.1, 1.0  # losses of log weight within one step


class Errors(NamedTuple):
    """What halving the steps changed. `least_ess` is the smallest share that one step left."""

    comparison: Comparison
    normaliser: float
    """A bound on the change in log Z."""
    least_normaliser: float
    """As much of that bound as noise cannot explain."""
    least_ess: float
    log_z: float
    """That of the run with halved steps."""

    def biases(self, share: float) -> dict[str, list[tuple[float, np.ndarray]]]:
        """Each metric's bias at some times, which is this multiple of its change."""
        differences = self.comparison.differences.items()
        return {name: [(t, share * x) for t, x in rows] for name, rows in differences if rows}


class WeightedHalving(Halving):
    """`kills` says whether the rate killed a particle in the last comparison."""

    def __init__(self, setting: Setting, integrator: Integrator, table: EqualSteps | Plan) -> None:
        self.pilot = pilot(setting, max(_PILOT, count(setting.start) // _PILOT_SHARE))
        alone = attrs.evolve(cast(Resampling, integrator), threshold=0.0)
        super().__init__(setting, alone, table, self.pilot)
        self._order, self._least_ess, self.kills = order(setting, integrator), 1.0, False

    @property
    def gain(self) -> float:
        """The factor by which halved steps have a smaller bias.

        A path may enter a region that kills and leave it between two steps, which costs √dt.
        """
        return 2 ** (0.5 if self.kills else self._order)

    def pairs(self, steps: Sequence[int]) -> Iterator[tuple[Snapshot, Snapshot]]:
        now, stride, self._least_ess, self.kills = 0, 1, 1.0, False
        coarse, fine = self.coarse.start, self.fine.start
        for step in steps:
            while now < step:
                coarse, fine = self._resampled(coarse, fine, now)
                last, before = min(now + stride, step), fine.measure.effective_share()
                coarse = self.coarse.stepper.advance(coarse, now, last)
                fine = self.fine.stepper.advance(fine, 2 * now, 2 * last)
                self.kills = self.kills or self._has_killed(fine, 2 * last)
                kept = (fine.measure.effective_share() / before).min().item()
                loss = -math.log(kept) / (last - now) if kept > 0 else math.inf
                self._least_ess = min(self._least_ess, math.exp(-loss))
                now, stride = last, int(np.clip(_LOSS / max(loss, 1e-9), 1, 2 * stride))
            t = self.table.time(step)
            yield self.setting.snapshot(coarse, t), self.setting.snapshot(fine, t)

    def _has_killed(self, fine: State, step: int) -> bool:
        """A finite rate kills too if it has a cliff: more particles lose much than a little."""
        if not cast(Weighted, self.setting.dynamics).has_normaliser:
            return False
        rate, dt = fine.extras["growth"], self.halves.time(step) - self.halves.time(step - 1)
        loss = (rate.amax(-1, keepdim=True) - rate) * dt
        fatal, mild = (loss > _FATAL).sum(), ((loss > _MILD) & (loss <= _FATAL)).sum()
        return bool((fine.measure.weights == 0).any() or fatal > mild)

    def _resampled(self, coarse: State, fine: State, step: int) -> tuple[State, State]:
        if not fine.measure.effective_share().min() < 0.5:
            return coarse, fine
        mean = (coarse.measure.weights + fine.measure.weights) / 2
        ancestors = weights.systematic(mean, self.coarse.noise.at(step).uniform("pair", (1,)))

        def children(state: State) -> State:
            ratios = (state.measure.weights / mean).gather(-1, ancestors)
            total = ratios.sum(-1, keepdim=True)
            after = weights.descendants(state, ancestors, ratios / total)
            gain = (total[..., 0] / ratios.shape[-1]).log()
            return after.updated(log_normaliser=after.extras["log_normaliser"] + gain)

        return children(coarse), children(fine)

    def errors(self, metrics: Mapping[str, MetricLike], last: int | None = None) -> Errors | None:
        """The comparison up to step `last`. `None` means that one of the runs broke down."""

        def read(name: str, snapshot: Snapshot) -> Tensor:
            return evaluate(name, metrics[name], snapshot)

        comparison, gaps = Comparison(metrics, read), []
        last = self.table.steps if last is None else last
        even = np.linspace(0, last, _RECORDS // 2 + 1).round().astype(int).tolist()
        steps = sorted({*some_records(self.table, _RECORDS, last), *even})
        for step, (coarse, fine) in zip(steps, self.pairs(steps), strict=True):
            if not all(all_finite(x.measure.points) for x in (coarse, fine)):
                return None
            comparison.add(coarse, fine, is_late=2 * step >= last)
            gap = coarse.extras["log_normaliser"] - fine.extras["log_normaliser"]
            gaps.append(gap.mean().item())
        # The gap grows by a steady bias and by noise, and only the noise varies much.
        noise = math.sqrt((np.diff(gaps, 2) ** 2).sum() / 2)
        if self.kills:  # the gap then counts deaths, and a count of none has an error too
            noise = math.hypot(noise, 1 / count(self.pilot))
        change, log_z = _HIGHER_ORDERS * abs(gaps[-1]), fine.extras["log_normaliser"].mean().item()
        return Errors(comparison, change + 3 * noise, change - 3 * noise, self._least_ess, log_z)

    def readable(self) -> dict[str, MetricLike]:
        """The run's metrics that have no effects, and give a few numbers."""
        first, found = self.setting.snapshot(self.fine.start, 0.0), {}
        most = max(_MOST_NUMBERS, first.measure.dimension) * math.prod(first.measure.batch)
        for name, metric in self.setting.experiment.metrics.items():
            value = memo.on_sample(metric, functools.partial(evaluate, name, metric, first))
            if value is not None and value.numel() <= most:
                found[name] = metric
        return found
