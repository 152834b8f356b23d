"""Checks of dynamics and integrators."""

import math

import torch
from torch import Tensor

from stochflow.dynamics import (
    Dynamics,
    FeynmanKac,
    MeanFieldLangevin,
    Tempering,
    Underdamped,
    Weighted,
)
from stochflow.errors import InputError
from stochflow.experiment.run.preflight import check_dynamics as preflight
from stochflow.functionals import Quadratic
from stochflow.integrators import Integrator
from stochflow.laws import Measure, Normal
from stochflow.numerics import autodiff
from stochflow.numerics.noise import Noise
from stochflow.testing import require
from stochflow.testing.probing import blamed, dimensions, replicas_apart, same, sample


def particles(dynamics: Dynamics, dimension: int, size: int = 7) -> Measure:
    """Three replicas of generic particles, with any hidden coordinates."""
    mu = sample(dynamics.space, dimension, size, weighted=False)
    return dynamics.lift(mu, Noise(0, mu.points))


def check_dynamics(dynamics: Dynamics, *, dimension: int | None = None) -> None:
    """Shapes, replicas, `observe`, and `generator` and `potential` against the drift."""
    name = type(dynamics).__name__
    for d in dimensions(
        dynamics, dimension, lambda d: preflight(dynamics, particles(dynamics, d)[0])
    ):
        with blamed(name):
            mu = particles(dynamics, d)
            preflight(dynamics, mu)
            replicas_apart(lambda m: dynamics.drift(0.3, m), mu, f"{name}.drift")
            same(
                dynamics.observe(mu).points,
                sample(dynamics.space, d).points,
                f"{name}.observe does not undo lift",
            )
            if isinstance(dynamics, Weighted):
                _check_growth(dynamics, mu)

            def f(x: Tensor) -> Tensor:
                return x.sum(-1).sin() + x.square().sum(-1)

            same(
                dynamics.generator(f, 0.3, mu),
                Dynamics.generator(dynamics, f, 0.3, mu),
                f"{name}.generator disagrees with the drift and diffusion",
            )
            if dynamics.potential(0.3, mu) is not None:
                same(
                    mu.space.tangent(mu.points, -_slope_of_potential(dynamics, mu)),
                    dynamics.drift(0.3, mu),
                    f"{name}.potential does not give the drift",
                )


def _check_growth(dynamics: Weighted, mu: Measure) -> None:
    what, seen = f"{type(dynamics).__name__}.growth", dynamics.observe(mu)
    rate = dynamics.growth(0.3, seen)
    require(rate.shape == mu.weights.shape, f"{what} must have one value for each particle")
    require(not rate.isnan().any(), f"{what} is NaN")
    replicas_apart(lambda m: dynamics.growth(0.3, m), seen, what)


def _slope_of_potential(dynamics: Dynamics, mu: Measure) -> Tensor:
    """Through weightless copies of the particles, so that the law stays fixed."""
    weights = torch.cat([mu.weights, 1e-100 * mu.weights], -1)

    def at(x: Tensor) -> Tensor:
        both = Measure.unchecked(torch.cat([mu.points, x], -2), weights, mu.space)
        return dynamics.potential(0.3, both)[..., mu.size :]  # type: ignore[index]

    return autodiff.gradient(at, mu.points)


def check_integrator(
    integrator: Integrator, *, dynamics: Dynamics | None = None, dimension: int | None = None
) -> None:
    """Replicas, reproducibility, and the mean and variance of many short steps."""
    name, well = type(integrator).__name__, Quadratic(1.0)
    candidates: list[Dynamics] = [
        MeanFieldLangevin(well, temperature=0.7),
        Underdamped(well, 2.0, 0.7),
    ]
    if integrator.weighs:  # these end at the same laws
        candidates = [FeynmanKac(candidates[0], _no_growth), Tempering(Normal(), Quadratic(3 / 7))]
    models = [dynamics] if dynamics else [m for m in candidates if _accepts(integrator, m)]
    models = models[:1] if integrator.weighs else models
    require(models, f"{name} refuses the standard dynamics; pass one that it takes, as dynamics=")
    for model in models:
        with blamed(name):
            mu = particles(model, dimension or model.dimension or 2)
            before = mu.points.clone()
            alone = torch.stack([_advance(integrator, model, mu[k], 3, k) for k in range(3)])
            require(
                torch.equal(mu.points, before),
                f"{name} changes the state in place; return a new one",
            )
            again = _advance(integrator, model, mu[0], 3)
            require(
                torch.equal(again, alone[0]),
                f"{name} is not reproducible; draw from `noise`, and keep what a run needs in "
                "the State",
            )
        with blamed(f"{name} fails on several replicas"):
            same(_advance(integrator, model, mu, 3), alone, f"{name} mixes or ignores replicas")
        if dynamics is None:
            _check_moments(integrator, model)


def _no_growth(t: float, x: Tensor, mu: Measure) -> Tensor:
    return torch.zeros_like(mu.weights)


def _accepts(integrator: Integrator, dynamics: Dynamics) -> bool:
    try:
        integrator.require(dynamics)
    except InputError:
        return False
    return True


@torch.no_grad()
def _advance(
    integrator: Integrator,
    dynamics: Dynamics,
    mu: Measure,
    steps: int,
    replica: int = 0,
    dt: float = 0.01,
) -> Tensor:
    noise = Noise(0, mu.points, dt, width=dynamics.brownian_motions(0.0, mu), first_replica=replica)
    state = integrator.start(dynamics, mu, noise)
    for noise.step in range(steps):
        state = integrator.step(dynamics, state, noise.step * dt, dt, noise)
    return state.measure.points


def _check_moments(integrator: Integrator, dynamics: Dynamics, n: int = 8000) -> None:
    """Both standard models, from x = 1 to t = 1. The second is critically damped."""
    start = Measure(torch.ones(n))
    x = _advance(integrator, dynamics, dynamics.lift(start, Noise(1, start.points)), 100)[:, 0]
    mean = (2 if isinstance(dynamics, Underdamped) else 1) / math.e
    if not integrator.follows_time:  # a sampler must have forgotten its start
        mean = 0.0
    for what, found, exact in (
        ("mean", x.mean(), mean),
        ("variance", x.var(), 0.7 * (1 - mean**2)),
    ):
        require(
            abs(found - exact) < 0.05,
            f"{type(integrator).__name__} does not solve the equation: in a harmonic well the "
            f"{what} at t = 1 is {found:.3f}, not {exact:.3f}",
        )
