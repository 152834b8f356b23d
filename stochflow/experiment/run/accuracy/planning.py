"""Chooses the steps of a run that is given `until`, so that its law is right to `rtol`.

A pilot first finds steps at which few particles fail their local test. It then runs those steps and
their halves on one Brownian path, and halves both until they agree. The run takes the halves.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stochflow.density.breaks import breaks
from stochflow.errors import InputError, RunError
from stochflow.experiment.run.accuracy.comparison import Comparison
from stochflow.experiment.run.accuracy.halving import Halving, order, some_records
from stochflow.experiment.run.accuracy.limited import LimitedHeun
from stochflow.experiment.run.accuracy.marching import March
from stochflow.experiment.run.accuracy.pilots import count, pilot
from stochflow.experiment.run.meters import evaluate
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import EqualSteps, Plan
from stochflow.integrators import Integrator
from stochflow.metrics import Snapshot
from stochflow.metrics.base import MetricLike
from stochflow.numerics import memo
from stochflow.numerics.inputs import all_finite

MAX_STEPS = 2**22
"""The steps that a plan may have."""

ROOTS = 64
_PILOT, _PILOT_SHARE, _MOST_IN_REPLICAS = 512, 16, 2**16
_SURE, _UNSURE = 4, 2  # standard errors: to call a bias real, and to rule one out
_SINGLE_RECORD = 3  # times rtol: what may stay unproven at one record, if their average is proven
_TAILS = 2  # the most by which heavy tails may widen the spread of a variance
_BREAKDOWNS = {True: 2, False: 12}  # halvings after a NaN: our own method limits its steps
_MOST_NUMBERS = 64  # in a metric whose error is controlled. A longer one is a sample, not a law.


class Method(NamedTuple):
    """An integrator and its steps. A plan also has each metric's bias at some times, and says
    whether it was made `in_full`, with all the particles.
    """

    integrator: Integrator
    timetable: EqualSteps | Plan
    biases: dict[str, list[tuple[float, np.ndarray]]] | None = None
    summary: str | None = None
    in_full: bool = False


def chosen(setting: Setting, *, in_full: bool = False) -> Method:
    """The experiment's own method, or a plan. `in_full` has all particles take part in planning."""
    e = setting.experiment
    if e.until is None:
        assert e.integrator and e.dt and e.steps is not None
        every = e.record_every if e.metrics or e.stop else max(e.record_every, e.steps)
        return Method(e.integrator, EqualSteps(e.dt, e.steps, every))
    if e.integrator and e.integrator.unbiased:
        return Method(
            e.integrator, Plan(e.edges, _fewest(e.edges, e.dt), e.edges), None, "exact at any dt"
        )
    if e.replicas:  # every part of a split run must come to the same plan
        first = range(
            e.replicas if in_full else min(e.replicas, -(-_MOST_IN_REPLICAS // e.particles))
        )
        setting = setting if setting.part == first else Setting(e, setting.seed, first)
    with torch.no_grad():
        if setting.model_draws(e.until):
            raise InputError(
                "until= cannot choose steps for a model that draws its own random numbers, since "
                "their effect depends on the step; give dt and steps"
            )
        return setting.seeded("plan")(0, _planned, setting, in_full)


def _fewest(edges: list[float] | tuple[float, ...], longest: float | None) -> list[int]:
    return [math.ceil(span / (longest or math.inf) * (1 - 1e-9)) or 1 for span in np.diff(edges)]


def _edges(setting: Setting) -> list[float]:
    """The records and the breaks. A break within rounding of a record is that record."""
    e = setting.experiment
    times, found = np.array(e.edges), breaks(setting.dynamics, setting.start, e.edges[-1])
    nearest = np.searchsorted(times, found).clip(1, len(times) - 1)
    gaps = np.minimum(found - times[nearest - 1], times[nearest] - found)
    return np.union1d(times, found[gaps > 1e-11 * found]).tolist()


def _planned(setting: Setting, in_full: bool) -> Method:
    e, total = setting.experiment, count(setting.start)
    horizon, edges = e.edges[-1], _edges(setting)
    # The run takes the halves of the plan's steps.
    counts = _fewest(edges, min(horizon / ROOTS, 2 * (e.dt or math.inf)))
    size = max(_PILOT, total if in_full else total // _PILOT_SHARE)
    mu, integrator = pilot(setting, size), e.integrator
    if integrator is None or integrator.explicit:
        march = March(setting, LimitedHeun(horizon, mu.points.new_ones(mu.dimension), True), mu)
        for _ in march.states(edges, counts, MAX_STEPS // 2):
            pass
        edges, counts = march.edges, march.counts
        integrator = integrator or LimitedHeun(horizon, march.spreads.typical)
    halving = Halving(setting, integrator, Plan(edges, counts, e.edges), mu)
    metrics, broken = _controlled(setting, halving), 0
    while True:
        comparison = _compared(halving, metrics)
        if comparison is None and (broken := broken + 1) > _BREAKDOWNS[e.integrator is None]:
            return Method(integrator, halving.halves, in_full=in_full)  # the run names the cause
        if comparison is None or _proven_bias(comparison) > e.rtol:
            _refine(halving, comparison, e.rtol)
            continue
        bias, error = comparison.averages(math.inf)
        bounds, size = abs(bias) + _UNSURE * error, min(4 * size, total)
        is_sure = max(bounds[:-1].max() / _SINGLE_RECORD, bounds[-1].max()) <= e.rtol
        if is_sure or count(larger := pilot(setting, size)) <= count(mu):
            break
        halving = Halving(setting, integrator, halving.table, mu := larger)
    share = 1 / (2 ** order(setting, integrator) - 1)
    biases = {
        name: [(t, share * x) for t, x in rows]
        for name, rows in comparison.differences.items()
        if rows
    }
    summary = (
        f"{halving.halves.steps:,} steps; on a pilot of {count(mu):,} particles, steps twice as "
        f"long move the means and variances of the second half by under {bounds[-1].max():.2g} "
        "of their spread"
    )
    table = halving.halves
    if isinstance(table, Plan) and not (e.metrics or e.stop):  # nothing to pause for
        table = Plan(table.edges, table.counts, [0.0, horizon])
    return Method(integrator, table, biases, summary, in_full)


def _proven_bias(comparison: Comparison) -> float:
    bias, error = np.hstack([comparison.averages(_TAILS).reshape(2, -1), comparison.others()])
    return (abs(bias) - _SURE * error).max()


def _controlled(setting: Setting, halving: Halving) -> dict[str, MetricLike]:
    """The metrics that a pilot may read: they have no effects, and give a few numbers."""
    first = setting.snapshot(halving.fine.start, 0.0)
    if halving.fine.absorption:  # a pilot may have too few survivors
        return {}

    def suits(name: str, metric: MetricLike) -> bool:
        numbers = memo.on_sample(metric, lambda: evaluate(name, metric, first).numel())
        most = max(_MOST_NUMBERS, first.measure.dimension) * math.prod(first.measure.batch)
        return numbers is not None and numbers <= most

    return {name: m for name, m in setting.experiment.metrics.items() if suits(name, m)}


def _compared(halving: Halving, metrics: dict[str, MetricLike]) -> Comparison | None:
    """`None` means that one of the runs broke down."""

    def read(name: str, snapshot: Snapshot) -> Tensor:
        return evaluate(name, metrics[name], snapshot)

    comparison, steps = Comparison(metrics, read), some_records(halving.table, ROOTS // 2)
    sparse = {*steps[:3], *steps[:: 1 + len(steps) // 12], steps[-1]}
    with contextlib.closing(halving.pairs(steps)) as pairs:  # type: ignore[type-var]
        for k, (step, (coarse, fine)) in enumerate(zip(steps, pairs, strict=True)):
            if not (all_finite(coarse.measure.points) and all_finite(fine.measure.points)):
                return None
            comparison.add(coarse, fine, is_late=2 * k >= len(steps), in_full=step in sparse)
    return comparison


def _refine(halving: Halving, comparison: Comparison | None, rtol: float) -> None:
    coarse, fine = halving.table, halving.halves
    assert isinstance(coarse, Plan) and isinstance(fine, Plan)
    if 2 * fine.steps > MAX_STEPS:
        raise RunError(
            f"even {fine.steps:,} steps are not right to rtol = "
            f"{rtol:g}{_from_when(comparison, rtol)}: "
            "the model is stiff, or it blows up, or its one path is chaotic. Raise rtol, stop "
            "earlier, start from a cloud, or use float64 or integrators.Exponential"
        )
    coarse.lay(fine.edges, fine.counts)
    fine.lay(fine.edges, [2 * steps for steps in fine.counts])


def _from_when(comparison: Comparison | None, rtol: float) -> str:
    if comparison is None:
        return ""
    bias, error = comparison.coordinates()[:, :-1]
    wrong = (abs(bias) - _SURE * error > rtol).any((1, 2))
    return f" at t = {comparison.times[wrong.argmax()]:.4g}" if wrong.any() else ""
