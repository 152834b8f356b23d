"""Looks at a run now and then, and stops it if its steps no longer mean anything."""

import numpy as np
import torch

from stochflow.density.breaks import breaks
from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import few_particles, heat
from stochflow.errors import RunError
from stochflow.experiment.run.accuracy.jumps import jump_in
from stochflow.experiment.run.accuracy.limited import STRAINED, LimitedHeun
from stochflow.experiment.run.accuracy.shadow import Shadow
from stochflow.experiment.run.course import Course
from stochflow.integrators import State
from stochflow.laws import Measure

_FIRST_VERDICT, _GROWTH = 4096, 8  # steps, for a long run that should not wait for its end
_LOOKS = 16  # at a run that has no screen
_STRIKES = 3
_UNLUCKY = 1e-3  # of the particles: near a singular force, some fail many steps in a row by chance


class Strained(RunError):
    """Some particles keep failing their steps, though none of the pilot's did."""


class Guard:
    """`due` is the next step to look at. A plan that was made `in_full` has missed no particle."""

    def __init__(self, course: Course, *, in_full: bool) -> None:
        self._may_strain = _UNLUCKY * in_full
        self.course, self.experiment = course, course.setting.experiment
        self._seeded, self._strikes = course.setting.seeded("probe"), 0
        self._verdict = _FIRST_VERDICT
        unchecked = "exact at any dt" if course.integrator.unbiased else "not checked"
        self.summary = "screened" if course.screen else unchecked
        self.resume(0)

    def resume(self, step: int) -> None:
        """Go on from this step."""
        steps, screen = self.course.timetable.steps, self.course.screen
        spacing = max(steps // _LOOKS, 64)
        self.due = min(screen.due_after(step) if screen else (step // spacing + 1) * spacing, steps)

    def check(self, step: int, state: State, *, is_last: bool = False) -> None:
        """Raise a `RunError` with a remedy for a fault."""
        if step:
            with torch.no_grad():
                self._seeded(step, self._check, step, state, is_last)
        if step and is_last and self.experiment.check_step and state.measure.points.requires_grad:
            self._seeded(step, self._require_smooth, step, state)
        self.resume(step)

    def _check(self, step: int, state: State, is_last: bool) -> None:
        course, e = self.course, self.experiment
        t, dt = course.timetable.time(step), course.timetable.width(step - 1)
        is_limited = isinstance(course.integrator, LimitedHeun)
        if is_limited and (state.extras["strain"] > STRAINED).float().mean() > self._may_strain:
            raise Strained(
                f"by t = {t:.4g}, some particles need far shorter steps than {dt:.2g}; give a "
                "shorter dt beside until, or soften the force"
            )
        symptom = course.integrator.symptom(state) if e.check_step else None
        fault = symptom and self._too_large(symptom)
        fault = fault or _rounded_away(
            course.dynamics, state.measure, t - dt / 2, dt, course.timetable.steps
        )
        self._strikes = self._strikes + 1 if fault else 0
        if fault and (is_last or self._strikes >= _STRIKES):
            raise RunError(f"at step {step} (t = {t:g}), {fault}")
        if course.screen:
            course.screen.note(step, state)
            if is_last or (e.metrics and self._verdict <= step <= course.timetable.steps // 4):
                self._verdict = _GROWTH * step
                self._judge(step, t)

    @torch.no_grad()
    def _require_smooth(self, step: int, state: State) -> None:
        t = self.course.timetable.time(step) - self.course.timetable.width(step - 1) / 2
        if place := jump_in(self.course.dynamics, t, state.measure):
            raise RunError(
                f"the drift jumps near {[round(x, 4) for x in place]!s:.80}, so a gradient through "
                "the run would not be that of the law; smooth it, as with tanh(x / ε) for sign(x). "
                "For the derivative of these very paths, set check_step=False"
            )

    def _judge(self, step: int, t: float) -> None:
        course = self.course
        assert course.screen
        loudness, found = course.screen.loudness(course.setting.start.points), np.empty(0)
        if course.stepper.reads_time and not course.dynamics.scheduled:
            found = breaks(course.dynamics, course.setting.start, t, by_torch=False)
        has_pulse = (np.diff(found) < 3 * course.timetable.width(0)).any()
        self.summary = "screened, with no sign of a gross error"
        # The screen does not see exits. Under common noise, a pilot has too few of them to judge.
        has_exits = course.absorption and not course.dynamics.shared
        if loudness >= 1 or has_pulse or has_exits:
            shadow = Shadow(course, step, found)
            if fault := shadow.fault(loudness):
                raise RunError(self._too_large(fault))
            self.summary = f"shadowed with finer steps: {shadow.summary}"

    def _too_large(self, fault: str) -> str:
        integrator = self.course.integrator
        instead = "" if integrator.unbiased else "give until= in place of dt and steps, or "
        return (
            f"dt = {self.course.timetable.width(0):g} is too large for "
            f"{type(integrator).__name__}: "
            f"{fault}; {instead}lower dt. To study the discrete algorithm itself, set "
            "check_step=False"
        )


def _rounded_away(dynamics: Dynamics, mu: Measure, t: float, dt: float, steps: int) -> str | None:
    """Find coordinates whose drift is lost to rounding, with too little noise to dither it."""
    eps = torch.finfo(mu.points.dtype).eps
    if steps * eps < 1e-4:
        return None
    x = (mu := few_particles(dynamics, mu, 256)).points
    drift, size = dynamics.drift(t, mu), x.abs()
    lost = ((x + drift * dt) - x - drift * dt).abs()
    is_still = heat(dynamics, dynamics.diffusion(t, mu), x) * dt < (eps * size) ** 2
    lost = lost * ((lost > 0.05 * dt * drift.abs()) & is_still)
    if not (lost * steps > 1e-4 * size).any():
        return None
    # Near a minimum the drift fades, so only one relaxation time of it goes missing.
    nudge = eps**0.5 * size * drift.sign()
    rate = ((dynamics.drift(t, mu.with_points(x + nudge)) - drift) / nudge).abs().nan_to_num() * dt
    if (lost * (1 / rate).clamp(max=steps) > 1e-4 * size).float().mean(-2).max() < 0.1:
        return None
    return (
        f"the steps are lost to rounding in dtype {x.dtype}; use float64, a larger dt, or centre "
        "the coordinates"
    )
