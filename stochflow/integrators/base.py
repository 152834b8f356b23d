"""The contract of a time-stepping method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import attrs
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import kick, thinned
from stochflow.integrators.stiffness import leaping_limit, spiral_limit, stiffness
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

NEAR_LIMIT = 1.4
"""An explicit step is unstable from dt·λ = 2. At 1.4, Euler's variance is 3.3 times too large."""


@attrs.define(eq=False)
class State:
    """All that a step passes to the next: the particles, and named extra tensors."""

    measure: Measure
    extras: Mapping[str, Tensor] = attrs.field(factory=dict)

    def moved(self, points: Tensor, **extras: Tensor) -> "State":
        """The state at new points, wrapped or reflected into the space, with updated extras."""
        return State(
            self.measure.moved(points), {**self.extras, **extras} if extras else self.extras
        )


class Integrator(ABC):
    """Advances a dynamics by one step. It keeps nothing of a run: that belongs in the `State`."""

    minibatches: bool = True
    """Whether a step may see an unbiased estimate of the drift in place of the drift."""

    drift_order: int = 2
    """The order with the noise off, 1 or 2. It tells `safe_step` how oscillations are amplified."""

    @abstractmethod
    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        """The state at t + dt. All randomness comes from `noise`, and `state` stays unchanged."""

    def require(self, dynamics: Dynamics) -> None:  # noqa: B027
        """Raise an `InputError` for a dynamics that this method would get wrong."""

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        """The state at time zero."""
        return State(measure)

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        """The state with any values of the model in its extras, such as a force, computed anew.

        It is called when a metric or a stopping rule has changed the model.
        """
        return state

    def safe_step(self, dynamics: Dynamics, state: State, t: float, dt: float) -> float:
        """The largest dt that is clear of the stability limit here.

        The default suits explicit methods. One that is stable at any step returns `math.inf`.
        """
        mu = thinned(dynamics, t, state.measure)
        rate = stiffness(lambda m: dynamics.drift(t, m), mu, 1 / dt)
        if isinstance(dynamics.diffusion(t, mu), Tensor):
            ones = mu.points.new_ones(*mu.points.shape[:-1], dynamics.brownian_motions(t, mu))
            slope = stiffness(lambda m: kick(dynamics, t, m, ones), mu, dt**-0.5, share=0.5)
            rate = max(rate, slope**2)
        return min(
            NEAR_LIMIT / rate,
            leaping_limit(dynamics, t, mu, dt),
            self._spiral_limit(dynamics, mu, t, dt),
        )

    def symptom(self, state: State) -> str:
        """The end of the sentence "dt is too large for this method", past `safe_step`."""
        return " to be stable and right"

    def _spiral_limit(self, dynamics: Dynamics, mu: Measure, t: float, dt: float) -> float:
        if mu.dimension == 1 or type(dynamics).potential is not Dynamics.potential:
            return math.inf  # the eigenvalues are real
        return spiral_limit(lambda m: dynamics.drift(t, m), mu, t, dt, self.drift_order)
