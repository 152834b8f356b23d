"""Judges a fixed dt: a pilot takes those steps, and a careful solver follows the same path.

Half the step can be as wrong as the whole, so the careful solver adapts its steps. An integrator of
the user's may do more than solve the equation, and is judged against its own halved steps. So is a
model that draws random numbers, whose jumps the careful solver would chase for ever.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.dynamics import Dynamics
from stochflow.experiment.run.accuracy.comparison import Comparison, coordinate_values
from stochflow.experiment.run.accuracy.halving import Halving, order, some_records
from stochflow.experiment.run.accuracy.limited import LimitedHeun
from stochflow.experiment.run.accuracy.marching import March, TooStiff
from stochflow.experiment.run.accuracy.masses import lost_mass
from stochflow.experiment.run.accuracy.pilots import count, pilot
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.timetable import EqualSteps
from stochflow.integrators import Integrator, State
from stochflow.laws import Measure
from stochflow.metrics import Snapshot
from stochflow.numerics.noise import Noise

GROSS = 0.1
"""The bias, in spreads and less three standard errors, at which a run is refused."""

_OF_FINAL = 0.5  # of the last spread: an early error that is small beside it is not gross
_NEVER = 0.3  # spreads: the pilot grows until it can rule out a bias of this size
_SIZES = (64, 256, 4096)  # a first pilot has between the first two, and may grow to the third
_BUDGET = 256  # steps of the careful solver for each of the run's
_LOOKS = 3  # ever finer, in case the careful solver is the one that is wrong


@attrs.frozen(eq=False)
class _Bridged(LimitedHeun):
    """Draws its noise on the Brownian bridges of `other`, whose steps are `outer` long."""

    other: Integrator | None = None
    outer: float = 1.0

    minibatches = False

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        state = super().start(dynamics, measure, noise)
        return State(measure, {**state.extras, "rest": torch.zeros_like(noise.unit_increment())})

    def surroundings(
        self, dynamics: Dynamics, state: State, t: Any, dt: Any, noise: Noise
    ) -> tuple[Dynamics, tuple[Any, Any, Any], Tensor, dict[str, Tensor]]:
        assert self.other
        step, is_first, share = (
            compiler.followed(f, t, dt) for f in (self._step, self._is_first, self._share)
        )
        theirs = noise.at(step)
        whole = self.other.brownian_increment(state.measure, theirs) * math.sqrt(self.outer)
        rest = whole * is_first + state.extras["rest"] * (1 - is_first)
        dw = rest * share + noise.normal("bridge", rest.shape[-2:]) * (dt * (1 - share)) ** 0.5
        times = super().surroundings(dynamics, state, t, dt, noise)[1]
        if dynamics.scheduled:
            times = (step * self.outer * (1 + 1e-15),) * 3
        return dynamics.minibatch(theirs), times, dw, {"rest": rest - dw}

    def _step(self, t: float, dt: float) -> int:
        return int((t + dt / 2) / self.outer)

    def _is_first(self, t: float, dt: float) -> float:
        return float(t - self._step(t, dt) * self.outer < dt / 2)

    def _share(self, t: float, dt: float) -> float:
        """This step's part of what is left of the outer one."""
        return min(dt / max((self._step(t, dt) + 1) * self.outer - t, dt), 1.0)


class Shadow:
    """Judges the first `last` steps of a screened course. `summary` says what was found."""

    def __init__(self, course: Course, last: int, breaks: np.ndarray) -> None:
        self.course, self.setting, self.breaks = course, course.setting, breaks
        assert isinstance(course.timetable, EqualSteps)
        self.table, e = course.timetable, course.setting.experiment
        self.visible = some_records(self.table, 24, last) if e.metrics else [last]
        self.steps = sorted({*self.visible, *(last * k // 12 for k in range(13))} - {0})
        self.summary = ""
        self._draws = self.setting.model_draws(self.table.time(last))
        if self._draws:
            self.setting = self.setting.frozen()

    def fault(self, loudness: float) -> str | None:
        """What is grossly wrong, in words."""
        total = count(self.setting.start)
        size, mu = int(np.clip(total, *_SIZES[:2])), None
        while mu is None or count(larger := pilot(self.setting, size)) > count(mu):
            mu = pilot(self.setting, size) if mu is None else larger
            try:
                fault, bound, own = self._judged(mu)
            except TooStiff as error:
                return f"the model is stiff near t = {error.t:.4g}, or blows up there"
            self.summary = (
                f"on {count(mu):,} particles, no mean or variance is off by over {bound:.2g} of "
                "its spread"
            )
            # A pilot that is much quieter than the run has missed its rare events.
            if fault or (bound < _NEVER and (loudness < 1 or own > loudness / 4)):
                return fault
            size = min(8 * max(size, count(mu)), max(total, _SIZES[2]))
        return None

    def _judged(self, mu: Measure) -> tuple[str | None, float, float]:
        """The fault, a bound on the bias, and how loud the pilot's own screen is."""
        integrator, e = self.course.integrator, self.setting.experiment
        if self._draws or not integrator.explicit:
            pairs = Halving(self.setting, integrator, self.table, mu).pairs(self.steps)
            comparison, _ = self._compared(pairs, mu)
            bias, error = self._table(comparison) / (1 - 0.5 ** order(self.setting, integrator))
            return self._words(bias, error), np.max(abs(bias) + 2 * error), math.inf
        coarse = Course(
            self.setting, integrator, self.table, mu, substeps=e.substeps, screened=True
        )
        horizon = self.table.time(self.steps[-1])
        method = _Bridged(
            horizon, mu.points.new_ones(mu.dimension), True, integrator, self.table.dt
        )
        march, before = March(self.setting, method, mu, e.substeps), np.zeros(())
        for look in range(_LOOKS):
            comparison, late = self._compared(self._pairs(coarse, march, look), mu)
            bias, error = self._table(comparison)
            is_steady = abs(bias - before) < 0.3 * abs(bias) + 3 * error
            is_last = look == _LOOKS - 1
            fault = self._words(
                bias * ((np.sign(bias) * before > 0) & (is_steady | is_last)), error
            )
            if fault or not self._words(bias, error):
                break
            before = bias * (abs(bias) - 3 * error > GROSS)
        fault = fault or self._lost_mass(comparison, late)
        assert coarse.screen
        return fault, np.max(abs(bias) + 2 * error), coarse.screen.loudness(mu.points)

    def _pairs(
        self, coarse: Course, march: March, look: int
    ) -> Iterator[tuple[Snapshot, Snapshot]]:
        table, screen = self.table, coarse.screen
        assert screen
        edges, fewest = _stretches(table, self.steps, self.breaks)
        budget = max(_BUDGET * self.steps[-1], 2**16) << look
        careful = march.states(edges, [n << (look + 1) for n in fewest], budget, 0.5 ** (look + 1))
        arrivals = zip(edges[1:], careful, strict=True)
        screen.notes.clear()
        for step, state in zip(self.steps, coarse.states(self.steps), strict=True):
            t = table.time(step)
            fine = next(state for edge, state in arrivals if edge == t)
            screen.note(step, state)
            yield self.setting.snapshot(state, t), self.setting.snapshot(fine, t)

    def _compared(
        self, pairs: Iterator[tuple[Snapshot, Snapshot]], mu: Measure
    ) -> tuple[Comparison, list[list[np.ndarray]]]:
        """The comparison, and the coordinates of both clouds in the second half of the run."""
        comparison, first, late = Comparison(), self.setting.snapshot(State(mu), 0.0), []
        comparison.add(first, first, is_late=False)
        for step, pair in zip(self.steps, pairs, strict=True):
            is_late = 2 * step >= self.steps[-1]
            comparison.add(*pair, is_late=is_late)
            if is_late:
                late.append([coordinate_values(snapshot.measure) for snapshot in pair])
        return comparison, late

    def _table(self, comparison: Comparison) -> np.ndarray:
        """`[bias or error, row, mean or variance, coordinate]`, for the rows that users see."""
        seen = [False, *(step in self.visible for step in self.steps), True]
        return np.nan_to_num(comparison.coordinates(lone=1.0, final=_OF_FINAL)[:, seen])

    def _lost_mass(self, comparison: Comparison, late: list[list[np.ndarray]]) -> str | None:
        coarse, fine = np.swapaxes(late, 0, 1)
        if (
            lost := lost_mass(coarse, fine, comparison.spreads(lone=1.0).max(0)[: fine.shape[-1]])
        ) is None:
            return None
        k, amounts = lost
        coordinate = k % self.setting.experiment.dimension
        return f"in the second half of the run coordinate {coordinate} {amounts}"

    def _words(self, bias: np.ndarray, error: np.ndarray) -> str | None:
        excess = abs(bias) - 3 * error
        if not excess.max() > GROSS:
            return None
        row, kind, k = np.unravel_index(excess.argmax(), excess.shape)
        times = [self.table.time(step) for step in self.steps if step in self.visible]
        when = f"at t = {times[row]:.4g}" if row < len(times) else "in the second half of the run"
        size = abs(bias[row, kind, k])
        amount = f"{size:.0%} of" if size < 3 else f"{size:.3g} times"
        d = self.setting.experiment.dimension
        what = (
            "the time spent inside" if self.course.absorption and k == d else f"coordinate {k % d}"
        )
        return f"{when} the {('mean', 'variance')[kind]} of {what} is off by {amount} its spread"


def _stretches(
    table: EqualSteps, steps: Sequence[int], breaks: np.ndarray
) -> tuple[list[float], list[int]]:
    """Edges at the steps, at the breaks and around them; and the run's steps between each two."""
    places = breaks[breaks < table.time(steps[-1])] / table.dt
    inside = places[abs(places - places.round()) > 1e-6]
    whole = {
        0,
        *steps,
        *places.round().astype(int).tolist(),
        *np.floor(inside).astype(int).tolist(),
        *np.ceil(inside).astype(int).tolist(),
    }
    edges = sorted([*map(table.time, whole), *(inside * table.dt).tolist()])
    return edges, [max(round(span / table.dt), 1) for span in np.diff(edges)]
