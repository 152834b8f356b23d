"""Keeps the graph of a long differentiable run in O(√steps) memory.

Steps go in stretches of about √steps. Autograd builds its usual graph, but the tensors that a
stretch saves for the backward pass are dropped when the stretch ends. When that pass asks for one,
the stretch is taken again from its first state, with the same noise, and saves them anew.
"""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from stochflow import compiler
from stochflow.errors import RunError
from stochflow.experiment.run.setting import running
from stochflow.integrators import State
from stochflow.numerics.memory import return_free_pages

if TYPE_CHECKING:
    from stochflow.experiment.run.course import Course

Step = Callable[[State, int], State]
"""Takes a state and the number of its step, and gives the next state."""

_MANY_NUMBERS = 2**22
"""Coordinates times steps. Up to so many, a run keeps all that it saves."""

_TURNS_A_TRIM = 8  # since the pages that are returned must be fetched again


def economical(step: Step, course: "Course", cache: compiler.Cache) -> Step:
    """The course's step, in little memory if the run is long and can surely be taken again."""
    e, steps = course.setting.experiment, course.timetable.steps
    if not cache.differentiable or course.start.measure.points.numel() * steps <= _MANY_NUMBERS:
        return step
    proof = compiler.Proof(course.dynamics, course.integrator, contents=True)
    onlookers = (compiler.Proof(x) for x in (e.stop, *e.metrics.values()))
    if proof.fault or any(x.fault and x.has_users_code for x in onlookers):
        return step
    return Recomputation(step, steps, proof, cache, functools.partial(running, e, True))


class _Stretch:
    """`saved[k]` holds what step `first + k` has saved, or `None` while that is dropped."""

    def __init__(self, owner: "Recomputation", start: State, first: int) -> None:
        self.owner, self.start, self.first = owner, start, first
        self.saved: list[list[Tensor] | None] = []
        self.counts: dict[int, int] = {}  # for the steps that can be taken again
        self.end = start.measure.points.detach()

    def drop(self) -> None:
        for k in self.counts:
            self.saved[k] = None

    def tensor(self, k: int, position: int) -> Tensor:
        if self.saved[k] is None:
            self.owner.retake(self)
        return self.saved[k][position]  # type: ignore[index]


class Recomputation:
    """Takes a run's `step`, which reads only what the `proof` covers, inside its `surroundings`.

    It refers to stretches only weakly, since the graph holds those, and no cycle through a graph
    is ever collected.
    """

    def __init__(
        self,
        step: Step,
        steps: int,
        proof: compiler.Proof,
        cache: compiler.Cache,
        surroundings: Callable[[], contextlib.AbstractContextManager],
    ) -> None:
        self._step, self._length, self._proof = step, math.isqrt(steps), proof
        self._cache, self._surroundings = cache, surroundings
        self._latest: Callable[[], _Stretch | None] = lambda: None  # the one that has its tensors
        self._is_possible, self._turns = True, 0

    def __call__(self, state: State, step: int) -> State:
        """The next state. The first step is a plain one, so autograd still sees changed tensors."""
        if step == 1:  # by now, a model that keeps a list or a count has changed it
            self._is_possible = self._proof.is_current()
        if not (step and self._is_possible):
            return self._step(state, step)
        stretch = self._latest()
        if not (stretch and self._continues(stretch, state, step)):
            self._turn_to(stretch := _Stretch(self, state, step))
        k, tensors, computed = len(stretch.saved), list[Tensor](), self._cache.computed
        stretch.saved.append(tensors)

        def pack(tensor: Tensor) -> Any:
            own = stretch.saved[k]
            own.append(tensor.detach())  # type: ignore[union-attr]
            return stretch, k, len(own) - 1  # type: ignore[arg-type]

        try:
            with torch.autograd.graph.saved_tensors_hooks(pack, _unpack):
                after = self._step(state, step)
        except RuntimeError as error:
            if "saved tensor hooks" not in str(error):
                raise
            self._is_possible = False  # the model uses torch.func, which does not allow them
            return self._step(state, step)
        if self._cache.computed == computed:  # or it has done something that it will not repeat
            stretch.counts[k] = len(tensors)
        stretch.end = after.measure.points.detach()
        return after

    def _continues(self, stretch: _Stretch, state: State, step: int) -> bool:
        is_next = step == stretch.first + len(stretch.saved) < stretch.first + self._length
        return is_next and state.measure.points.data_ptr() == stretch.end.data_ptr()

    def _turn_to(self, stretch: _Stretch) -> None:
        if before := self._latest():
            before.drop()
        self._latest, self._turns = weakref.ref(stretch), self._turns + 1
        if self._turns % _TURNS_A_TRIM == 0:  # the graph's nodes are left among the dropped tensors
            return_free_pages()

    def retake(self, stretch: _Stretch) -> None:
        """Fill in what a stretch has dropped."""
        if not self._proof.is_current():
            raise RunError(
                "the model has changed since this run, whose gradient takes its steps again; call "
                "backward before you change the model or a variable that it reads"
            )
        self._turn_to(stretch)
        state, found = stretch.start, []
        with self._surroundings(), self._cache.opened():
            for k in range(len(stretch.saved)):
                found.append(tensors := list[Tensor]())
                with _collecting(tensors):
                    state = self._step(state, stretch.first + k)
        is_same = torch.allclose(state.measure.points, stretch.end, equal_nan=True)
        if not is_same or any(len(found[k]) != count for k, count in stretch.counts.items()):
            raise RunError(
                f"the steps from {stretch.first} on came out differently when the gradient took "
                "them again; the model must be a function of its parameters and the run's noise"
            )
        for k in stretch.counts:
            stretch.saved[k] = found[k]


def _unpack(handle: tuple[_Stretch, int, int]) -> Tensor:
    return handle[0].tensor(*handle[1:])


def _collecting(tensors: list[Tensor]) -> contextlib.AbstractContextManager:
    def pack(tensor: Tensor) -> Tensor:
        tensors.append(plain := tensor.detach())
        return plain

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda plain: plain)
