"""Takes the records of a whole block of steps, within one call of compiled code."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
import torch

from stochflow.compiler import Program
from stochflow.experiment.run.meters import Meter, evaluate
from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.metrics import Metric, Snapshot
from stochflow.metrics.base import MetricLike

_FEWEST_RECORDS = 100  # to repay the compilation of one more observer
_MOST_NUMBERS = 2**16  # in a cloud whose metrics still feel the cost of a call from Python


class Observers:
    """A compiled metric runs after its steps. For those that sort, the particles are kept instead,
    and each of them then reads all of a block's records in one call.
    """

    def __init__(
        self,
        meters: Mapping[str, Meter],
        new_meter: Callable[[str, MetricLike], Meter],
        start: State,
        first: Snapshot,
        records: int,
    ) -> None:
        self._meters, self._first, mu = meters, first, first.measure
        repays = records >= _FEWEST_RECORDS and mu.points.numel() <= _MOST_NUMBERS
        self._stacked = [
            name
            for name, meter in meters.items()
            if repays and mu.equal_weights and meter.is_ours and not meter.was_compiled
            if isinstance(meter.metric, Metric) and meter.metric.stacks(first)
        ]
        self.compiled = [meter for name, meter in meters.items() if name not in self._stacked]
        if self._stacked:
            self.compiled.append(new_meter("positions", _positions))
            self.compiled[-1].read(start, 0)

    def programs(self) -> list[Program]:
        """What must follow the steps. It is empty if some record needs Python."""
        if all(meter.was_compiled and meter.variants.programs for meter in self.compiled):
            return [meter.variants.programs[0] for meter in self.compiled]
        return []

    def values(self, count: int) -> dict[str, np.ndarray]:
        """Each metric at the records that the programs have just taken."""
        kept = [program.kept(count)[0] for program in self.programs()]
        names = (name for name in self._meters if name not in self._stacked)
        values = dict(zip(names, kept, strict=False))
        if self._stacked:
            mu, points = self._first.measure, torch.from_numpy(kept[-1])
            stack = Measure.unchecked(points, mu.weights.expand(points.shape[:-1]), mu.space, True)
            snapshot = attrs.evolve(self._first, measure=stack)
            for name in self._stacked:
                values[name] = evaluate(name, self._meters[name].metric, snapshot).numpy()
        return values


def _positions(snapshot: Snapshot) -> torch.Tensor:
    return snapshot.measure.points
