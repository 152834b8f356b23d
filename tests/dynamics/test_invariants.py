"""Itô and Fokker–Planck invariants over random models, and proof that each one can fail."""

import math
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stochflow as sf
from stochflow.density import Grid, evolve, rates, scheme, stationary
from stochflow.dynamics import SDE, MeanFieldLangevin, equations
from tests.support import cloud, experiment, final, langevin, within_errors


class Model(NamedTuple):
    """A well with ripples and attraction, an SDE in the same well, and a test function."""

    ripple: float
    attraction: float
    temperature: float
    wave: float
    phase: float
    seed: int

    def f(self, x):
        return (torch.cos(self.wave * x + self.phase) + x**2 / 2).sum(-1)

    def slope(self, x):
        return x - self.wave * torch.sin(self.wave * x + self.phase)

    def well(self, x):
        return (x**2 / 2 + self.ripple * torch.sin(2 * x)).sum(-1)

    def sigma(self, t, x):
        return math.sqrt(2 * self.temperature) * (1 + 0.4 * torch.sin(x))

    def langevin(self):
        pull = -self.attraction * sf.functionals.Interaction(sf.kernels.Gaussian())
        return langevin(sf.functionals.Potential(self.well) + pull, self.temperature)

    def sde(self, calculus="ito"):
        return SDE(
            lambda t, x: -x - 2 * self.ripple * torch.cos(2 * x), self.sigma, calculus=calculus
        )


models = st.builds(
    Model,
    st.floats(-0.4, 0.4),
    st.floats(-1, 1),
    st.floats(0.2, 1),
    st.floats(0.3, 1.5),
    st.floats(0, 6),
    st.integers(0, 999),
)
GRID, START = Grid([(-9, 9)], 300), sf.laws.Normal(1, 0.6)


def paths(dynamics, model, steps=50, dt=0.004, n=2000):
    """The positions at every step, and the Brownian increments between them."""
    result = experiment(
        dynamics,
        START,
        particles=n,
        dt=dt,
        steps=steps,
        seed=model.seed,
        metrics={"x": sf.metrics.Particles(n)},
    ).run()
    noise = sf.Noise(model.seed, result.final.points, dt)
    return result.tensor("x"), torch.stack([noise.increment() for noise.step in range(steps)]), dt


def itos_formula(model):
    x, dw, dt = paths(dynamics := model.sde(), model)
    drift = dynamics.generator(model.f, 0, sf.Measure(x[:-1])).sum(0) * dt
    martingale = (model.slope(x[:-1]) * model.sigma(0, x[:-1]) * dw).sum((0, 2))
    rest = model.f(x[-1]) - model.f(x[0]) - drift - martingale
    return within_errors(rest, 0, bias=dt / 2) and rest.std() < 0.2 * martingale.std()


def chain_rule(model):
    x, dw, dt = paths(model.sde("stratonovich"), model)
    middle = (x[1:] + x[:-1]) / 2
    moves = model.sde().drift(0, sf.Measure(middle)) * dt + model.sigma(0, middle) * dw
    return within_errors(x[-1] - x[0] - moves.sum(0), 0, bias=dt / 4)


def ito_isometry(model):
    x, _, dt = paths(dynamics := model.langevin(), model)
    integrand = model.slope(x[:-1])
    integral = (integrand * (x.diff(dim=0) - dynamics.drift(0, sf.Measure(x[:-1])) * dt)).sum(0)
    return within_errors(integral**2 - 2 * model.temperature * (integrand**2).sum(0) * dt, 0)


def expectations_follow_the_generator(model):
    def holds(dynamics):
        before, now, after = evolve(dynamics, GRID, START, [0.29, 0.3, 0.31], tolerance=1e-5)
        rate = (after.measure.integrate(model.f) - before.measure.integrate(model.f)) / 0.02
        return (
            abs(rate - now.measure.integrate(dynamics.generator(model.f, 0.3, now.measure))) < 0.01
        )

    return holds(model.sde()) and holds(model.langevin())


def the_stationary_law_annihilates_the_generator(model):
    laws = [
        (dynamics, stationary(dynamics, GRID).measure)
        for dynamics in (model.sde(), model.langevin())
    ]
    return all(
        abs(mu.integrate(dynamics.generator(model.f, 0, mu))) < 3e-3 for dynamics, mu in laws
    )


def the_grid_operator_is_the_adjoint(model):
    def holds(dynamics, grid):
        masses = cloud(model.seed, len(grid.points), weighted=True).weights.numpy()
        operator = scheme.Scheme(dynamics, grid).rates(0, masses).generator.matrix()
        exact = dynamics.generator(model.f, 0, grid.measure(masses, dynamics.space)).numpy()
        inside = (grid.points.abs() < 1.4).all(-1).numpy()
        return abs(operator.T @ model.f(grid.points).numpy() - exact)[inside].max() < 0.02

    grids = Grid([(-1.5, 1.5)], 300), Grid([(-1.5, 1.5)] * 2, [150, 160])
    return all(
        holds(dynamics, grid) for dynamics in (model.sde(), model.langevin()) for grid in grids
    )


def mass_and_sign_are_kept(model):
    masses = np.full(300, 1 / 300)
    operator = scheme.Scheme(model.sde(), GRID).rates(0, masses).generator.matrix().toarray()
    conservative = (
        abs(operator.sum(0)).max() < 1e-9 and (operator - np.diag(np.diag(operator))).min() >= 0
    )
    start = sf.laws.Uniform(0, 1)
    return conservative and all(
        d.masses.min() >= 0 and abs(d.masses.sum() - 1) < 1e-12
        for d in evolve(model.langevin(), GRID, start, [0.05, 1, 20])
    )


def free_energy_never_rises(model):
    dynamics = model.langevin()
    flows = (
        evolve(dynamics, GRID, start, np.linspace(0, 12, 25))
        for start in (START, sf.laws.Normal(0, 0.3))
    )
    return np.diff([[d.free_energy(dynamics) for d in flow] for flow in flows]).max() < 1e-12


def the_gibbs_law_is_stationary(model):
    gibbs = (-model.well(GRID.points) / model.temperature).softmax(0).numpy()
    dynamics = langevin(sf.functionals.Potential(model.well), model.temperature)
    (later,) = evolve(dynamics, GRID, sf.density.Density(GRID, gibbs, sf.Euclidean()), [1.0])
    return abs(later.masses - gibbs).sum() < 1e-9


def particles_approach_the_density(model):
    (law,) = evolve(dynamics := model.langevin(), GRID, START, [0.25])
    runs = (
        final(dynamics, START, particles=n, replicas=r, dt=0.01, steps=25, seed=model.seed)
        for n, r in ((50, 64), (3200, 16))
    )
    small, large = (sf.distances.wasserstein(mu, law, 1).mean() for mu in runs)
    return abs(math.log(large / small, 64) + 0.5) < 0.1


PROPERTIES = [
    itos_formula,
    chain_rule,
    ito_isometry,
    expectations_follow_the_generator,
    the_stationary_law_annihilates_the_generator,
    the_grid_operator_is_the_adjoint,
    mass_and_sign_are_kept,
    free_energy_never_rises,
    the_gibbs_law_is_stationary,
    particles_approach_the_density,
]


@pytest.mark.parametrize("holds", PROPERTIES)
@settings(max_examples=5)
@given(models)
def test_the_invariant_holds(holds, model):
    assert holds(model)


def sabotage(owner, name, change):
    original = getattr(owner, name)
    return lambda: mock.patch.object(
        owner, name, lambda *arguments: change(original(*arguments), *arguments)
    )


FAULTS = {
    "σ for σ²/2 on the grid": sabotage(scheme.Scheme, "_diffusivity", lambda d, *_: np.sqrt(2 * d)),
    "σ²/2 for σ in the step": sabotage(
        MeanFieldLangevin, "diffusion", lambda sigma, *_: sigma**2 / 2
    ),
    "no Itô term in the generator": sabotage(
        sf.Dynamics, "diffusion_matrix", lambda sigma, *_: 0 * sigma
    ),
    "no Stratonovich correction": sabotage(
        equations, "noise_induced_drift", lambda drift, *_: 0 * drift
    ),
    "the sign of the drift": sabotage(MeanFieldLangevin, "drift", lambda drift, *_: -drift),
    "the sign of the jump rates": sabotage(
        rates, "Generator", lambda a, jumps, offsets, fastest: type(a)(-jumps, offsets, fastest)
    ),
    "the sign of the interaction": sabotage(
        sf.functionals.Interaction, "first_variation", lambda v, *_: -v
    ),
}


@pytest.mark.parametrize(
    ("holds", "fault"),
    [
        (itos_formula, "no Itô term in the generator"),
        (chain_rule, "no Stratonovich correction"),
        (ito_isometry, "σ²/2 for σ in the step"),
        (expectations_follow_the_generator, "σ for σ²/2 on the grid"),
        (the_stationary_law_annihilates_the_generator, "the sign of the drift"),
        (the_stationary_law_annihilates_the_generator, "σ for σ²/2 on the grid"),
        (the_grid_operator_is_the_adjoint, "σ for σ²/2 on the grid"),
        (mass_and_sign_are_kept, "the sign of the jump rates"),
        (free_energy_never_rises, "the sign of the interaction"),
        (free_energy_never_rises, "σ for σ²/2 on the grid"),
        (the_gibbs_law_is_stationary, "σ for σ²/2 on the grid"),
        (particles_approach_the_density, "the sign of the drift"),
        (particles_approach_the_density, "σ for σ²/2 on the grid"),
    ],
)
def test_the_invariant_fails_for_broken_code(holds, fault):
    with FAULTS[fault]():
        assert not holds(Model(0.2, 0.8, 0.4, 0.7, 1.0, 0))
