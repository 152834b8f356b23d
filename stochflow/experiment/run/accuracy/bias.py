"""Measures, on request, the bias that the time step has left in a metric's records."""

import bisect
from typing import TYPE_CHECKING

import numpy as np
import torch

from stochflow import compiler
from stochflow.errors import InputError
from stochflow.experiment.run.accuracy.comparison import gap, interpolated
from stochflow.experiment.run.accuracy.halving import Halving, order, some_records
from stochflow.experiment.run.accuracy.pilots import count, pilot
from stochflow.experiment.run.accuracy.planning import Method, chosen
from stochflow.experiment.run.meters import evaluate
from stochflow.experiment.run.setting import Setting, running
from stochflow.laws import Measure
from stochflow.numerics import memo

if TYPE_CHECKING:
    from stochflow.experiment.definition import Experiment

# A pilot has `_PILOT` particles, but differs from the run by no more than a factor of `_RATIO`.
_PILOT, _RATIO, _RECORDS = 4096, 16, 256


class BiasMeter:
    """Stands for an experiment as it is now, so that a later change of its model is noticed."""

    def __init__(self, experiment: "Experiment") -> None:
        self.experiment = e = experiment
        self._proof = compiler.Proof(e.dynamics, e.integrator, dict(e.metrics), contents=True)

    def __call__(self, name: str, seed: int, times: np.ndarray, records: np.ndarray) -> np.ndarray:
        """The bias of `records`, whose axes are the replicas, the `times` and the metric's own."""
        if not self._proof.is_current():
            raise InputError("the model has changed since this run; call step_error before that")
        with running(self.experiment, differentiable=False):
            setting = Setting(self.experiment, seed, None)
            method, metric = chosen(setting), self.experiment.metrics[name]
            if method.integrator.unbiased:
                return np.zeros_like(records)
            size = count(setting.start)
            mu = pilot(setting, max(min(_PILOT, size * _RATIO), size // _RATIO))
            first = setting.snapshot(
                method.integrator.start(
                    setting.dynamics, mu, setting.noise(mu.points, setting.width)
                ),
                0.0,
            )
            shape = memo.on_sample(
                metric, lambda: evaluate(name, metric, first).shape[len(mu.batch) :]
            )
            if shape == records.shape[2:]:
                bias = _measured(setting, method, mu, name, times)
                late = slice(len(times) // 2, None)
                # Paths that have parted leave more noise in a pilot than the run itself has.
                is_sharp = (
                    bias[late].std(0)
                    <= records.mean(0)[late].std(0) / 2 + abs(bias[late].mean(0)) / 4
                )
                if is_sharp.all() or count(mu) >= size:
                    return np.broadcast_to(bias, records.shape).copy()
            return np.broadcast_to(
                _measured(setting, method, setting.start, name, times), records.shape
            ).copy()


def _measured(
    setting: Setting, method: Method, mu: Measure, name: str, times: np.ndarray
) -> np.ndarray:
    """Richardson's extrapolation from the run's steps and their halves."""
    table, metric = method.timetable, setting.experiment.metrics[name]
    last = bisect.bisect_left(
        range(table.records), times[-1], key=lambda k: table.time(table.step_of(k))
    )
    steps = some_records(table, _RECORDS, table.step_of(last))
    seeded, rows = setting.seeded(f"metric {name}"), []
    for step, pair in zip(
        steps, Halving(setting, method.integrator, table, mu).pairs(steps), strict=True
    ):
        coarse, fine = (
            seeded(step, evaluate, name, metric, snapshot).double() for snapshot in pair
        )
        # The same infinity has no bias.
        gaps = torch.where(coarse == fine, 0, gap(metric, pair[1], coarse, fine))
        rows.append((table.time(step), (gaps.mean(0) if mu.batch else gaps).numpy(force=True)))
    return interpolated(rows, times) / (1 - 0.5 ** order(setting, method.integrator))
