"""Finds, block by block, the steps at which few of a cloud's particles fail their test."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stochflow.dynamics.calculus import few_particles, heat, is_additive, noise_swing
from stochflow.errors import RunError
from stochflow.experiment.run.accuracy.limited import STRAINED, LimitedHeun
from stochflow.experiment.run.blowup import remedy
from stochflow.experiment.run.course import Course
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import Plan
from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.numerics.inputs import all_finite

ALLOWED = 0.01
"""The share of steps that may fail. With more, other particles leap the same feature unseen."""

_BLOCKS = (32, 1024)  # steps: a short one notices a single bad step, and a long one saves Python
_SHORTEST = 2.0**-34  # of the horizon
_PATIENCE = 2**13  # steps at a pace that would exhaust the budget, in case it is a brief spell
_MOST_BREAKDOWNS, _SAMPLE = 24, 256


class TooStiff(RunError):
    """The steps have become too short to go on."""

    def __init__(self, t: float, step: float) -> None:
        self.t = t
        super().__init__(
            f"near t = {t:.4g} the model needs steps of {step:.1g} or less: it is stiff there, or "
            "it blows up. Stop before that time, soften the force, or give a stiff linear part to "
            "integrators.Exponential"
        )


class March:
    """One course, which can be taken again. `edges` and `counts` hold the steps that passed."""

    def __init__(
        self, setting: Setting, integrator: LimitedHeun, mu: Measure, substeps: int = 1
    ) -> None:
        self.integrator, self.plan = integrator, Plan([0.0, integrator.horizon], [1])
        self.course = Course(setting, integrator, self.plan, mu, substeps=substeps)
        self._is_additive = is_additive(setting.dynamics, mu)

    def states(
        self, edges: Sequence[float], fewest: Sequence[int], budget: int, theta: float = 0.5
    ) -> Iterator[State]:
        """The state at each edge after the first. Steps are halves of halves of the `fewest`."""
        self.edges, self.counts = [edges[0]], list[int]()
        self._taken = self._hurried = self._breakdowns = 0
        self._budget, self._theta, self._block = budget, theta, _BLOCKS[0]
        state, self._passed = self.course.start, 0.0
        self.spreads = Spreads(self.course, (edges[1] - edges[0]) / fewest[0])
        step = math.inf
        for start, end, count in zip(edges, edges[1:], fewest, strict=False):
            total, done = count, 0
            while (end - start) / total > 1.01 * step:
                total *= 2
            while done < total:
                taken = min(self._block, total - done)
                t, later = (start + (end - start) * k / total for k in (done, done + taken))
                after, is_relaxed = self._attempt(
                    state, t, end if done + taken == total else later, taken
                )
                step = (end - start) / total
                if after is not None:
                    state, done = after, done + taken
                    step *= 2 if is_relaxed else 1
                    if is_relaxed and total > count and done % 2 == 0:
                        total, done = total // 2, done // 2
                elif taken <= _BLOCKS[0]:
                    total, done = 2 * total, 2 * done
            yield state

    def _attempt(self, state: State, t: float, end: float, count: int) -> tuple[State | None, bool]:
        """The state after these steps if they pass, and whether they could be twice as long."""
        self._require_progress(t, (end - t) / count, count)
        if self._swings(state.measure, t, (end - t) / count) > 1:
            self._block = _BLOCKS[0]
            return None, False
        self.plan.lay([t, end], [count], self._taken)
        start = self.integrator.reset(state, self.spreads.now, self._theta)
        after = self.course.stepper.advance(start, self._taken, self._taken + count)
        self._taken, self._block = self._taken + count, _BLOCKS[0]
        if not all_finite(after.measure.points):
            self._breakdowns += 1
            if self._breakdowns > _MOST_BREAKDOWNS:
                points = (s.measure.points for s in (state, after, self.course.start))
                raise RunError(
                    f"near t = {t:.4g}, particles become infinite or NaN however short the step; "
                    f"{remedy(*points)}"
                )
            return None, False
        failed, tense = (after.extras[name].mean().item() for name in ("failed", "tense"))
        if failed > ALLOWED * min(count, _BLOCKS[0]) or after.extras["strain"].max() > STRAINED / 2:
            return None, False
        if self.spreads.wakes(state.measure, after.measure):  # that coordinate went untested
            return self._attempt(state, t, end, count)
        self.edges.append(end)
        self.counts.append(count)
        self.spreads.add(after.measure, end - t)
        is_relaxed = tense <= ALLOWED * count and after.extras["tense"].max().item() <= count / 2
        is_relaxed = is_relaxed and self._swings(state.measure, t, (end - t) / count) < 0.5
        # Blocks grow while the step stays as it is, and few enough fail for a longer one to pass.
        is_steady, self._passed = (
            math.isclose((end - t) / count, self._passed, rel_tol=0.01),
            (end - t) / count,
        )
        if is_steady and failed < ALLOWED * _BLOCKS[0] / 4:
            self._block = min(max(2 * count, _BLOCKS[0]), _BLOCKS[1])
        return after, is_relaxed

    def _swings(self, mu: Measure, t: float, step: float) -> float:
        """How much the diffusion changes in a step, over what is allowed. It is a test of the whole
        cloud, since a square root changes without bound near its wall, where it does no harm.
        """
        if self._is_additive:
            return 0.0
        dynamics = self.course.dynamics
        both = noise_swing(dynamics, t + step / 2, step, few_particles(dynamics, mu, _SAMPLE))
        size, change = (z.flatten(0, -2).double().nan_to_num(0, 0).sum(0) for z in both)
        return 2 * torch.where(size > 0, change / size, 0).max().item() / self._theta**2

    def _require_progress(self, t: float, step: float, count: int) -> None:
        horizon = self.integrator.horizon
        self._hurried += count * (horizon - t > step * self._budget)
        if step < _SHORTEST * horizon or self._taken > self._budget or self._hurried > _PATIENCE:
            raise TooStiff(t, step)


class Spreads:
    """The standard deviation of each coordinate, and at least a tenth of that over all times.

    A cloud that starts at one point has none, so at first its moves in one step stand in.
    """

    def __init__(self, course: Course, step: float) -> None:
        mu, dynamics = course.start.measure, course.dynamics
        x = mu.points.flatten(0, -2)
        self.now = x.double().std(0, correction=0)
        self._origin, self._sums = x[0].double(), x.new_zeros(3, mu.dimension, dtype=torch.float64)
        if not self.now.all():
            noise = heat(dynamics, dynamics.diffusion(step / 2, mu), mu.points) * step
            moves = (dynamics.drift(step / 2, mu) * step).square() + noise
            typical = moves.flatten(0, -2).median(0).values.double().sqrt()
            self.now = torch.where(self.now > 0, self.now, typical)
        self._weighted = torch.zeros_like(self.now)

    def wakes(self, before: Measure, after: Measure) -> bool:
        """Whether a coordinate with no spread has begun to move. It is then given one."""
        if self.now.all():
            return False
        moves = (after.points - before.points).flatten(0, -2).double()
        woken = (self.now == 0) * torch.maximum(
            moves.std(0, correction=0), moves.mean(0).abs() / 100
        )
        self.now = self.now + woken
        return bool(woken.any())

    def add(self, mu: Measure, span: float) -> None:
        """Count a cloud that has stood for this span of time."""
        variance, mean = torch.var_mean(mu.points.flatten(0, -2) - self._origin, 0, correction=0)
        self._sums += span * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        time, first, second = self._sums
        # The origin counts too, since a lone particle has no spread in its first cloud.
        overall = torch.maximum(second / time - (first / time) ** 2, (first / time) ** 2 / 100)
        self.now = torch.maximum(variance, overall / 100).sqrt()
        self._weighted += span * self.now

    @property
    def typical(self) -> Tensor:
        """The mean of the spreads over time."""
        return self._weighted / self._sums[0]
