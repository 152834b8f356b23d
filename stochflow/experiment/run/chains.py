"""Follows some independent particles through a run, so that `average` can compare them."""

import contextlib
import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from stochflow.dynamics.calculus import sampled
from stochflow.experiment.results.mixing import FEWEST_DRAWS, mean_squares
from stochflow.experiment.results.stacking import Variable
from stochflow.laws import Measure
from stochflow.metrics.base import Metric, MetricLike

_MOST_CHAINS, _MOST_DRAWS, _MOST_NUMBERS = 128, 32, 2**16


def chain_count(particles: int, replicas: int, dimension: int) -> int:
    """How many particles of each replica to follow."""
    return min(particles, _MOST_CHAINS, _MOST_NUMBERS // (replicas * dimension))


def _spacing(record: int) -> int:
    return 1 << (record // _MOST_DRAWS).bit_length()


class Chains:
    """`draws[k]` holds the positions of `count` particles at record k, for evenly spaced k.

    The spacing doubles as the run goes on, so it does not depend on where the run will end.
    """

    def __init__(self, count: int, weights: Tensor) -> None:
        self.count, self._weights = count, weights
        self.draws: dict[int, Tensor] = {}

    def next_due(self, record: int, final: int) -> int:
        """The next record whose positions will still be kept at the `final` one."""
        spacing = _spacing(max(final, record))
        return (record // spacing + 1) * spacing if self.count > 1 else max(final, record) + 1

    def is_due(self, record: int) -> bool:
        """Whether the positions at this record are still wanted."""
        return self.count > 1 and record % _spacing(record) == 0 and record not in self.draws

    def add(self, record: int, mu: Measure) -> None:
        """Keep the positions at a record that is due."""
        # Weights that change can move mass between wells that no particle leaves.
        if self.count <= mu.size and (mu.equal_weights or torch.equal(mu.weights, self._weights)):
            self.draws = {k: x for k, x in self.draws.items() if k % _spacing(record) == 0}
            self.draws[record] = sampled(mu.points.detach(), self.count)

    def variables(
        self, metrics: Mapping[str, MetricLike], period: float | None, time: Callable[[int], float]
    ) -> dict[str, Variable]:
        """The mean squares of the positions, and of each metric that has values per particle."""
        if len(self.draws) < FEWEST_DRAWS:
            return {}
        x = torch.cat(list(self.draws.values()), -2)
        batch = x.shape[:-2]
        angles = x * (2 * math.pi / period) if period else None
        values = {
            "mixing__positions": x
            if angles is None
            else torch.cat([angles.cos(), angles.sin()], -1)
        }
        for name, metric in metrics.items():
            with contextlib.suppress(RuntimeError):  # a coefficient for each particle fixes N
                if isinstance(metric, Metric) and (own := metric.per_particle(x)) is not None:
                    values[f"chains__{name}"] = own
        times = np.array([time(k) for k in self.draws][: 1 - FEWEST_DRAWS])
        variables: dict[str, Variable] = {"mixing__times": (("mixing__start",), times)}
        for key, value in values.items():
            draws = value.numpy(force=True).reshape(*batch, len(self.draws), self.count, -1)
            axes = (*["replica"] * len(batch), "mixing__start", "mixing__square", f"axis__{key}")
            with np.errstate(all="ignore"):
                variables[key] = axes, mean_squares(draws.astype(float))
        return variables
