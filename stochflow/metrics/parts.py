"""A metric of one part of the state."""

from typing import Any, cast

import attrs
from torch import Tensor

from stochflow.errors import InputError, unknown
from stochflow.laws import Measure
from stochflow.metrics.base import Metric, MetricLike, Snapshot
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, function, of_type


@attrs.frozen(eq=False)
class Of(Metric):
    """A metric of one population of `Populations`, or of the "velocity" of `Underdamped`.

    The metric sees that part's own dynamics: a population's with the others held fixed, or one
    whose energy is the kinetic energy.
    """

    part: str = checked(of_type, base=str)
    metric: Metric | MetricLike = checked(function)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.metric, type):
            raise InputError(f"Of needs a metric, not its class; write {self.metric.__name__}()")

    def _view(self, snapshot: Snapshot) -> Snapshot:
        dynamics, parts = snapshot.dynamics, snapshot.parts
        if self.part not in parts:
            raise unknown(f"part of {type(dynamics).__name__}", self.part, parts)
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


@attrs.frozen(eq=False)
class OfAll:
    """A user's metric, for which `snapshot.measure` is a dict of the populations."""

    metric: MetricLike

    def __call__(self, snapshot: Snapshot) -> Any:
        s, measures = snapshot, cast(Measure, _ByName(snapshot.parts))
        return self.metric(Snapshot(measures, s.time, s.dynamics, s.extras, s.initial, s.measure))


class _ByName(dict):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"snapshot.measure holds the populations {[*self]}; write .measure[name].{name}"
        )
