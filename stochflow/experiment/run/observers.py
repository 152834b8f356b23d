"""Takes the records of a whole block of steps, within one call of compiled code."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
import torch

from stochflow.compiler import Program
from stochflow.experiment.run.meters import Meter, evaluate
from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.metrics import Metric, Of, Snapshot
from stochflow.metrics.base import MetricLike

_FEWEST_RECORDS = 100  # to repay the compilation of one more observer
_MOST_NUMBERS = 2**16  # in a cloud whose metrics still feel the cost of a call from Python


class Observers:
    """A compiled metric runs after its step. For a built-in with an algorithm of its own, the
    particles are kept instead. One that `stacks` then reads all of a block's records in one call.
    """

    def __init__(
        self,
        meters: Mapping[str, Meter],
        new_meter: Callable[[str, MetricLike], Meter],
        start: State,
        first: Snapshot,
        records: int,
    ) -> None:
        self._first, mu = attrs.evolve(first, extras={}), first.measure
        repays = records >= _FEWEST_RECORDS and mu.points.numel() <= _MOST_NUMBERS
        self._later = {
            name: meter.metric
            for name, meter in meters.items()
            if repays and mu.equal_weights and mu.points.is_cpu
            if meter.is_ours and not meter.variants.programs
            if isinstance(meter.metric, Metric) and not isinstance(meter.metric, Of)
        }
        self.compiled = [meter for name, meter in meters.items() if name not in self._later]
        self._names = [meter.name for meter in self.compiled]
        if self._later:
            self.compiled.append(new_meter("positions", _positions))
            self.compiled[-1].read(start, 0)

    def programs(self) -> list[Program]:
        """What must follow the steps. It is empty if some record needs Python."""
        if all(meter.was_compiled and meter.variants.programs for meter in self.compiled):
            return [meter.variants.programs[0] for meter in self.compiled]
        return []

    def values(self, times: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric at the records that the programs have just taken."""
        kept = [program.kept(len(times))[0] for program in self.programs()]
        values = dict(zip(self._names, kept, strict=False))
        singles = {name: m for name, m in self._later.items() if not m.stacks(self._first)}
        if len(singles) < len(self._later):
            stack = self._snapshot(kept[-1], times[0].item())
            for name in self._later.keys() - singles.keys():
                values[name] = evaluate(name, self._later[name], stack).numpy()
        rows: dict[str, list] = {name: [] for name in singles}
        for k in range(len(times) if singles else 0):
            snapshot = self._snapshot(kept[-1][k].copy(), times.item(k))
            for name, metric in singles.items():
                rows[name].append(evaluate(name, metric, snapshot).tolist())
        return values | {name: np.array(row) for name, row in rows.items()}

    def _snapshot(self, positions: np.ndarray, time: float) -> Snapshot:
        first, points = self._first, torch.from_numpy(positions)
        weights = first.measure.weights
        if points.ndim > weights.ndim + 1:
            weights = weights.expand(points.shape[:-1])
        mu = Measure.unchecked(points, weights, first.measure.space, True)
        return Snapshot(mu, time, first.dynamics, first.extras, first.initial)


def _positions(snapshot: Snapshot) -> torch.Tensor:
    return snapshot.measure.points
