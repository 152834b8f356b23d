"""A cheap test of every step of every particle, which says whether a fixed dt deserves a look.

A step keeps the move h·b that its drift made, and the largest recent change of that move. A few
times in a run, the screen notes those and the cloud's moments. From the notes it estimates how much
of the spread the steps' defects could explain. It only has to be quiet for good runs and loud for
bad ones: the verdict is the shadow's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import few_particles, kick, noise_swing, sampled
from stochflow.experiment.run.timetable import Timetable
from stochflow.integrators import Integrator, State
from stochflow.numerics.noise import Noise

SCREEN_EXTRAS = _MOVE, _JOLT = "screen move", "screen jolt"

_SAMPLE, _MOST_NOTES = 256, 8
_FLOOR = 0.01  # of the variance over the whole run: the least that a cloud's own counts as
_LOUD = 0.1  # an estimated bias, in spreads
# A squared jolt is loud at this share of the noise's step, within these shares of the variance.
_OF_NOISE, _OF_VARIANCE = 0.2, (2e-4, 0.02)


def without_screen(state: State) -> State:
    """The state as integrators, metrics and checkpoints know it."""
    if _MOVE not in state.extras:
        return state
    return State(state.measure, {k: x for k, x in state.extras.items() if k not in SCREEN_EXTRAS})


class Screen:
    """`notes[k]` holds the step, and for each coordinate the columns that `note` lists."""

    def __init__(self, dynamics: Dynamics, integrator: Integrator, timetable: Timetable) -> None:
        self.dynamics, self.integrator, self.dt = dynamics, integrator, timetable.width(0)
        self.timetable, self.notes = timetable, list[np.ndarray]()
        self.spacing = max(
            1, timetable.steps // int(np.clip(timetable.steps // 64, 2, _MOST_NOTES))
        )

    def due_after(self, step: int) -> int:
        """The next step to note. Early ones lie closer, where a transient is likely."""
        return min(max(4 * step, 4), (step // self.spacing + 1) * self.spacing)

    def armed(self, state: State) -> State:
        """The state with the screen's extras. NaN stands for the move before the first."""
        x = state.measure.points.detach()
        self._cloud, self._is_bounded = x.shape[:-1].numel(), self.dynamics.space.bounded
        extras = {_MOVE: torch.full_like(x, torch.nan), _JOLT: torch.zeros_like(x)}
        return State(state.measure, {**state.extras, **extras})

    @torch.no_grad()
    def following(self, before: State, after: State, t: Any, noise: Noise) -> State:
        """The state after a step, with the screen's extras brought up to date."""
        mu, old = before.measure, before.extras
        if after.measure.points.shape != mu.points.shape:
            return self.armed(after)
        if after.drift is not None:
            move = self.dt * after.drift
        else:
            coasting = mu.space.confine(mu.points + kick(self.dynamics, t, mu, noise.increment()))
            move = mu.space.difference(after.measure.points, coasting)
        change, fading = (move - old[_MOVE]).abs(), old[_JOLT] * (1 - 1 / (self.spacing + 1))
        extras = {_MOVE: move, _JOLT: torch.where(change > fading, change, fading)}
        return State(after.measure, {**after.extras, **extras})

    @torch.no_grad()
    @np.errstate(all="ignore")
    def note(self, step: int, state: State) -> None:
        """The mean and variance of the points and of their moves, the mean squared jolt, the
        variance of the noise's step, how much the noise changes within a step, and the move that
        the method gives up.
        """
        mu, t = (
            few_particles(self.dynamics, state.measure, _SAMPLE),
            self.timetable.time(step - 0.5),
        )
        spread, swing = (z * self.dt for z in noise_swing(self.dynamics, t, self.dt, mu))
        x, move = (_rows(sampled(z, _SAMPLE)) for z in (state.measure.points, state.extras[_MOVE]))
        jolt = (
            torch.linalg.vector_norm(state.extras[_JOLT].flatten(0, -2), dim=0) ** 2 / self._cloud
        )
        moments = [x.mean(0), x.var(0), move.mean(0), move.var(0), _rows(jolt)[0]]
        row = [np.full(mu.dimension, step), *moments, _rows(spread).mean(0), _rows(swing).mean(0)]
        lost = self.integrator.distortion(moves := torch.from_numpy(move)) * moves
        self.notes.append(np.nan_to_num([*row, _rows(lost.abs()).mean(0)]))

    @np.errstate(all="ignore")
    def loudness(self, start: Tensor) -> float:
        """The worst of the estimates, in units in which 1 is loud."""
        steps, mean, variance, move, scatter, jolt, noise, swing, lost = np.stack(self.notes, 1)
        counts, first = np.diff(steps, axis=0, prepend=0), _rows(sampled(start, _SAMPLE))
        shares, means = counts / steps[-1], np.vstack([first.mean(0), mean])
        overall = (shares * (variance + (mean - (shares * mean).sum(0)) ** 2)).sum(0)
        overall = np.maximum(overall, (means.var(0) + first.var(0)) / len(means))
        is_lone = (self._cloud < 16) & (noise > 0)  # then only time shows the spread of the law
        variance = np.maximum(variance, overall * np.where(is_lone, 1, _FLOOR))
        variance = np.maximum(variance, (1e-7 * mean) ** 2 + np.finfo(float).tiny)
        jolts = jolt / np.clip(_OF_NOISE * noise, *(share * variance for share in _OF_VARIANCE))
        lag = abs(move) / np.sqrt(4 * variance)
        if self.integrator.drift_order == 1:
            reach = np.maximum(np.ptp(means, axis=0), np.sqrt(variance))
            rates = scatter / variance + 1.5 * move**2 / (reach * np.sqrt(variance))
        else:
            rates, lag = (jolt / variance) ** 0.75 / 6, lag * self._is_bounded
        rates = rates + swing / variance + lost / np.sqrt(variance)
        defects = _accumulated(rates, noise / variance, counts)
        return float(np.nan_to_num(np.max([jolts, lag / _LOUD, defects / _LOUD]), nan=np.inf))


def _accumulated(rates: np.ndarray, dilution: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of the defects so far, of which fresh noise washes out a share at every step."""
    levels = np.zeros((len(rates) + 1, rates.shape[1]))
    for k, count in enumerate(counts):
        rate, lost = (rates[k] + rates[max(k - 1, 0)]) / 2, np.maximum(count * dilution[k], 1e-12)
        levels[k + 1] = levels[k] * np.exp(-lost) - rate * count * np.expm1(-lost) / lost
    return levels[1:]


def _rows(x: Tensor) -> np.ndarray:
    return x.numpy(force=True).reshape(-1, x.shape[-1]).astype(float)
