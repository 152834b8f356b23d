"""The contract of a time-stepping method."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import attrs
from torch import Tensor

from stochflow.derived import Derived
from stochflow.dynamics import Dynamics
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise


@attrs.define(eq=False)
class State:
    """All that a step passes to the next: the particles, and named extra tensors.

    `drift` is the one that the last step used, if it says so. The check of dt then reuses it.
    """

    measure: Measure
    extras: Mapping[str, Tensor] = attrs.field(factory=dict)
    drift: Tensor | None = None

    def moved(self, points: Tensor, **extras: Tensor) -> "State":
        """The state at new points, wrapped or reflected into the space, with updated extras."""
        return State(
            self.measure.moved(points), {**self.extras, **extras} if extras else self.extras
        )

    def along(self, drift: Tensor) -> "State":
        """This state, as reached along that drift."""
        return State(self.measure, self.extras, drift)


class Integrator(Derived):
    """Advances a dynamics by one step. It keeps nothing of a run: that belongs in the `State`."""

    derived: ClassVar = {"step": ("drift_order", "explicit")}

    minibatches: bool = True
    """Whether a step may see an unbiased estimate of the drift in place of the drift."""

    drift_order: int = 1
    """The weak order under additive noise, 1 or 2. It turns a halved step's change into a bias."""

    explicit: bool = False
    """Whether it only solves the equation, and must resolve every rate in it. Then an adaptive
    solver may plan and judge its steps. Other methods are compared with their own halved steps."""

    unbiased: bool = False
    """Whether its stationary law is exact at any dt, so that the step needs no check."""

    @abstractmethod
    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        """The state at t + dt. All randomness comes from `noise`, and `state` stays unchanged."""

    def require(self, dynamics: Dynamics) -> None:
        """Raise an `InputError` for a dynamics that this method would get wrong."""

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        """The state at time zero."""
        return State(measure)

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        """The state with any values of the model in its extras, such as a force, computed anew.

        It is called when a metric or a stopping rule has changed the model.
        """
        return state

    def symptom(self, state: State) -> str | None:
        """What in this state shows that dt is too large, if anything does."""
        return None

    def distortion(self, move: Tensor) -> Tensor | float:
        """The share of a move dt · drift that the method gives up by design."""
        return 0.0

    def brownian_increment(self, mu: Measure, noise: Noise) -> Tensor:
        """The ΔW / √dt that drives a step, so that another solver can follow the same path."""
        return noise.unit_increment()
