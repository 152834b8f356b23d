"""Euler's method, and variants that cost no more."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import require_additive, thinned
from stochflow.integrators.base import NEAR_LIMIT, Integrator, State
from stochflow.integrators.stiffness import stiffness
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise


def euler_points(
    dynamics: Dynamics, mu: Measure, drift: Tensor, t: float, dt: float, noise: Noise
) -> Tensor:
    """x + drift dt + σ ΔW."""
    x = torch.add(mu.points, drift, alpha=dt)
    return dynamics.diffuse(x, dynamics.diffusion(t, mu), noise.unit_increment(), math.sqrt(dt))


@attrs.frozen
class EulerMaruyama(Integrator):
    """x + b dt + σ ΔW. Weak order 1; strong order ½, or 1 for additive noise."""

    drift_order = 1

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu = state.measure
        return state.moved(euler_points(dynamics, mu, dynamics.drift(t, mu), t, dt, noise))


@attrs.frozen
class Tamed(Integrator):
    """Euler's method with the drift b / (1 + dt ‖b‖), which cannot blow up.

    Hutzenthaler, Jentzen and Kloeden (2012). The orders are Euler's.
    """

    drift_order = 1

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu = state.measure
        return state.moved(
            euler_points(dynamics, mu, self._drift(dynamics, t, mu, dt), t, dt, noise)
        )

    def safe_step(self, dynamics: Dynamics, state: State, t: float, dt: float) -> float:
        """Taming serves particles on their way in. Those that overshoot and turn back are wrong."""
        mu = thinned(dynamics, t, state.measure)
        move = self._drift(dynamics, t, mu, dt) * dt
        turning = (dynamics.drift(t, mu.moved(mu.points + move)) * move).sum(-1, keepdim=True) < 0
        rate = stiffness(lambda m: dynamics.drift(t, m) * turning, mu, 1 / dt)
        return min(NEAR_LIMIT / rate, self._spiral_limit(dynamics, mu, t, dt))

    def _drift(self, dynamics: Dynamics, t: float, mu: Measure, dt: float) -> Tensor:
        drift = dynamics.drift(t, mu)
        return drift / (1 + dt * torch.linalg.vector_norm(drift, dim=-1, keepdim=True))


@attrs.frozen
class LeimkuhlerMatthews(Integrator):
    """x + b dt + σ (ΔW_previous + ΔW) / 2, for additive noise.

    Leimkuhler and Matthews (2013). Stationary averages of a Langevin dynamics have order 2.
    """

    drift_order = 1

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        require_additive(dynamics, measure, "LeimkuhlerMatthews")
        shape = (measure.size, dynamics.brownian_motions(0.0, measure))
        return State(measure, {"previous": noise.normal("previous", shape)})

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, z = state.measure, noise.unit_increment()
        x = torch.add(mu.points, dynamics.drift(t, mu), alpha=dt)
        both = z + state.extras["previous"]
        return state.moved(
            dynamics.diffuse(x, dynamics.diffusion(t, mu), both, math.sqrt(dt) / 2), previous=z
        )
