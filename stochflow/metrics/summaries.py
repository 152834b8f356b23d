"""Metrics that read the particles or the integrator's extras directly."""

import math
from collections.abc import Callable

import attrs
import torch
from torch import Tensor

from stochflow.errors import InputError
from stochflow.laws.measure import by_weight
from stochflow.metrics.base import Metric, Snapshot
from stochflow.validation import checked, function, whole


@attrs.frozen
class Mean(Metric):
    """The mean of each coordinate. On a torus it is the circular mean."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.measure.mean()

    def spread(self, snapshot: Snapshot) -> Tensor:
        """On a torus, a mean can jump by the period. The control of the waves stands in for it."""
        mu = snapshot.measure
        return mu.variance().sqrt() + (math.inf if mu.space.period else 0)


@attrs.frozen
class Variance(Metric):
    """The variance of each coordinate. On a torus it is 1 − r, for the order parameter r."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.measure.variance()

    def spread(self, snapshot: Snapshot) -> Tensor:
        return snapshot.measure.variance()


@attrs.frozen
class Expectation(Metric):
    """∫ f dμ."""

    f: Callable[[Tensor], Tensor] = checked(function)

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.measure.integrate(self.f)

    def per_particle(self, x: Tensor) -> Tensor:
        return self.f(x)


@attrs.frozen
class Particles(Metric):
    """The positions of `count` particles spread evenly over the indices, `[..., count, d]`.

    Particles of unequal weight are picked in proportion to it, so a heavy one may repeat.
    """

    count: int = checked(whole, 1000)

    def __call__(self, snapshot: Snapshot) -> Tensor:
        mu = snapshot.measure
        if not mu.equal_weights:
            picks = by_weight(mu.weights, min(self.count, mu.size))
            return mu.points.take_along_dim(picks[..., None], -2)
        return mu.points[..., :: max(1, mu.size // self.count), :][..., : self.count, :]

    def spread(self, snapshot: Snapshot) -> Tensor:
        """Single paths are no part of the law."""
        return torch.full_like(self(snapshot), math.inf)


@attrs.frozen
class Acceptance(Metric):
    """The mean probability of acceptance in a Metropolis method, since the end of its warm-up."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        if "acceptance" not in snapshot.extras:
            raise InputError("this integrator has no acceptance rate; use integrators.MALA()")
        return snapshot.extras["acceptance"]

    def per_particle(self, x: Tensor) -> Tensor:
        """The rate is that of the run as it went, whether or not its chains mixed."""
        return x.new_zeros(x.shape[:-1])


@attrs.frozen
class ESS(Metric):
    """The effective sample size 1 / Σ w², as a share of N: 1 for equal weights."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.measure.effective_share()

    def spread(self, snapshot: Snapshot) -> Tensor:
        """It describes the sample, and is no part of the law."""
        return torch.full_like(self(snapshot), math.inf)


@attrs.frozen
class LogNormaliser(Metric):
    """Each replica's log Z up to now. `result.log_normaliser` has the last, with an error bar."""

    def __call__(self, snapshot: Snapshot) -> Tensor:
        if "log_normaliser" not in snapshot.extras or not getattr(
            snapshot.dynamics, "has_normaliser", True
        ):
            raise InputError(
                f"{type(snapshot.dynamics).__name__} has no normalising constant; "
                "dynamics.Tempering and FeynmanKac have one"
            )
        return snapshot.extras["log_normaliser"]
