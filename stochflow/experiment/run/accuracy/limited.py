"""The method that `until` takes by default, and that shadows a fixed step."""

from typing import Any

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import heat
from stochflow.integrators import Integrator, State
from stochflow.laws import Measure
from stochflow.numerics.autodiff import safe_sqrt
from stochflow.numerics.noise import Noise

STRAINED = 6.0
"""The strain of a particle that has failed nine steps in a row, or most of many."""

_MEMORY = 0.9  # of the strain, from one step to the next
_NEGLIGIBLE = 1e-4  # spreads: a smaller change of the move never fails
_LEAP = 0.3  # spreads, times √(dt / horizon): how far a drift without noise may throw a particle


@attrs.frozen(eq=False)
class LimitedHeun(Integrator):
    """Heun's method for the drift and Euler's for the noise, with a test of each particle's step.

    With each coordinate in units of its `spread`, a step fails if dt ‖Δb‖ > θ max(‖Δx‖, ‖σ‖ √dt).
    Then the particle takes Euler's step, but no further than twice its noise would. So a close
    encounter throws no particle, and all still share their steps. The decision never touches the
    noise, which would change the law (Gaines and Lyons, 1997).

    With `counts`, the extras count the steps that `failed`, and those that are `tense`: they would
    fail at twice the length.
    """

    horizon: float
    spread: Tensor
    counts: bool = False

    drift_order = 2

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        return self.reset(State(measure), self.spread)

    def reset(self, state: State, spread: Tensor, theta: float = 0.5) -> State:
        """The state with no steps counted yet, and with these settings."""
        x = state.measure.points.detach()
        zeros = torch.zeros_like(x[..., 0])
        weights = torch.where(spread > 0, 1 / spread, 0).to(x)
        extras = {"strain": zeros, **state.extras, "weights": weights, "theta": x.new_tensor(theta)}
        return State(
            state.measure, extras | ({"failed": zeros, "tense": zeros} if self.counts else {})
        )

    def surroundings(
        self, dynamics: Dynamics, state: State, t: Any, dt: Any, noise: Noise
    ) -> tuple[Dynamics, tuple[Any, Any, Any], Tensor, dict[str, Tensor]]:
        """The dynamics, its three times, dW, and any extras that go with them."""
        inset = 1e-9 * dt + 1e-11 * t  # a coefficient may switch at either end of the step
        return dynamics, (t + inset, t + dt / 2, t + dt - inset), noise.increment(), {}

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, old, x = state.measure, state.extras, state.measure.points
        dynamics, (early, middle, late), dw, extras = self.surroundings(
            dynamics, state, t, dt, noise
        )

        def size(squares: Tensor) -> Tensor:
            return (squares * old["weights"] ** 2).sum(-1)

        sigma, pull = dynamics.diffusion(middle, mu), dynamics.drift(early, mu) * dt
        shaken = dynamics.diffuse(x, sigma, dw)
        change = dynamics.drift(late, mu.moved(shaken + pull)) * dt - pull
        jitter, jolt = size(heat(dynamics, sigma, x)) * dt, size(change**2)
        limit = old["theta"] ** 2 * torch.maximum(size((shaken + pull - x) ** 2), jitter)
        limit = limit.clamp(min=_NEGLIGIBLE**2)
        failed = ~(jolt <= limit)
        farthest = (4 * jitter).clamp(min=_LEAP**2 * dt / self.horizon)
        shrunk = safe_sqrt(farthest / torch.maximum(size(pull**2), farthest))
        move = torch.where(failed[..., None], pull * shrunk[..., None], pull + change / 2)
        strain = old["strain"]
        extras["strain"] = torch.where(strain > STRAINED, strain, _MEMORY * strain + failed)
        if self.counts:
            extras |= {
                "failed": old["failed"] + failed,
                "tense": old["tense"] + ~(4 * jolt <= limit),
            }
        return state.moved(shaken + move, **extras)
