"""The density solvers on N cells, with a built-in dynamics and a user's. They have no command.

`evolve` takes a normal law to t = 1 in a harmonic well, and `evolve-mean-field` adds a pull to the
mean. py-pde's compiled stepper gets the grid that reaches our spatial error, and the longest stable
step. On the line, SciPy's tridiagonal solver gets the fewest steps that keep within a quarter of
our error: by Padé's fourth-order rule, or with the pull by Crank and Nicolson's. Long runs of a
peer are timed on some of their steps, and scaled.

`stationary` solves Desai and Zwanzig's model beside Picard's iteration in NumPy, which tests
neither the stability of its answer nor its grid.

Left out: 10 × 10 cells, which are refused as too coarse.
"""

import functools
import math
from functools import partial

import numpy as np
import pde
from scipy.linalg import lapack

import stochflow as sf
from stochflow import functionals
from stochflow.density import Grid, evolve, stationary
from tests.benchmarks.matrix.cells import Cell, Row, repeated

SIZES = [(n, d, "float64") for n in (100, 10**4, 10**6) for d in (1, 2) if (n, d) != (100, 2)]
EDGE, START, CELL_STEPS = 7, sf.laws.Normal(1, 0.5), 10**7
POLE, RESIDUE = 3 + 3**0.5 * 1j, 6 - 6 * 3**0.5 * 1j  # of the (2, 2) Padé approximant of exp


def exact(cells, d, pull, t):
    """The masses of the cells."""
    x, rate = (np.arange(cells) + 0.5) * 2 * EDGE / cells - EDGE, 1 + pull
    variance = 1 / rate + (0.25 - 1 / rate) * math.exp(-2 * rate * t)
    line = np.exp(-((x - math.exp(-t)) ** 2) / (2 * variance))
    return functools.reduce(np.multiply.outer, [line / line.sum()] * d)


def error(masses, pull):
    return abs(masses - exact(len(masses), masses.ndim, pull, 1)).sum()


def explicit(cells, d, pull, backend):
    """py-pde, as a function that takes so many steps; and the steps to t = 1."""
    grid = pde.CartesianGrid([(-EDGE, EDGE)] * d, cells)
    start = pde.ScalarField(grid, exact(cells, d, pull, 0))
    force = "(2 * {0} - integral({0} * m) / integral(m))" if pull else "{0}"
    transport = " + ".join(f"d_d{axis}({force.format(axis)} * m)" for axis in "xy"[:d])
    equation = pde.PDE({"m": f"laplace(m) + {transport}"}, bc={"value": 0})
    steps = int(2.1 * d * (cells / (2 * EDGE)) ** 2) + 1
    stepper = pde.EulerSolver(equation, backend=backend).make_stepper(start, 1 / steps)

    def advance(count):
        stepper(state := start.copy(), 0.0, count / steps)
        return state.data

    return advance, steps


def implicit(cells, pull, steps):
    """Central fluxes, as a function that takes so many of the steps."""
    h, start = 2 * EDGE / cells, exact(cells, 1, pull, 0)
    faces, x = np.arange(1, cells) * h - EDGE, (np.arange(cells) + 0.5) * h - EDGE

    def system(mean, shift):
        """shift − dt A / 2."""
        drift, jump = (pull * mean - (1 + pull) * faces) / (4 * h * steps), 1 / (2 * h * h * steps)
        lower, upper, diagonal = -jump - drift, drift - jump, np.full(cells, shift)
        diagonal[:-1] -= lower
        diagonal[1:] -= upper
        return lower, diagonal, upper

    def crank_nicolson(count):
        masses, before = start, x @ start
        for _ in range(count):
            mean = x @ masses
            middle = lapack.dgtsv(*system(1.5 * mean - 0.5 * before, 1.0), masses)[3]
            masses, before = 2 * middle - masses, mean
        return masses

    def pade(count):
        masses, factors = start, lapack.zgttrf(*system(0, POLE / 2))[:5]
        for _ in range(count):
            masses = masses - (RESIDUE * lapack.zgttrs(*factors, masses)[0]).real
        return masses

    return crank_nicolson if pull else pade, steps


def scaled(make, size, pull, goal):
    """The side of a stepper. A run that is short enough is taken whole, and checked."""
    advance, steps = make()
    count = min(steps, max(CELL_STEPS // size, 30))
    assert count < steps or error(advance(steps), pull) < 1.5 * goal
    work = repeated(partial(advance, count))
    work.scale = steps / count
    return work


class Pulled(sf.Dynamics):
    def __init__(self, pull):
        self.pull = pull

    def drift(self, t, mu):
        return mu.mean()[..., None, :] - 2 * mu.points if self.pull else -mu.points

    def diffusion(self, t, mu):
        return math.sqrt(2)


def evolution(pull, n, d, _):
    energy = functionals.Quadratic(1 + pull)
    energy = energy - functionals.Interaction(sf.kernels.Linear()) if pull else energy
    built_in, cells = sf.dynamics.MeanFieldLangevin(energy, temperature=1), round(n ** (1 / d))

    def solve(dynamics, cells, d):
        return evolve(dynamics, Grid([(-EDGE, EDGE)] * d, cells), START, [1.0])[0].masses

    # Every method has second order, so small problems tell what large ones need.
    ours, reached = error(solve(built_in, 100, d), pull), {}

    def side(dynamics):
        def call():
            reached[dynamics] = solve(dynamics, cells, d)

        return repeated(call)

    def goal():
        return max(error(masses, pull) for masses in reached.values())

    def equal_cells(advance, steps):
        return round(cells * math.sqrt(error(advance(steps), pull) / ours))

    def py_pde():
        theirs = equal_cells(*explicit(100, d, pull, "numpy"))
        return scaled(partial(explicit, theirs, d, pull, "numba"), theirs**d, pull, goal())

    def scipy():
        theirs = equal_cells(*implicit(100, pull, 1000))
        late = abs(implicit(100, pull, 20)[0](20) - implicit(100, pull, 1000)[0](1000)).sum()
        steps = math.ceil(20 * (4 * late / goal()) ** (1 / 2 if pull else 1 / 4))
        return scaled(partial(implicit, theirs, pull, steps), theirs, pull, goal())

    # On the line its steps grow as N², and it wins only on 100 cells with the pull.
    peers = {"py-pde": py_pde} if d == 2 or (pull and n == 100) else {}
    peers |= {"SciPy": scipy} if d == 1 else {}
    return Cell(
        {"built-in": partial(side, built_in), "subclass": partial(side, Pulled(pull))}, peers
    )


def quartic(x):
    return (x**4).sum(-1) / 4


class DesaiZwanzig(sf.Functional):
    def value(self, mu):
        return mu.integrate(quartic) - mu.mean().square().sum(-1) / 2


def equilibrium(n, d, _):
    grid, tau, found = Grid([(-3, 3)] * d, round(n ** (1 / d))), 0.25, []

    def side(energy):
        dynamics = sf.dynamics.MeanFieldLangevin(energy, temperature=tau)

        def solve():
            found[:] = [stationary(dynamics, grid, sf.laws.Normal(0.5, 0.3)).masses.ravel()]

        return repeated(solve)

    def picard(x):
        base, mean = np.exp(np.square(x * x).sum(0) / (-4 * tau)), np.full(d, 0.5)
        while True:
            masses = base * np.exp(np.dot(mean / tau, x))
            mean, before = x @ masses / (total := masses.sum()), mean
            if abs(mean - before).max() < 1e-10:
                return masses / total

    def numpy():
        x = grid.points.numpy().T.copy()
        assert abs(picard(x) - found[0]).sum() < 1e-8
        return repeated(partial(picard, x))

    built_in = functionals.Potential(quartic) - functionals.Interaction(sf.kernels.Linear())
    ours = {"built-in": partial(side, built_in), "subclass": partial(side, DesaiZwanzig())}
    return Cell(ours, {"NumPy": numpy})


ROWS = {
    "evolve": Row(partial(evolution, 0), SIZES),
    "evolve-mean-field": Row(partial(evolution, 1), SIZES),
    "stationary": Row(equilibrium, SIZES),
}
