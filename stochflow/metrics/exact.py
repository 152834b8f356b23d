"""The curves that infinitely many particles would follow, where they are known."""

import math

import attrs
from torch import Tensor

from stochflow.dynamics import MeanFieldLangevin
from stochflow.dynamics.gaussian import ornstein_uhlenbeck
from stochflow.errors import InputError
from stochflow.laws import Normal
from stochflow.metrics.base import Metric, Snapshot
from stochflow.metrics.targets import KL, Wasserstein
from stochflow.schedules import Constant


@attrs.frozen(eq=False)
class Exact(Metric):
    """KL, W1 or W2 for the exact law of an Ornstein–Uhlenbeck process on the line.

    The initial law and the metric's target are normal. Recorded as "NAME exact", it is drawn in the
    panel of the metric NAME.
    """

    metric: Metric

    def __call__(self, snapshot: Snapshot) -> Tensor:
        model, metric, start, mu = (
            snapshot.dynamics,
            self.metric,
            snapshot.initial,
            snapshot.measure,
        )
        if not (
            type(model) is MeanFieldLangevin
            and isinstance(model.sigma or model.temperature, Constant)
            and (isinstance(metric, KL) or (isinstance(metric, Wasserstein) and metric.p in (1, 2)))
            and isinstance(start, Normal)
            and isinstance(target := metric.law(snapshot), Normal)
            and mu.dimension == 1
        ):
            raise InputError(
                "Exact knows KL, W1 and W2 between normal laws on the line, under constant noise; "
                "remove it from the metrics"
            )
        rate, limit = ornstein_uhlenbeck(model, snapshot.time)
        kept = math.exp(-rate * snapshot.time)
        shift = float(start.loc * kept - target.loc)
        scale = math.sqrt(limit.scale**2 + (start.scale**2 - limit.scale**2) * kept**2)
        gap, ratio = abs(scale - float(target.scale)), scale / float(target.scale)
        if isinstance(metric, KL):
            value = ((ratio**2 - 1) + (shift / float(target.scale)) ** 2) / 2 - math.log(ratio)
        elif metric.p == 2 or not gap:
            value = math.hypot(shift, gap)
        else:
            z = shift / gap / math.sqrt(2)
            value = gap * math.sqrt(2 / math.pi) * math.exp(-z * z) + shift * math.erf(z)
        return mu.points.new_full(mu.batch, value)
