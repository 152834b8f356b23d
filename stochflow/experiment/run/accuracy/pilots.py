"""Smaller or larger clouds that stand in for a run's own while its error is measured."""

import math

from stochflow.dynamics.calculus import accepts, sampled
from stochflow.experiment.run.setting import Setting
from stochflow.laws import Measure

_FEWEST_INTERACTING = 512  # a much thinner system is another system


def count(mu: Measure) -> int:
    """The particles of all replicas."""
    return mu.weights.numel()


def pilot(setting: Setting, size: int) -> Measure:
    """About so many particles in all, or the run's own if the model will take no others.

    Independent particles are repeated to reach the size, and each copy gets its own noise.
    """
    dynamics, mu = setting.dynamics, setting.start.detach()
    x, weights = mu.points, mu.weights[..., None]
    if size >= 2 * count(mu) and not dynamics.interacts:
        x, weights = (z.repeat_interleave(size // count(mu), -2) for z in (x, weights))
    elif size < count(mu):
        each = max(size, _FEWEST_INTERACTING) if dynamics.interacts else size
        kept = slice(math.ceil(size / mu.size) if mu.batch else None)
        x, weights = (sampled(z[kept], each) for z in (x, weights))
    else:
        return mu
    weights = weights[..., 0] / weights.sum((-2, -1))[..., None]
    other = Measure.unchecked(x, weights, mu.space, mu.equal_weights)
    return other if accepts(dynamics, other) else mu
