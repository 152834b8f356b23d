"""The time that `until` and the screen take. `tests.benchmarks.steps` runs these races."""

import itertools
import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import diffrax
import jax.numpy as jnp
import numpy as np

import stochflow as sf
from stochflow.compiler.cpu import machine
from tests.benchmarks import peers
from tests.benchmarks.race import Race
from tests.benchmarks.users import interactions, potentials

TUNED_ON, RTOL = 100_000, 0.01
SOLVERS = {
    "Heun": diffrax.Heun(),
    "SPaRK": diffrax.SPaRK(),
    "halved ShARK": diffrax.HalfSolver(diffrax.ShARK()),
}


class Model(NamedTuple):
    """The noise is `sigma`, times x if it is `geometric`. `exact` is the last mean and variance."""

    drift: Callable
    sigma: float
    start: sf.laws.Normal
    until: float
    exact: tuple | None = None
    geometric: bool = False

    def diffusion(self, x):
        return self.sigma * x if self.geometric else self.sigma

    def dynamics(self):
        drift, sigma = self.drift, self.sigma
        noise = (lambda t, x: sigma * x) if self.geometric else sigma
        return sf.dynamics.SDE(lambda t, x: drift(x), noise)

    def peer(self, solver, apart, particles):
        x0 = self.start.sample(particles).numpy()
        correction = self.geometric * self.sigma**2 / 2
        return peers.diffrax_adaptive(
            SOLVERS[solver],
            (lambda x: self.drift(x) - correction * x) if correction else self.drift,
            lambda x: jnp.broadcast_to(self.diffusion(x), x.shape),
            x0 if apart else x0[:, 0],
            self.until,
            apart,
        )


@cache
def moments(model):
    if model.exact:
        return model.exact
    grid = sf.density.Grid([(-4, model.start.loc + 6 * model.start.scale)], cells=2000)
    law = sf.density.evolve(model.dynamics(), grid, model.start, times=[model.until])[-1]
    return law.mean().item(), law.variance().item()


@np.errstate(all="ignore")
def is_right(x, model):
    """Whether the mean and the variance are within RTOL, given two standard errors."""
    mean, variance = moments(model)
    z = (np.ravel(x) - mean) / math.sqrt(variance)
    return all(abs(y.mean()) <= RTOL + 2 * min(y.std(), 3) / len(y) ** 0.5 for y in (z, z**2 - 1))


def loosest(model, solver, apart, particles):
    """The CPU time at the loosest tolerance that is right, and that power of two."""
    solve, tolerance = model.peer(solver, apart, particles), 2.0**-4
    if is_right(solve(tolerance), model):
        while tolerance < 8 and is_right(solve(2 * tolerance), model):
            tolerance *= 2
    else:
        while not is_right(solve(tolerance := tolerance / 2), model):
            if tolerance < 2**-10:
                return math.inf, tolerance
    began = time.process_time()
    solve(tolerance)
    return time.process_time() - began, tolerance


@cache
def best_settings(model):
    """The fastest solver, whether its particles step apart, and its tolerance."""
    solvers = [*SOLVERS][: 2 if model.geometric else 3]  # ShARK needs additive noise
    ways = itertools.product(solvers, (False, True))
    best = min(ways, key=lambda way: loosest(model, *way, TUNED_ON // 10))
    return *best, loosest(model, *best, TUNED_ON)[1]


def against_diffrax(model, particles):
    """We compile and plan in every run. The peer is compiled, and is told its best settings."""
    x0, (solver, apart, tolerance) = model.start.sample(particles), best_settings(model)

    def ours():
        machine.compiled.cache_clear()
        return sf.Experiment(model.dynamics(), x0, until=model.until, rtol=RTOL, seed=0).run()

    assert is_right(ours().final.points.numpy(), model)
    name = f"{solver}, {'own' if apart else 'shared'} steps, tolerance {tolerance:.2g}:"
    return Race(
        (ours, 1), {name: (partial(model.peer(solver, apart, particles), tolerance), 1)}, 10
    )


def screened(dynamics, start, dt, steps):
    checked = sf.Experiment(dynamics, start, dt=dt, steps=steps, seed=0)
    assert checked.run().routes["dt"].startswith("screened")
    unchecked = checked.replace(check_step=False)
    return Race((checked.run, steps), {"unchecked": (unchecked.run, steps)}, round(1 / 1.2, 2))


def built_in(functional, particles, steps, kind=sf.dynamics.MeanFieldLangevin, **options):
    start = sf.laws.Normal().sample(particles)
    return screened(kind(functional, temperature=1.0, **options), start, 0.005, steps)


def users(make, steps):
    case = make()
    return screened(case.dynamics, case.start, case.dt, steps)


SPRING, WELL = sf.functionals.Quadratic(), sf.functionals.Potential(lambda x: (x**4).sum(-1) / 4)
WAVES = sf.functionals.Interaction(sf.kernels.Cosine([0, 1, 0.5]))
MODELS = {
    "Ornstein–Uhlenbeck": Model(lambda x: -x, 2**0.5, sf.laws.Normal(5, 1), 5, (5 / math.e**5, 1)),
    "A double well": Model(lambda x: 4 * x * (1 - x * x), 1.0, sf.laws.Normal(2, 0.5), 5),
    "A quartic well, from afar": Model(lambda x: -(x**3), 1.0, sf.laws.Normal(6, 0.5), 2),
    "Geometric Brownian motion": Model(
        *(lambda x: 0.5 * x, 0.3, sf.laws.Normal(1, 0.1), 2),
        exact=(math.e, math.e**2 * (1.01 * math.exp(0.18) - 1)),
        geometric=True,
    ),
}
RACES = {
    "diffrax": {
        f"{name}, N = {size}": partial(against_diffrax, model, particles)
        for name, model in MODELS.items()
        for size, particles in {"10⁵": 10**5, "10⁶": 10**6}.items()
    },
    "screen": {
        "Ornstein–Uhlenbeck, N = 100": partial(built_in, SPRING, 100, 10**6),
        "Ornstein–Uhlenbeck, N = 10⁴": partial(built_in, SPRING, 10**4, 30_000),
        "Ornstein–Uhlenbeck, N = 10⁶": partial(built_in, SPRING, 10**6, 300),
        "A short run: 1,000 steps, N = 1,000": partial(built_in, WELL, 1000, 1000),
        "BAOAB, N = 10⁴": partial(
            built_in, WELL, 10**4, 20_000, sf.dynamics.Underdamped, friction=1
        ),
        "Cosine interaction, N = 10⁴": partial(built_in, SPRING + WAVES, 10**4, 10_000),
        "Cosine interaction, N = 10⁶": partial(built_in, SPRING + WAVES, 10**6, 100),
        "Lorenz 96": partial(users, potentials.lorenz_96, 10_000),
        "Cucker–Smale, N = 1,000": partial(users, interactions.cucker_smale_1000, 1000),
    },
}
