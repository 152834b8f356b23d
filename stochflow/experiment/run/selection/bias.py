"""Measures, on request, the bias of a metric that a weighted run did not measure itself."""

import bisect

import numpy as np

from stochflow.errors import InputError
from stochflow.experiment.run.accuracy.bias import BiasMeter
from stochflow.experiment.run.accuracy.comparison import interpolated
from stochflow.experiment.run.methods import method_for
from stochflow.experiment.run.selection.pairs import WeightedHalving
from stochflow.experiment.run.setting import Setting, running


class WeightedBiasMeter(BiasMeter):
    """Its two pilots share their ancestors."""

    def __call__(self, name: str, seed: int, times: np.ndarray, records: np.ndarray) -> np.ndarray:
        e = self.experiment
        if e.integrator and e.integrator.unbiased:
            return np.zeros_like(records)
        if not self._proof.is_current():
            raise InputError("the model has changed since this run; call step_error before that")
        with running(e, differentiable=False):
            integrator, table, *_ = method_for(setting := Setting(e, seed, None))
            halving = WeightedHalving(setting, integrator, table)
            last = bisect.bisect_left(range(table.steps), times[-1], key=table.time)
            errors = halving.errors({name: e.metrics[name]}, last)
        rows = errors.biases(halving.gain / (halving.gain - 1)).get(name) if errors else None
        if not rows or rows[0][1].size != records[0, 0].size:
            raise InputError(f"a pilot with fewer particles cannot measure the metric {name!r}")
        return np.broadcast_to(
            interpolated(rows, times).reshape(records.shape[1:]), records.shape
        ).copy()
