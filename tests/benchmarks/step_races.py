"""The time that `until` and the screen take. `tests.benchmarks.steps` runs these races."""

import math
import sys
import time
from functools import partial

import diffrax
import jax.numpy as jnp
import numpy as np

import stochflow as sf
from stochflow.compiler.cpu import machine
from tests.benchmarks import peers
from tests.benchmarks.race import Race
from tests.benchmarks.users import interactions, potentials

PARTICLES, RTOL = 100_000, 0.01
SOLVERS = {
    "Heun": diffrax.Heun(),
    "SPaRK": diffrax.SPaRK(),
    "halved ShARK": diffrax.HalfSolver(diffrax.ShARK()),
}


def is_right(x, mean, variance):
    """Whether the mean and the variance are within RTOL, given two standard errors."""
    z = (np.ravel(x) - mean) / math.sqrt(variance)
    return all(abs(y.mean()) <= RTOL + 2 * min(y.std(), 3) / len(y) ** 0.5 for y in (z, z**2 - 1))


def loosest(solve, exact, patience):
    """The time of the loosest tolerance that is right, and the tolerance."""
    for turn, tolerance in enumerate((10, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4)):
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            passes = is_right(solve(tolerance), *exact)
        if turn and ((spent := time.perf_counter() - began) > patience or passes):
            return spent, tolerance
    return math.inf, None


def against_diffrax(drift, sigma, start, until, exact=None, *, geometric=False):
    """We compile and plan in every run. The peer is compiled, and is told its best settings."""
    dynamics = sf.dynamics.SDE(
        lambda t, x: drift(x), (lambda t, x: sigma * x) if geometric else sigma
    )
    if exact is None:
        grid = sf.density.Grid([(-4, start.loc + 6 * start.scale)], cells=2000)
        law = sf.density.evolve(dynamics, grid, start, times=[until])[-1]
        exact = law.mean().item(), law.variance().item()
    x0 = start.sample(PARTICLES).numpy()

    def ours():
        machine.compiled.cache_clear()
        return sf.Experiment(dynamics, x0, until=until, rtol=RTOL, seed=0).run()

    assert is_right(ours().final.points.numpy(), *exact)
    coefficients = (
        (lambda x: drift(x) - sigma**2 / 2 * x, lambda x: sigma * x)
        if geometric
        else (drift, lambda x: jnp.full_like(x, sigma))
    )
    best = (math.inf,)
    for name, solver in [*SOLVERS.items()][: 2 if geometric else 3]:  # ShARK needs additive noise
        for apart in (False, True):
            solve = peers.diffrax_adaptive(
                solver, *coefficients, x0 if apart else x0[:, 0], until, apart
            )
            spent, tolerance = loosest(solve, exact, best[0])
            label = f"{name}, {'own' if apart else 'shared'} steps, tolerance {tolerance}"
            print(f"{label}: {spent:.2f} s", file=sys.stderr)
            best = min(best, (spent, label, partial(solve, tolerance)), key=lambda row: row[0])
    return Race((ours, 1), {f"{best[1]}:": (best[2], 1)}, 10)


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
RACES = {
    "diffrax": {
        "Ornstein–Uhlenbeck from afar": partial(
            against_diffrax, lambda x: -x, 2**0.5, sf.laws.Normal(5, 1), 5, (5 * math.exp(-5), 1)
        ),
        "A double well": partial(
            against_diffrax, lambda x: 4 * x * (1 - x * x), 1.0, sf.laws.Normal(2, 0.5), 5
        ),
        "A quartic well from a stiff start": partial(
            against_diffrax, lambda x: -(x**3), 1.0, sf.laws.Normal(6, 0.5), 2
        ),
        "Geometric Brownian motion": partial(
            against_diffrax,
            *(lambda x: 0.5 * x, 0.3, sf.laws.Normal(1, 0.1), 2),
            (math.e, math.e**2 * (1.01 * math.exp(0.18) - 1)),
            geometric=True,
        ),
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
