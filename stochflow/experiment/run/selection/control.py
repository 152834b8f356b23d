"""Plans the steps of a weighted run, or judges its fixed ones, by halving them."""

import math
from typing import cast

import numpy as np
import torch

from stochflow.dynamics import Weighted
from stochflow.errors import RunError
from stochflow.experiment.run.accuracy.comparison import Comparison
from stochflow.experiment.run.accuracy.guard import Guard
from stochflow.experiment.run.accuracy.limited import STRAINED
from stochflow.experiment.run.accuracy.planning import MAX_STEPS, Method, chosen
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.selection.pairs import Errors, WeightedHalving
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import EqualSteps, Plan
from stochflow.integrators import Resampling, State

NORMALISER = "final__log_normaliser"
"""The key of the bias of log Z, among those of the metrics."""

_GROSS = 0.1  # of a spread
_SURE = 6  # standard errors, which relatives among the particles make too small
_LEAST_ESS = 0.7  # that one planned step may leave
_BREAKDOWNS = 8
_FEWEST_KILLING = 64  # steps, below which the bias of killing does not yet fall as √dt
_UNLUCKY = 1e-3  # of the weight, on particles that keep failing their steps


def planned(setting: Setting) -> Method:
    """The plan for the motion alone, halved until the weighted law and log Z are right to rtol."""
    e = setting.experiment
    given = e.integrator if isinstance(e.integrator, Resampling) else None
    bare = e.replace(
        dynamics=cast(Weighted, e.dynamics).motion,
        integrator=given and given.integrator,
        metrics={},
    )
    motion = chosen(Setting(bare, setting.seed, setting.part))
    integrator, table = given or Resampling(motion.integrator), motion.timetable
    assert isinstance(table, Plan)
    table = Plan(table.edges, [-(-count // 2) for count in table.counts], e.edges)
    halving, broken = WeightedHalving(setting, integrator, table), 0
    metrics, fine = halving.readable(), halving.halves
    assert isinstance(fine, Plan)
    expected = math.inf
    while True:
        if (errors := halving.errors(metrics)) is None:
            if (broken := broken + 1) > _BREAKDOWNS:
                return Method(integrator, fine)  # the run itself will name the cause
        else:
            if halving.kills and fine.steps >= _FEWEST_KILLING:
                # The change falls faster than its noise, so longer steps give the better bound.
                bound = min(errors.normaliser, max(expected, errors.least_normaliser))
                errors, expected = errors._replace(normaliser=bound), bound / halving.gain
            if _suffices(halving, errors):
                break
        if 2 * fine.steps > MAX_STEPS:
            raise RunError(
                f"even {fine.steps:,} steps are not right to rtol = {e.rtol:g}: the rate is stiff, "
                "or the weights collapse; raise rtol, or stop earlier"
            )
        table.lay(fine.edges, fine.counts)
        fine.lay(fine.edges, [2 * count for count in fine.counts])
    share = 1 / (halving.gain - 1)
    biases = errors.biases(share) | {
        NORMALISER: [(e.edges[-1], np.array(share * errors.normaliser))]
    }
    summary = (
        f"{fine.steps:,} steps, planned on {halving.pilot.weights.numel():,} weighted particles"
    )
    return Method(integrator, fine, biases, summary)


def _suffices(halving: WeightedHalving, errors: Errors) -> bool:
    """Whether the halved steps are short enough."""
    e, steps = halving.setting.experiment, halving.halves.steps
    share = 1 / (halving.gain - 1)
    if errors.least_ess <= _LEAST_ESS or max(share, 1) * _proven(errors.comparison) > e.rtol:
        return False
    if not halving.kills or 2 * steps > MAX_STEPS:
        return True
    # Missed deaths show in log Z long before they do in the law of the survivors. Halving that bias
    # takes four times the steps, so it is not pressed far below the noise of the pilot.
    tolerance = max(e.rtol, 1 / math.sqrt(halving.pilot.weights.numel()))
    is_close = share * errors.normaliser <= tolerance * max(abs(errors.log_z), 1)
    return is_close and steps >= _FEWEST_KILLING


def _proven(comparison: Comparison) -> float:
    bias, error = comparison.averages(2.0)
    return (abs(bias) - _SURE * error).max()


class WeightedGuard(Guard):
    """At the end of a run with fixed steps, it measures their `biases` and refuses a gross one."""

    def __init__(self, course: Course, *, in_full: bool) -> None:
        super().__init__(course, in_full=in_full)
        self.biases: dict[str, list[tuple[float, np.ndarray]]] = {}

    def check(self, step: int, state: State, *, is_last: bool = False) -> None:
        course, e = self.course, self.experiment
        if e.check_step and (fault := course.integrator.breakdown(course.dynamics, state)):
            raise RunError(f"by t = {course.timetable.time(step):g}, {fault}")
        strain = state.extras.get("strain") if e.until else None
        if strain is not None and state.measure.integrate(strain > STRAINED).max() > _UNLUCKY:
            raise RunError(
                f"by t = {course.timetable.time(step):.4g}, the weights favour particles that need "
                "far shorter steps than the others; give a shorter dt beside until"
            )
        super().check(step, state, is_last=is_last)
        if course.integrator.unbiased or not step:
            self.biases = {NORMALISER: [(0.0, np.zeros(()))]}
        elif is_last and e.check_step and e.until is None:
            with torch.no_grad():
                course.setting.seeded("probe")(step, self._measure, step)

    def _measure(self, step: int) -> None:
        course = self.course
        halving = WeightedHalving(
            course.setting, course.integrator, cast(EqualSteps, course.timetable)
        )
        if (errors := halving.errors(halving.readable(), step)) is None:
            raise RunError(self._too_large("a second run with these steps blew up"))
        share = halving.gain / (halving.gain - 1)
        bound = [(0.0, np.array(share * errors.normaliser))]
        self.biases = errors.biases(share) | {NORMALISER: bound}
        bias, error = share * np.nan_to_num(errors.comparison.coordinates(lone=1.0, final=0.5))
        seen = slice(None) if self.experiment.metrics else slice(-2, None)
        excess = (abs(bias) - _SURE * error)[seen]
        self.summary = f"compared with halved steps on {halving.pilot.weights.numel():,} particles"
        if excess.max() > _GROSS:
            row, kind, k = np.unravel_index(excess.argmax(), excess.shape)
            coordinate = k % self.experiment.dimension
            raise RunError(
                self._too_large(
                    f"the {('mean', 'variance')[kind]} of coordinate {coordinate} "
                    f"is off by {abs(bias[seen][row, kind, k]):.0%} of its spread"
                )
            )
