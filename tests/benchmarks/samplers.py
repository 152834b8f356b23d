"""BAOAB and MALA beside BlackJAX, and the density solver beside py-pde.

Run `python -m tests.benchmarks.samplers [WORD...]`. The peers' compile times are left out.
py-pde's `solve` compiles at every call unless it uses NumPy, so it runs with that backend; its
stepper is compiled once, ahead of the timing.
"""

from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pde

import stochflow as sf
from tests.benchmarks.particles import cloud, double_well
from tests.benchmarks.race import Race, report

CHAINS, DT = 10_000, 0.05


def scanned(step, state, steps):
    """All chains by `vmap`, and all steps by `scan`, in one compiled call."""

    @jax.jit
    def run(state, key):
        def body(state, key):
            return jax.vmap(step)(jax.random.split(key, CHAINS), state), None

        return jax.lax.scan(body, state, jax.random.split(key, steps))[0]

    return lambda: jax.block_until_ready(run(state, jax.random.key(0))), steps


def chains(name, d):
    x0, well, steps = cloud(CHAINS, d, 1), sf.functionals.Potential(double_well), 1000 // d

    def log_density(x):
        return -double_well(x)

    if name == "mala":
        dynamics, sampler = (
            sf.dynamics.MeanFieldLangevin(well, temperature=1),
            blackjax.mala(log_density, DT),
        )
        peer = scanned(
            lambda key, state: sampler.step(key, state)[0], jax.vmap(sampler.init)(x0), steps
        )
    else:
        # BlackJAX has no BAOAB. Its nearest form is one velocity Verlet step and a partial refresh.
        dynamics, parts = sf.dynamics.Underdamped(well, 1, 1), blackjax.mcmc.integrators
        verlet, kept = parts.velocity_verlet(log_density, lambda p: p @ p / 2), np.exp(-DT)

        def step(key, state):
            fresh = np.sqrt(1 - kept**2) * jax.random.normal(key, (d,))
            return verlet(state._replace(momentum=kept * state.momentum + fresh), DT)

        peer = scanned(
            step,
            jax.vmap(partial(parts.new_integrator_state, log_density))(x0, jnp.zeros_like(x0)),
            steps,
        )
    run = sf.Experiment(dynamics, x0, dt=DT, steps=2 * steps, seed=0, integrator=name).run
    return Race((run, 2 * steps), {"BlackJAX": peer}, 1)


def fokker_planck(d, goal, precompiled):
    """Ornstein–Uhlenbeck to t = 1. Each side gets the coarsest grid whose L¹ error meets `goal`."""

    def normal(points, mean, variance):
        return np.exp(-((points - mean) ** 2).sum(-1) / (2 * variance)) / (
            2 * np.pi * variance
        ) ** (d / 2)

    def ours(cells):
        grid = sf.density.Grid([(-6, 6)] * d, cells)
        dynamics = sf.dynamics.MeanFieldLangevin(sf.functionals.Quadratic(), temperature=1)
        return lambda: sf.density.evolve(dynamics, grid, sf.laws.Normal(1, 0.5), [1.0])[0].values

    def theirs(cells):
        grid = pde.CartesianGrid([(-6, 6)] * d, cells)
        start = pde.ScalarField(grid, normal(grid.cell_coords, 1, 0.25))
        transport = " + ".join(f"d_d{axis}({axis} * m)" for axis in "xy"[:d])
        equation = pde.PDE({"m": f"laplace(m) + {transport}"}, bc={"value": 0})
        steps = int(2.1 * d * (cells / 12) ** 2)  # just inside the stability limit
        if not precompiled:
            return lambda: equation.solve(start, 1.0, 1 / steps, tracker=None, backend="numpy").data
        stepper = pde.EulerSolver(equation, backend="numba").make_stepper(start, 1 / steps)

        def solve():
            stepper(state := start.copy(), 0.0, 1.0)
            return state.data

        return solve

    def coarsest(make):
        def error(cells):
            solve, centres = make(cells), (np.arange(cells) + 0.5) * 12 / cells - 6
            points = np.stack(np.meshgrid(*[centres] * d, indexing="ij"), -1)
            return solve, abs(solve() - normal(points, np.exp(-1), 1 - 0.75 * np.exp(-2))).sum() * (
                12 / cells
            ) ** d

        cells = round(1.02 * 96 * (error(96)[1] / goal) ** 0.5)  # both have second order
        solve, reached = error(cells)
        assert 0.8 * goal < reached < 1.05 * goal, (cells, reached)
        return solve, 1

    return Race(
        coarsest(ours), {"py-pde " + ("stepper" if precompiled else "solve"): coarsest(theirs)}, 5
    )


RACES = {
    **{
        f"{name.upper()}, 10⁴ chains, d = {d}": partial(chains, name, d)
        for name in ("baoab", "mala")
        for d in (1, 10)
    },
    **{
        f"Density in {d}-D to L¹ error {goal:g}, against py-pde's {form}": partial(
            fokker_planck, d, goal, form == "stepper"
        )
        for form in ("solve", "stepper")
        for d, goal in ((1, 1e-4), (1, 1e-5), (2, 1e-3))
    },
}

if __name__ == "__main__":
    report(RACES)
