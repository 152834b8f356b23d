"""Reads one metric during a run: by compiled code where that holds, and otherwise by torch."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stochflow import compiler
from stochflow.errors import InputError
from stochflow.experiment.run.absorption import is_extinct
from stochflow.experiment.run.stepping import Stepper
from stochflow.experiment.run.variants import MISMATCH, Variants
from stochflow.integrators import State
from stochflow.metrics.base import MetricLike, Snapshot
from stochflow.numerics import memo
from stochflow.numerics.seeding import Seeded


def evaluate(name: str, metric: MetricLike, snapshot: Snapshot) -> Tensor:
    """A metric's value as a real tensor that starts with the replica axes."""
    points, batch = snapshot.measure.points, snapshot.measure.batch
    version, value = points._version, metric(snapshot)
    if points._version != version:
        raise InputError(f"the metric {name!r} changes the particles in place; work on a copy")
    if not isinstance(value, Tensor):
        if memo.is_recording():
            raise compiler.Unsupported("it returns no tensor")
        if np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"the metric {name!r} must return real numbers, got {value!r:.80}")
        value = torch.tensor(np.asarray(value, float))
    if value.is_complex() or value.shape[: len(batch)] != batch:
        raise InputError(
            f"the metric {name!r} must return real values with a leading axis {list(batch)} for "
            f"the replicas, got {value.dtype} of shape {list(value.shape)}; reduce over the last "
            "axes only"
        )
    if (extinct := is_extinct(snapshot)) is None:
        return value
    value = value if value.is_floating_point() else value.double()
    return value.masked_fill(extinct.view([*batch, *[1] * (value.ndim - len(batch))]), torch.nan)


class Meter:
    """A metric of the snapshots `view(step, state)`, of which `first` is one."""

    def __init__(
        self,
        name: str,
        metric: MetricLike,
        view: Callable[[int, State], Snapshot],
        first: Snapshot,
        stepper: Stepper,
        seeded: Seeded,
    ) -> None:
        self.name, self.metric = name, metric
        self._view, self._stepper, self._seeded = view, stepper, seeded
        self.is_ours = not compiler.Proof(metric).has_users_code
        # The initial law counts only for a metric that names it.
        model = (metric, first.dynamics, types.SimpleNamespace(initial=first.initial))
        self.variants = Variants(self._value, model, stepper.noise, steps=False)
        if not stepper.is_compilable:
            self.variants.abandon("the step is not compiled")
        self.was_compiled = False

    @property
    def route(self) -> str:
        """How it was last read, and why if that was by torch."""
        if self.was_compiled:
            return self.variants.programs[0].description if self.variants.programs else "compiled"
        if self.is_ours and self._stepper.is_compilable and self.variants.obstacle != MISMATCH:
            return "an algorithm of its own, called from Python"
        return f"torch, since {self.variants.obstacle}"

    def _value(self, state: State, step: Any, _: object = None) -> Tensor:
        return evaluate(self.name, self.metric, self._view(step, state))

    def read(self, state: State, step: int) -> Tensor:
        """The value at this state."""
        if self.variants.is_hopeful(step) and (packing := self._stepper.packing(state)):
            for _ in self.variants.candidates(packing, state, step):
                if values := self.variants.outputs(packing, state, step):
                    self.was_compiled = True
                    return values[0]
        self.was_compiled = False
        return self._seeded(step, self._value, state, step)
