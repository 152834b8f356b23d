"""The contract of a quantity that is recorded during a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import attrs
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.laws import Law, Measure
from stochflow.numerics.noise import Noise


@attrs.define(eq=False)
class Snapshot:
    """A run at one time: the visible particles, the integrator's extras, and the law at t = 0."""

    measure: Measure
    time: float
    dynamics: Dynamics
    extras: Mapping[str, Tensor] = attrs.field(factory=dict)
    initial: Law | None = None
    whole: Measure | None = None
    """The particles with their hidden coordinates, if they have any."""

    @property
    def parts(self) -> dict[str, Measure]:
        """Each population by name, or the "velocity" of a kinetic dynamics."""
        return self.dynamics.parts(self.whole or self.measure)

    @property
    def velocities(self) -> Tensor:
        """`[..., N, d]`, for a kinetic dynamics."""
        if "velocity" not in (parts := self.parts):
            raise InputError(f"{type(self.dynamics).__name__} has no velocities; Underdamped has")
        return parts["velocity"].points


class Metric(ABC):
    """Something to record. A plain function of the snapshot works too."""

    @abstractmethod
    def __call__(self, snapshot: Snapshot) -> Tensor:
        """The value for each replica: `[...]`, or `[..., d]` for one per coordinate."""

    def stacks(self, snapshot: Snapshot) -> bool:
        """Whether a built-in gives the same bits for many records at once, stacked as replicas."""
        return False

    def floor(self, snapshot: Snapshot, noise: Noise) -> float | None:
        """The value that a perfect sample of this size would show, if that is known."""
        return None

    def spread(self, snapshot: Snapshot) -> Tensor | None:
        """The scale of an error in the value, for `rtol`.

        By default it is the standard deviation of `per_particle`, or else the range over the run.
        """
        return None

    def per_particle(self, x: Tensor) -> Tensor | None:
        """The values `[..., N, *rest]` at the points x on which `average` compares the chains.

        By default it compares their positions.
        """
        return None


MetricLike = Metric | Callable[[Snapshot], Any]
