"""Any method for the motion, with weights and resampling around it."""

import attrs
from torch import Tensor

from stochflow.dynamics import Dynamics, Weighted
from stochflow.dynamics.calculus import few_particles, require_weighted
from stochflow.errors import InputError
from stochflow.integrators import weights
from stochflow.integrators.base import Integrator, State
from stochflow.integrators.euler import EulerMaruyama
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise
from stochflow.validation import checked, of_type, positive


def _weighted(dynamics: Dynamics) -> Weighted:
    if not isinstance(dynamics, Weighted):
        raise InputError(
            f"Resampling needs a dynamics with weights, such as FeynmanKac, not "
            f"{type(dynamics).__name__}"
        )
    return dynamics


@attrs.frozen(eq=False)
class Resampling(Integrator):
    """Moves the particles by `integrator`, and integrates their growth by the trapezoidal rule.

    A step starts with systematic resampling if `metrics.ESS()` is below the `threshold`. A weighted
    dynamics puts its integrator inside one of these, so it is needed only for another threshold.
    """

    integrator: Integrator = checked(of_type, EulerMaruyama(), base=Integrator)
    threshold: float = checked(positive, 0.5, or_zero=True)

    weighs = True

    def __attrs_post_init__(self) -> None:
        if self.threshold > 1:
            raise InputError(f"threshold is a share of the particles, got {self.threshold}")
        if self.integrator.weighs or not self.integrator.follows_time:
            raise InputError(
                f"weights grow with time, and {type(self.integrator).__name__} does not move the "
                "particles as time would; leave the integrator out"
            )

    @property
    def drift_order(self) -> int:  # type: ignore[override]
        return self.integrator.drift_order

    @property
    def minibatches(self) -> bool:  # type: ignore[override]
        return self.integrator.minibatches

    def require(self, dynamics: Dynamics) -> None:
        self.integrator.require(_weighted(dynamics).motion)

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        model, unequal = _weighted(dynamics), weights.founded(measure, {}).measure
        require_weighted(model, few_particles(model, unequal, 64))
        extras = self.integrator.start(model.motion, unequal, noise).extras
        return weights.founded(measure, {**extras, "growth": _growth(model, 0.0, unequal)})

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        model = _weighted(dynamics)
        fresh = self.integrator.refresh(model.motion, state, t).extras
        return state.updated(**{**fresh, "growth": _growth(model, t, state.measure)})

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        model, state = _weighted(dynamics), weights.resampled(state, self.threshold, noise)
        mu, early = state.measure, state.extras["growth"]
        # Coefficients that depend on the law see the weights of their own time, to second order.
        halfway = State(_foreseen(mu, early * (dt / 2)), state.extras)
        moved = self.integrator.step(model.motion, halfway, t, dt, noise)
        mu = mu.with_points(moved.measure.points)
        late = _growth(model, t + dt, _foreseen(mu, early * dt))
        after = State(mu, {**state.extras, **moved.extras, "growth": late})
        return weights.grown(after, (early + late) * (dt / 2), t + dt)

    def summary(self, dynamics: Dynamics, state: State) -> dict[str, Tensor]:
        return weights.summary(state, _weighted(dynamics).has_normaliser)

    def symptom(self, state: State) -> str | None:
        return self.integrator.symptom(state)

    def breakdown(self, dynamics: Dynamics, state: State) -> str | None:
        return weights.collapse(state, _weighted(dynamics).has_normaliser)


def _foreseen(mu: Measure, exponent: Tensor) -> Measure:
    """A step that kills all must still get as far as saying so."""
    return weights.tilted(mu, exponent.clamp(min=-1e30))[0]


def _growth(model: Weighted, t: float, mu: Measure) -> Tensor:
    rate = model.growth(t, seen := model.observe(mu))
    weights.require_rate(rate, seen, t, "the rate")
    return rate
