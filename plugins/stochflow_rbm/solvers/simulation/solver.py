"""Chooses the step and the length of the paths, and runs longer ones until the error is small."""

import functools
import math
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from stochflow.errors import InputError
from stochflow_rbm import checks
from stochflow_rbm.solvers.base import Solver
from stochflow_rbm.solvers.simulation.lanes import LANES
from stochflow_rbm.solvers.simulation.law import SampledLaw
from stochflow_rbm.solvers.simulation.paths import LEVELS, STRIDE
from stochflow_rbm.solvers.simulation.recording import SEGMENTS, Recorder, joined, tail_controls
from stochflow_rbm.solvers.simulation.times import Times
from stochflow_rbm.work import Budget

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

MAX_DIMENSION = 300
WARM_UP, RELAXATIONS = 16, 48
"""In relaxation times: what each path discards, and the least that it records. The step grows if
it must to allow that."""
READING = 0.04  # the work of the error bars after each run


@attrs.frozen(eq=False)
class Simulation(Solver):
    """Simulates the process. It takes any stable model, also with Σ singular or Σ_jj = 0.

    The tail of `weights` · Z is counted all along the paths, and that of any other sum in a sample
    of them. The weights default to ones.
    """

    weights: ArrayLike | None = None

    def share(self, rbm: "RBM") -> float:
        return 0.02

    # The matrices are small, so each core is better used for paths of its own.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> SampledLaw:
        if rbm.dimension > MAX_DIMENSION:
            raise InputError(
                f"'simulation' takes at most {MAX_DIMENSION} coordinates, got {rbm.dimension}"
            )
        w, rng = checks.weight_vector(self.weights, rbm.dimension), np.random.default_rng(seed)
        means, strides = rbm.product_means, 8
        states, times = [np.tile(means[:, None], (LEVELS, 1, LANES))] * 2, Times.of(rbm, means)
        step = min(0.1 * times.quick.min(), times.slow / 64)
        Recorder(rbm, step, states[0], w, rng).batch(1)  # compiles, before the clock starts
        work = Budget(budget)
        while True:
            before, steps = work.spent, SEGMENTS * strides * STRIDE
            step, aim = max(step, RELAXATIONS * times.slow / steps), w / (w @ means or w.sum())
            pairs = zip(states, rng.spawn(len(states)), strict=True)
            recorders = [Recorder(rbm, step, state, aim, own) for state, own in pairs]
            law = record_law(recorders, strides, times, work)
            affordable = work.left / (work.spent - before)
            if law.accuracy <= rtol or affordable < 1.5 or work.is_overdue():
                law.evidence.update(work.evidence())
                return law
            # A run is worth its cost if it may be the last, or else as a cheap guide to the next.
            needed = 1.5 + 1.3 * min(law.accuracy / rtol, 1e3) ** 2.5
            growth = min(needed, affordable)
            if growth > 60:
                growth = min(growth / 30, 12)
            means, states = law.mean().value, [recorder.state for recorder in recorders]
            times, strides = Times.of(rbm, means), round(strides * growth)
            step = _next_step(law, times, step, growth)


def record_law(recorders: list[Recorder], strides: int, times: Times, budget: Budget) -> SampledLaw:
    """Warm the paths up, and record `SEGMENTS` batches of `strides` strides from each."""
    rbm, step = recorders[0].rbm, recorders[0].step
    warm_up = math.ceil(WARM_UP * times.slow / (step * STRIDE))
    jobs = [functools.partial(each.record, warm_up, strides, budget) for each in recorders]
    found = joined(budget.side_by_side(jobs))
    budget.spend(recorders[0].work(warm_up, strides) + READING + 1e-8 * found.samples.size)
    steps = len(found.averages) * strides * STRIDE
    return SampledLaw(
        rbm,
        "simulation",
        {"steps": steps, "step": float(step), "relaxation times": float(steps * step / times.slow)},
        found.averages,
        np.hstack([found.controls, tail_controls(found)]),
        found.samples,
        found.pushed,
        times.blur(step, found.averages[:, 0].mean(0)),
        slack=found.slack,
        counts=found.counts,
        aim=recorders[0].aim,
    )


def _next_step(law: SampledLaw, times: Times, step: float, growth: float) -> float:
    """The step that suits `growth` times as many steps.

    The noise of the means counts half as much again, on behalf of the tail's.
    """
    mean, (_, noise, bias) = law.mean(), law.limit_of_means
    ratios = np.geomspace(0.2, 2, 21)[:, None]
    errors = bias * ratios**1.25 + 1.5 * noise / np.sqrt(growth * ratios)
    errors += times.blur(step * ratios, mean.value)
    size = np.where(np.diag(law.rbm.Sigma) > 0, mean.value, mean.value.max()) + 1e-300
    return step * float(ratios[(errors / size).max(1).argmin(), 0])
