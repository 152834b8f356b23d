"""Users' torch code in a metric, as one compiled pass over the particles."""

import types
from collections.abc import Callable
from typing import Any, cast

import attrs
from torch import Tensor

from stochflow.laws.measure import Measure, compiled
from stochflow.metrics.base import MetricLike, Snapshot

_FEWEST = 2**13  # With fewer numbers than this, torch is as quick.


def measured(owner: object, f: Callable[[Measure], Tensor], mu: Measure) -> Tensor:
    """f(μ), where f depends only on μ and the `owner`."""
    return f(mu) if mu.size * mu.dimension < _FEWEST else compiled(owner, f, mu)


def as_recorded(metric: MetricLike) -> MetricLike:
    """The form of a metric that a run calls. The library's own need no help."""
    module = getattr(type(metric).__call__, "__module__", "")
    return metric if module.startswith("stochflow.") else _Fused(metric)


@attrs.frozen(eq=False, slots=False)
class _Fused:
    metric: MetricLike

    def __call__(self, snapshot: Snapshot) -> Any:
        if "_plain" in vars(self):
            return self.metric(snapshot)

        def of(mu: Measure) -> Any:
            if mu is snapshot.measure:  # it was not compiled, and will not be at the next record
                vars(self)["_plain"] = True
                return self.metric(snapshot)
            # A metric that reads more than the measure fails on this, and so stays in torch.
            return self.metric(cast(Snapshot, types.SimpleNamespace(measure=mu)))

        return measured(self, of, snapshot.measure)
