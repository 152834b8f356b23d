"""Takes a run's steps: on the vector machine where that changes nothing, or else one by one."""

import contextlib
import functools
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.numerics.fusion import Symbol
from stochflow.numerics.fusion.comparison import enough, generic, matches
from stochflow.numerics.fusion.expressions import Unsupported
from stochflow.numerics.fusion.purity import Proof
from stochflow.numerics.fusion.steps import Layout, Plan, execute, record
from stochflow.numerics.noise import Noise
from stochflow.numerics.seeding import Seeded

if TYPE_CHECKING:
    from stochflow.experiment.definition import Experiment

_LONGEST, _CHECKED, _LARGE = 1024, 64, 2**15
_SAMPLED_STEPS = (2, 30, 300, 3000, 30_000)


class Stepper:
    """`fused` says whether the machine takes the steps. That follows from the `start` alone."""

    def __init__(self, experiment: "Experiment", start: State, noise: Noise) -> None:
        self.experiment, self.noise, self._start = experiment, noise, start
        self._plan: Plan | None = None
        self._span, self._trusted = _LONGEST, weakref.WeakKeyDictionary[Any, bool]()
        self._last: tuple[State | None, Any] = None, None
        e, mu = experiment, start.measure
        self._seeded = Seeded("step", noise.seed, noise.replicas.start, e.device)
        self._scratch = functools.lru_cache(1)(np.empty)  # fresh memory is slow to touch
        self._proof, self._proved_at = Proof(e.dynamics, e.integrator), -_CHECKED
        self.fused = (
            e.device.type == "cpu"
            and not torch.is_grad_enabled()
            and mu.equal_weights
            and self._proof.holds
            and self._worthwhile()
            and self._planned(0, _CHECKED) is not None
        )

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout(self._tensors(self._start))

    def advance(self, state: State, first: int, last: int) -> State:
        """The state at step `last`, given the one at step `first`."""
        e = self.experiment
        horizon = e.steps
        if self.fused and not self._proof.is_current():  # a metric may have changed the model
            self._plan, self._span = None, min(last - first, _LONGEST)
            if last == first + 1 and abs(first - self._proved_at) < _CHECKED:
                horizon = last  # running the Python for this one step costs less than a proof
            else:
                self._proof, self._proved_at = Proof(e.dynamics, e.integrator), first
        while first < last:
            plan = self._planned(first, horizon) if self.fused and self._proof.holds else None
            if plan and (state is self._last[0] or self._fits(state)):
                end = min(last, plan.steps.stop)
                state, first = self._execute(plan, state, self.noise, first, end), end
            else:
                self.noise.step = first
                state = self._seeded(first, self._step, state, e.time(first), self.noise)
                first += 1
        return state

    def _step(self, state: State, t: float, noise: Noise) -> State:
        e = self.experiment
        seen = e.dynamics.minibatch(noise) if e.integrator.minibatches else e.dynamics
        return e.integrator.step(seen, state, t, e.dt, noise)

    def _worthwhile(self) -> bool:
        """Whether the machine gains, as far as some steps from early to late can show.

        Python on stand-ins at every step, as for `math.sin(t)`, costs more than a small step.
        """
        e, replicas = self.experiment, self.experiment.replicas or 1
        for first in _SAMPLED_STEPS:
            try:
                plan = self._attempt(first, 2) or self._record(first, 1)
            except Exception as error:  # any other means that the model ends before this time
                return first != _SAMPLED_STEPS[0] and not isinstance(error, Unsupported)
            if not plan.program.suits(replicas):
                return False
            if len(plan.steps) > 2:  # it holds at all times
                break
            if len(plan.steps) == 1:
                later = self._attempt(first + 1, 1)
                small = replicas * e.particles * e.dimension < _LARGE
                if small or later is None or later.program is not plan.program:
                    return False
        return True

    def _planned(self, first: int, last: int) -> Plan | None:
        """A plan that starts with this step, if the step has a program that matches torch."""
        if self._plan is None or first not in self._plan.steps:
            count = max(1, min(self._span, last - first))
            self._plan = (count > 1 and self._attempt(first, count)) or self._attempt(first, 1)
            if self._plan and last > first + 1:
                self._span = min(_LONGEST, 4 * len(self._plan.steps) - 2)
        return self._plan if self._plan and self._agrees(self._plan, first) else None

    def _attempt(self, first: int, count: int) -> Plan | None:
        with contextlib.suppress(Exception):  # a user's error comes again in the plain step
            return self._record(first, count)
        return None

    def _record(self, first: int, count: int) -> Plan:
        points, steps = self._start.measure.points, range(first, first + count)
        return record(
            self._on_stand_ins, self._layout, points, self.noise, steps, self.experiment.time
        )

    def _on_stand_ins(self, tensors: list[Tensor], t: Any, noise: Noise) -> list[Tensor]:
        assert isinstance(tensors[0], Symbol)
        state = self._state(tensors, weights := tensors[0].tape.weights)
        state = self._step(state, t, noise)
        if state.measure.weights is not weights or not self._fits(state):
            raise Unsupported
        return self._tensors(state)

    def _agrees(self, plan: Plan, step: int) -> bool:
        if plan.program not in self._trusted:
            self._trusted[plan.program] = False
            with contextlib.suppress(Exception):  # such as a change of dtype
                # A later step, because a term may grow from zero with the time.
                later = min(step + _CHECKED, plan.steps.stop) - 1
                self._trusted[plan.program] = self._matches_torch(plan, later)
        return self._trusted[plan.program]

    def _matches_torch(self, plan: Plan, step: int) -> bool:
        """Take one step both ways, from generic points."""
        mu, tensors = self._start.measure, self._tensors(self._start)
        noise = self.noise.fresh(few := enough(mu.points))
        if few < mu.size:
            tensors = self._layout.first(few, tensors)
            start = self._state(tensors, mu.resized(tensors[0]).weights)
            return Stepper(self.experiment, start, noise)._planned(step, step + 1) is not None
        noise.step, start = step, self._start.moved(generic(mu.points))
        found = self._tensors(self._execute(plan, start, noise, step, step + 1))
        expected = self._tensors(self._step(start, self.experiment.time(step), noise))
        triples = zip(found, expected, self._tensors(start), strict=True)
        return all(matches(a, b, b - before) for a, b, before in triples)

    def _execute(self, plan: Plan, state: State, noise: Noise, first: int, last: int) -> State:
        known, memory = self._last
        memory = self._layout.pack(self._tensors(state), memory if state is known else None)
        memory = execute(plan, memory, noise, range(first, last), self._scratch)
        state = self._state(self._layout.unpack(*memory), self._start.measure.weights)
        self._last = state, memory[0]
        return state

    def _fits(self, state: State) -> bool:
        """Whether a state is of the kind that the run began with."""
        mu, start = state.measure, self._start
        return (
            type(state) is State
            and (mu.equal_weights, mu.space) == (True, start.measure.space)
            and state.extras.keys() == start.extras.keys()
            and [x.shape for x in self._tensors(state)] == self._layout.shapes
        )

    def _tensors(self, state: State) -> list[Tensor]:
        return [state.measure.points, *(state.extras[name] for name in self._start.extras)]

    def _state(self, tensors: list[Tensor], weights: Tensor) -> State:
        mu = Measure.unchecked(tensors[0], weights, self._start.measure.space, True)
        return State(mu, dict(zip(self._start.extras, tensors[1:], strict=True)))
