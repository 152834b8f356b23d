"""Methods that beat Euler's order, each for the noise that allows it."""

import attrs
import torch
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.dynamics.calculus import (
    agree,
    few_particles,
    kick,
    noise_induced_drift,
    require_additive,
    require_local,
    scattered,
)
from stochflow.errors import InputError
from stochflow.integrators.base import Integrator, State
from stochflow.laws import Measure
from stochflow.numerics import autodiff
from stochflow.numerics.noise import Noise


def _iterated(dynamics: Dynamics, t: float, mu: Measure, first: Tensor, second: Tensor) -> Tensor:
    """The derivative of σ·second along σ·first."""
    along = kick(dynamics, t, mu, first)
    change = autodiff.directional(
        lambda x: kick(dynamics, t, mu.with_points(x), second), mu.points, along
    )
    return change.masked_fill((along == 0) & change.isnan(), 0)  # where σ = √x vanishes


@attrs.frozen
class Milstein(Integrator):
    """Euler's method plus ½ (σ·∇)σ (ΔW² − dt). Strong order 1, for noise that commutes."""

    explicit = True

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        require_local(dynamics, measure, "Milstein")
        mu = scattered(few_particles(dynamics, measure))
        shape = (mu.size, dynamics.brownian_motions(0.0, mu))
        a, b = noise.normal("commutator a", shape), noise.normal("commutator b", shape)
        for t in (0.0, 0.618):
            if not agree(_iterated(dynamics, t, mu, a, b), _iterated(dynamics, t, mu, b, a)):
                raise InputError(
                    "Milstein needs commutative noise, (σ_j·∇)σ_k = (σ_k·∇)σ_j for all columns, "
                    "or it falls to Euler's order; use EulerMaruyama() or Heun()"
                )
        return State(measure)

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, dw = state.measure, noise.increment()
        drift, sigma = dynamics.drift(t, mu), dynamics.diffusion(t, mu)
        x = dynamics.diffuse(torch.add(mu.points, drift, alpha=dt), sigma, dw)
        if isinstance(sigma, Tensor):
            induced = noise_induced_drift(dynamics, t, mu)
            if dynamics.noise == "diagonal" and mu.dimension == 1:
                x = torch.addcmul(x, induced, dw * dw - dt)
            else:
                x = x + (0.5 * _iterated(dynamics, t, mu, dw, dw) - dt * induced)
        return state.moved(x).along(drift)


@attrs.frozen
class Heun(Integrator):
    """The trapezoidal predictor–corrector, applied to the Stratonovich form of the equation.

    Strong order 1 if the noise commutes and ½ if not. Weak order 2 for additive noise, else 1.
    """

    drift_order, explicit = 2, True

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        require_local(dynamics, measure, "Heun")
        return State(measure)

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, dw = state.measure, noise.increment()

        def advance(x: Tensor, time: float, at: Measure) -> tuple[Tensor, Tensor]:
            drift, sigma = dynamics.drift(time, at), dynamics.diffusion(time, at)
            if isinstance(sigma, Tensor):
                drift = drift - noise_induced_drift(dynamics, time, at)
            return dynamics.diffuse(torch.add(x, drift, alpha=dt), sigma, dw), drift

        guess, _ = advance(mu.points, t, mu)
        further, second = advance(guess, t + dt, mu.moved(guess))
        return state.moved(torch.lerp(mu.points, further, 0.5)).along(second)


@attrs.frozen
class SRA1(Integrator):
    """Rößler's two-stage Runge–Kutta method (2010). Strong order 1.5, for additive noise."""

    drift_order, explicit = 2, True

    def start(self, dynamics: Dynamics, measure: Measure, noise: Noise) -> State:
        require_additive(dynamics, measure, "SRA1")
        return State(measure)

    def step(self, dynamics: Dynamics, state: State, t: float, dt: float, noise: Noise) -> State:
        mu, mean_path = state.measure, noise.integral() / dt
        early, late = dynamics.diffusion(t, mu), dynamics.diffusion(t + dt, mu)
        first = dynamics.drift(t, mu)
        stage = dynamics.diffuse(torch.add(mu.points, first, alpha=0.75 * dt), late, mean_path, 1.5)
        second = dynamics.drift(t + 0.75 * dt, mu.moved(stage))
        x = torch.add(mu.points, torch.lerp(first, second, 2 / 3), alpha=dt)
        x = dynamics.diffuse(x, late, noise.increment() - mean_path)
        return state.moved(dynamics.diffuse(x, early, mean_path)).along(second)
