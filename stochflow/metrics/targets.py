"""Metrics that compare the particles with a target."""

from abc import abstractmethod

import attrs
import torch
from torch import Tensor

from stochflow import distances
from stochflow.distances.transport import order
from stochflow.dynamics.gaussian import ornstein_uhlenbeck
from stochflow.dynamics.langevin import overdamped
from stochflow.errors import InputError
from stochflow.kernels import InverseMultiquadric, Kernel
from stochflow.laws import Law, Measure, as_law
from stochflow.laws.adoption import adopt
from stochflow.laws.convert import LawLike
from stochflow.metrics.base import Metric, Snapshot
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, of_type, positive, whole


def _target(name: str, given: LawLike | None) -> Law | None:
    return None if given is None else as_law(given, name)


class Distance(Metric):
    """A distance from the particles to `target`.

    With no target, it is the stationary law of a `Quadratic` functional at the current temperature.
    """

    target: Law | None

    @abstractmethod
    def between(self, mu: Measure, target: Law) -> Tensor:
        """The distance for each replica."""

    def law(self, snapshot: Snapshot) -> Law:
        """The target at the time of the snapshot."""
        return self.target or ornstein_uhlenbeck(snapshot.dynamics, snapshot.time)[1]

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return self.between(snapshot.measure, self.law(snapshot))

    def _sorts_against_one_law(self, snapshot: Snapshot) -> bool:
        model, mu = snapshot.dynamics, snapshot.measure
        is_still = self.target is not None or overdamped(model, "a distance").is_isothermal
        return is_still and mu.dimension == 1 and not mu.space.period

    def floor(self, snapshot: Snapshot, noise: Noise) -> float | None:
        mu, target = snapshot.measure, self.law(snapshot)
        mu, law = (
            mu[(0,) * len(mu.batch)] if mu.batch else mu,
            adopt(target, mu.space, mu.dimension),
        )
        if getattr(getattr(law, "measure", None), "batch", ()):
            return None
        # Sorting is cheap, so a floor on the line can average more samples.
        count = max(1, min(8, (10**5 if mu.dimension == 1 else 10**3) // mu.size))
        try:
            samples = [law.draw(noise, mu.size, f"floor {k}").to(mu.points) for k in range(count)]
            values = [self.between(mu.with_points(x), target) for x in samples]
        except InputError:  # a target that cannot be sampled, or an estimate that fails on it
            return None
        return torch.stack(values).mean().item()


@attrs.frozen(eq=False)
class KL(Distance):
    """KL(particles ‖ target). See `distances.kl`."""

    target: Law | None = checked(_target, None)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return distances.kl(mu.detach() if mu.points.requires_grad else mu, target)

    def stacks(self, snapshot: Snapshot) -> bool:
        return self._sorts_against_one_law(snapshot)


@attrs.frozen(eq=False)
class Wasserstein(Distance):
    """W_p, exactly. See `distances.wasserstein`."""

    target: Law | None = checked(_target, None)
    p: float = checked(order, 2)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return distances.wasserstein(mu, target, self.p)

    def stacks(self, snapshot: Snapshot) -> bool:
        return self._sorts_against_one_law(snapshot)


@attrs.frozen(eq=False)
class SlicedWasserstein(Distance):
    """The p-mean of W_p over fixed random directions."""

    target: Law | None = checked(_target)
    p: float = checked(order, 2)
    projections: int = checked(whole, 128)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return distances.sliced_wasserstein(mu, target, self.p, self.projections)

    def stacks(self, snapshot: Snapshot) -> bool:
        return self._sorts_against_one_law(snapshot)


@attrs.frozen(eq=False)
class Sinkhorn(Distance):
    """The Sinkhorn divergence, which tends to W_p^p as the regularisation vanishes."""

    target: Law | None = checked(_target)
    regularisation: float = checked(positive)
    p: float = checked(order, 2)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return distances.sinkhorn(mu, target, self.regularisation, self.p)


@attrs.frozen(eq=False)
class MMD(Distance):
    """The maximum mean discrepancy: the root of `distances.mmd2`."""

    kernel: Kernel = checked(of_type, base=Kernel)
    target: Law | None = checked(_target)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return safe_sqrt(distances.mmd2(mu, target, self.kernel))


@attrs.frozen(eq=False)
class KSD(Distance):
    """The kernel Stein discrepancy: the root of `distances.ksd2`."""

    target: Law | None = checked(_target, None)
    kernel: Kernel = checked(of_type, InverseMultiquadric(), base=Kernel)

    def between(self, mu: Measure, target: Law) -> Tensor:
        return safe_sqrt(distances.ksd2(mu, target, self.kernel))
