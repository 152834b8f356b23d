"""A splitting method for underdamped Langevin dynamics."""

import math

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics, Underdamped
from stochflow.dynamics.calculus import is_plain
from stochflow.errors import InputError
from stochflow.integrators.base import Integrator, State
from stochflow.laws import Measure
from stochflow.numerics.autodiff import root
from stochflow.numerics.noise import Noise


def _underdamped(dynamics: Dynamics) -> Underdamped:
    if not is_plain(dynamics, Underdamped):
        raise InputError(
            f"BAOAB needs a plain Underdamped, not {type(dynamics).__name__}; use EulerMaruyama()"
        )
    return dynamics


@attrs.frozen
class BAOAB(Integrator):
    """Half a kick, half a flight, exact friction and noise, half a flight, half a kick.

    Leimkuhler and Matthews (2013). One force a step, and weak order 2. In a harmonic well the
    variance of the positions is exact at any stable step.
    """

    drift_order, explicit = 2, True

    def require(self, dynamics: Dynamics) -> None:
        _underdamped(dynamics)

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        return self.refresh(dynamics, State(measure), 0.0)

    def refresh(self, dynamics: Dynamics, state: State, t: float) -> State:
        model, mu = _underdamped(dynamics), state.measure
        return State(mu, {"force": model.overdamped.drift(t, model.observe(mu))})

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        model, mu = _underdamped(dynamics), state.measure
        x, v = mu.points.chunk(2, -1)
        rate = -model.friction * dt
        kept = rate.exp() if isinstance(rate, Tensor) else math.exp(rate)
        spread = root(model.overdamped.temperature_at(t + dt / 2) * (1 - kept**2))

        v = torch.add(v, state.extras["force"], alpha=dt / 2)
        x, v = model.space.glide(x, v, dt / 2)
        v = model.diffuse(kept * v, spread, noise.normal("thermostat", x.shape[-2:]))
        mu = mu.moved(torch.cat(model.space.glide(x, v, dt / 2), -1))
        force = model.overdamped.drift(t + dt, model.observe(mu))
        x, v = mu.points.chunk(2, -1)
        points = torch.cat([x, torch.add(v, force, alpha=dt / 2)], -1)
        return State(mu.with_points(points), {"force": force}, _behind_zeros(force))

    def brownian_increment(self, mu: Measure, noise: Noise) -> Tensor:
        return _behind_zeros(noise.normal("thermostat", (mu.size, mu.dimension // 2)))


def _behind_zeros(of_velocities: Tensor) -> Tensor:
    """Flight is exact, and has no noise."""
    return torch.nn.functional.pad(of_velocities, (of_velocities.shape[-1], 0))
