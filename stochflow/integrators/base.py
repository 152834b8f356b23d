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

    def updated(self, **extras: Tensor) -> "State":
        """The same particles, with updated extras."""
        return State(self.measure, {**self.extras, **extras})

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

    follows_time: bool = True
    """False for a sampler that keeps the law of the dynamics, but does not solve its equation."""

    weighs: bool = False
    """Whether it lets weights grow. A weighted dynamics puts any other inside `Resampling`."""

    rehearses: bool = False
    """Whether it finds its own steps, with `rehearsed`."""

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

    def rehearsed(
        self, dynamics: Dynamics, noise: Noise, until: float
    ) -> tuple["Integrator", list[float]]:
        """The method for one run, and the times from 0 to `until` at which it wants steps to end.

        It may try the dynamics out, on particles of its own and with this noise.
        """
        raise NotImplementedError

    def summary(self, dynamics: Dynamics, state: State) -> dict[str, Tensor]:
        """What a result keeps of the last state, as `final__NAME`: one number for each replica."""
        return {}

    def symptom(self, state: State) -> str | None:
        """What in this state shows that dt is too large, if anything does."""
        return None

    def breakdown(self, dynamics: Dynamics, state: State) -> str | None:
        """For a method that `weighs`: how the weights have collapsed, with the remedy."""
        return None

    def distortion(self, move: Tensor) -> Tensor | float:
        """The share of a move dt · drift that the method gives up by design."""
        return 0.0

    def brownian_increment(self, mu: Measure, noise: Noise) -> Tensor:
        """The ΔW / √dt that drives a step, so that another solver can follow the same path."""
        return noise.unit_increment()


class Staged(Integrator):
    """A method with an inner loop, whose length is known only once a step has begun.

    `begin` sets the extra `repeats`. `repeat` is then called as often as its largest entry says,
    and must leave alone the particles that need fewer. Each stage is compiled once, for any count.
    """

    warmup: int | None = None
    """For a Markov chain, the steps after which a run keeps its positions as draws. The extra
    `divergences` then counts each chain's failed moves."""

    @abstractmethod
    def begin(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        """The first stage. It alone sees the time and the noise."""

    @abstractmethod
    def repeat(self, dynamics: Dynamics, state: State) -> State:
        """One turn of the loop."""

    @abstractmethod
    def end(self, dynamics: Dynamics, state: State) -> State:
        """The last stage, which gives the state at t + dt."""

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        state = self.begin(dynamics, state, t, dt, noise)
        for _ in range(int(state.extras["repeats"].max())):
            state = self.repeat(dynamics, state)
        return self.end(dynamics, state)
