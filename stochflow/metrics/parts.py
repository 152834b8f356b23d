"""A metric of one part of the state."""

import attrs
from torch import Tensor

from stochflow.dynamics import Populations
from stochflow.errors import unknown
from stochflow.metrics.base import Metric, MetricLike, Snapshot
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, function, of_type


@attrs.frozen(eq=False)
class Of(Metric):
    """A metric of one population of `Populations`, or of the "velocity" of `Underdamped`.

    For a population, the metric sees that population's own dynamics, with the others held fixed.
    """

    part: str = checked(of_type, base=str)
    metric: Metric | MetricLike = checked(function)

    def _view(self, snapshot: Snapshot) -> Snapshot:
        dynamics, parts = snapshot.dynamics, snapshot.parts
        if self.part not in parts:
            raise unknown(f"part of {type(dynamics).__name__}", self.part, parts)
        if isinstance(dynamics, Populations):
            dynamics = dynamics.seen_by(self.part, parts)
        initial = snapshot.initial and snapshot.initial.part(self.part)
        return Snapshot(parts[self.part], snapshot.time, dynamics, snapshot.extras, initial)

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return self.metric(self._view(snapshot))

    def floor(self, snapshot: Snapshot, noise: Noise) -> float | None:
        return (
            self.metric.floor(self._view(snapshot), noise)
            if isinstance(self.metric, Metric)
            else None
        )

    def spread(self, snapshot: Snapshot) -> Tensor | None:
        return self.metric.spread(self._view(snapshot)) if isinstance(self.metric, Metric) else None
