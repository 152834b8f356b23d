"""Euler's method, and variants that cost no more."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import require_additive
from stochflow.integrators.base import Integrator, State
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

    explicit = True

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        drift = dynamics.drift(t, mu := state.measure)
        return state.moved(euler_points(dynamics, mu, drift, t, dt, noise)).along(drift)


@attrs.frozen
class Tamed(Integrator):
    """Euler's method with the drift b / (1 + dt ‖b‖), which cannot blow up.

    Hutzenthaler, Jentzen and Kloeden (2012). The orders are Euler's.
    """

    explicit = True

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        drift = dynamics.drift(t, mu := state.measure)
        tamed = drift / (1 + dt * torch.linalg.vector_norm(drift, dim=-1, keepdim=True))
        return state.moved(euler_points(dynamics, mu, tamed, t, dt, noise)).along(drift)

    def distortion(self, move: Tensor) -> Tensor:
        return 1 - 1 / (1 + torch.linalg.vector_norm(move, dim=-1, keepdim=True))


@attrs.frozen
class LeimkuhlerMatthews(Integrator):
    """x + b dt + σ (ΔW_previous + ΔW) / 2, for additive noise.

    Leimkuhler and Matthews (2013). Stationary averages of a Langevin dynamics have order 2.
    """

    explicit = True

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        require_additive(dynamics, measure, "LeimkuhlerMatthews")
        shape = (measure.size, dynamics.brownian_motions(0.0, measure))
        return State(measure, {"previous": noise.normal("previous", shape)})

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, z = state.measure, noise.unit_increment()
        drift, both = dynamics.drift(t, mu), z + state.extras["previous"]
        x = torch.add(mu.points, drift, alpha=dt)
        x = dynamics.diffuse(x, dynamics.diffusion(t, mu), both, math.sqrt(dt) / 2)
        return state.moved(x, previous=z).along(drift)
