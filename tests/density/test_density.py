import itertools
import math

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

import stochflow as sf
from stochflow.density import Grid, evolve, stationary
from stochflow.density.markov import propagate
from stochflow.density.scheme import Scheme
from stochflow.dynamics import SDE, McKeanVlasov, Underdamped
from stochflow.functionals import Potential, Quadratic
from stochflow_rbm import RBM
from tests.support import close, desai_zwanzig, final, harmonic, kuramoto, langevin, within_errors

LINE, CIRCLE, PLANE = Grid([(-3, 3)], 200), Grid([(0, 2 * math.pi)], 128), Grid([(-4, 4)] * 2, 48)
TILTED = langevin(Potential(lambda x: (x**2 - 1) ** 2 + 0.1 * x), 0.02)
TURN = torch.tensor([[0, 1.0], [-1, 0]]).double()


def test_a_fit_of_the_mean_has_its_normal_stationary_law():
    law = stationary(
        langevin(sf.functionals.MMD(sf.kernels.Linear(), [1.0]) + Quadratic(1), 0.2), LINE
    )
    close(torch.cat([law.mean(), law.variance()]), [0.5, 0.2], 1e-6)


@pytest.mark.parametrize(("coupling", "order"), [(50, 0.989845), (4, 0.831462), (2, 0), (1, 0)])
@pytest.mark.parametrize("grid", [CIRCLE, Grid([(-math.pi, math.pi)], 101)])
def test_kuramoto_order_parameter(coupling, order, grid):
    assert 1 - stationary(kuramoto(coupling), grid).variance() == pytest.approx(order, abs=1e-6)


def test_an_unstable_fixed_point_is_never_returned():
    assert abs(stationary(desai_zwanzig(0.25), LINE).mean()) == pytest.approx(0.78755, abs=1e-5)
    assert stationary(desai_zwanzig(0.25), LINE, initial=-0.1).mean() == pytest.approx(
        -0.78755, abs=1e-5
    )


def test_the_desai_zwanzig_transition_is_at_its_critical_temperature():
    below, above = (
        stationary(desai_zwanzig(0.456947 + shift), LINE).mean().abs() for shift in (-2e-4, 2e-4)
    )
    assert below > 0.02 and above < 1e-6


def test_a_fixed_point_that_is_left_along_a_spiral_is_refused():
    with pytest.raises(sf.InputError, match="oscillations"):
        stationary(
            McKeanVlasov(lambda t, x, mu: -x + 3 * x @ TURN + 1.5 * mu.mean(), 1.0),
            Grid([(-3.5, 3.5)] * 2, 64),
        )


def test_metastability_is_not_taken_for_equilibrium():
    assert 1 - stationary(TILTED, Grid([(-2, 2)], 400), initial=1.0).cdf(0.0) == pytest.approx(
        4.72e-5, rel=1e-3
    )


@pytest.mark.parametrize(
    ("solve", "cause"),
    [
        (lambda: stationary(harmonic(1, 1e-4), Grid([(-5, 5)], 100)), "grid .* too coarse"),
        (
            lambda: evolve(SDE(3, 0.1), Grid([(-3, 9)], 100), stats.norm(0, 0.3), [1]),
            "grid .* too coarse",
        ),
        (lambda: stationary(harmonic(1, 4), LINE), "grid cuts off"),
        (lambda: stationary(TILTED, Grid([(0, 2)], 200)), "grid cuts off"),
        (
            lambda: stationary(langevin(sf.functionals.MMD(sf.kernels.Gaussian(), [0.0])), LINE),
            "grid cuts off",
        ),
        (lambda: evolve(SDE(0, 1), LINE, 0.0, [5]), "grid cuts off"),
        (lambda: evolve(harmonic(1, 0.3), LINE, stats.norm(2.8, 0.04), [2]), "grid cuts off"),
        (lambda: evolve(harmonic(), LINE, stats.norm(0, 3), [1]), "initial mass"),
        (lambda: stationary(SDE(lambda t, x: -x, [[1, 0], [1, 1]], "matrix"), PLANE), "correlated"),
        (lambda: stationary(RBM([-1, 0], np.eye(2), [[1, 0], [-1, 1]]), PLANE), "Orthant"),
        (lambda: evolve(Underdamped(Quadratic(), 1, 0.1), LINE, 0.0, [1]), "velocities"),
        (lambda: stationary(langevin(Quadratic(), sf.schedules.Power()), LINE), "changes in time"),
        (lambda: stationary(harmonic(1, 0), LINE), "needs noise"),
        (lambda: stationary(kuramoto(1), LINE), "one period"),
        (lambda: evolve(harmonic(), LINE, 0.0, [2, 1]), "increasing"),
        (lambda: Grid([(0, 1)] * 3, 10), "one or two pairs"),
        (lambda: Grid([(0, 1)] * 2, 10**5), "at most"),
    ],
)
def test_what_the_grid_would_get_wrong_is_refused(solve, cause):
    with pytest.raises(sf.InputError, match=cause):
        solve()


def test_underdamped_positions_have_the_gibbs_law():
    assert stationary(Underdamped(Quadratic(2), 1, 0.5), LINE).variance() == pytest.approx(0.25)


def test_a_stationary_current_leaves_the_law_in_place():
    close(stationary(SDE(lambda t, x: -x + x @ TURN, 1.0), PLANE).variance(), [0.5, 0.5], 0.01)
    ring = stationary(
        SDE(lambda t, x: 2 + x.sin(), 0.2, space=sf.Torus()), Grid([(0, 2 * math.pi)], 600)
    )
    close(ring.values, math.sqrt(3) / (2 * math.pi * (2 + np.sin(ring.grid.centres[0]))), 0.03)


def test_walls_need_no_margin():
    law = stationary(langevin(Potential(lambda x: 2 * x), space=sf.Box(0)), Grid([(0, 8)], 800))
    assert law.mean() == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("d", [1, 2])
def test_ornstein_uhlenbeck_densities_at_exactly_the_times_asked(d):
    times = np.array([0, 0.3, 1.7, 1e4])
    laws = evolve(harmonic(), Grid([(-6, 6)] * d, 400 // d**2), stats.norm(1, 0.5), times)
    assert [law.time for law in laws] == times.tolist()
    close([law.mean()[0] for law in laws], np.exp(-times), 2e-3)
    close([law.variance()[-1] for law in laws], 1 - 0.75 * np.exp(-2 * times), 2e-3)


def test_a_schedule_that_switches_and_state_dependent_noise():
    heat = langevin(Quadratic(0), sf.schedules.Piecewise([0.37], [0.2, 0.05]))
    assert evolve(heat, LINE, stats.norm(0, 0.3), [1])[0].variance() == pytest.approx(
        0.09 + 0.148 + 0.063, rel=1e-3
    )
    (geometric,) = evolve(
        SDE(0, lambda t, x: 0.3 * x), Grid([(0, 5)], 400), stats.norm(1, 0.1), [1]
    )
    assert geometric.variance() == pytest.approx(1.01 * math.exp(0.09) - 1, rel=1e-3)


def test_the_nonlinear_equation_reaches_the_fixed_point():
    (late,) = evolve(desai_zwanzig(0.25), LINE, stats.norm(0.1, 0.3), [80])
    assert late.mean() == pytest.approx(0.78755, abs=1e-4)


@pytest.mark.parametrize("time", [1e-3, 0.5, 5, 400, 1e5])
@pytest.mark.parametrize(
    ("space", "cells"), [(sf.Torus(), 128), (sf.Box(0, 2 * math.pi), 128), (sf.Euclidean(), 77)]
)
@pytest.mark.parametrize("speed", [1, 60])
def test_every_propagator_gives_the_matrix_exponential(time, space, cells, speed):
    masses, dynamics = np.eye(cells)[5], SDE(lambda t, x: speed + 3 * x.sin(), 2.0, space=space)
    generator = Scheme(dynamics, Grid(CIRCLE.bounds, cells)).rates(0, masses).generator
    exact = linalg.expm(time * generator.matrix().toarray()) @ masses
    close(propagate(generator, masses, time), exact, 1e-6 if time > 5 else 1e-10)


@pytest.mark.parametrize("space", [sf.Torus(), sf.Euclidean()])
def test_the_compiled_rates_are_those_of_scharfetter_and_gummel(space):
    dynamics = SDE(lambda t, x: 9 * x.flip(-1).sin() ** 5, lambda t, x: 2 + x.cos(), space=space)
    grid = Grid(CIRCLE.bounds * 2, [5, 7])
    rates, expected = Scheme(dynamics, grid).rates(0, np.full(35, 1 / 35)), np.zeros((35, 35))
    for axis, here in itertools.product(range(2), np.ndindex(5, 7)):
        there = tuple((np.array(here) + np.eye(2, dtype=int)[axis]) % grid.cells)
        if there[axis] or space.period:
            for a, b, sign in ((here, there, -1), (there, here, 1)):
                rate = rates.spread[axis][a] / special.exprel(sign * rates.peclet[axis][here])
                expected[7 * b[0] + b[1], 7 * a[0] + a[1]] = rate / grid.spacing[axis] ** 2
    close(rates.generator.matrix().toarray(), expected - np.diag(expected.sum(0)), 1e-14)


def test_a_density_is_a_law_for_particles():
    law = stationary(dynamics := kuramoto(4), Grid([(-math.pi, math.pi)], 128))
    mu = final(dynamics, law, particles=5000, dt=0.002)
    assert within_errors((mu.points - law.mean()).cos(), 0.831462)
    assert sf.distances.kl(mu, law) < 0.02
    assert sf.distances.wasserstein(mu, law) < 0.05
    sf.testing.check(stationary(harmonic(1, 0.3), LINE))


def test_a_mean_field_is_followed_far_more_closely_than_the_tolerance():
    pulled = McKeanVlasov(lambda t, x, mu: mu.mean() - 2 * x, lambda t, x, mu: mu.variance().sqrt())
    laws = evolve(pulled, Grid([(-3, 5)], 8000), stats.norm(1, 0.5), [0.3, 1])
    close([law.mean()[0] for law in laws], np.exp([-0.3, -1]), 2e-5)
    close([law.variance()[0] for law in laws], 0.25 * np.exp([-0.9, -3]), 5e-5)


@pytest.mark.parametrize(("d", "cells"), [(1, 200), (2, (40, 32))])
def test_the_cells_of_a_coulomb_gas_feel_themselves(d, cells):
    """By the virial theorem, E‖x‖² = ½ + d τ."""
    energy = sf.functionals.Interaction(sf.kernels.Coulomb()) + Quadratic(1)
    law = stationary(langevin(energy, 0.1), Grid([(-2.2, 2.2)] * d, cells))
    assert law.variance().sum() == pytest.approx(0.5 + 0.1 * d, abs=1e-4)


def test_a_cold_coulomb_gas_fills_the_unit_disc():
    energy = sf.functionals.Interaction(sf.kernels.Coulomb()) + Quadratic(1)
    (law,) = evolve(langevin(energy, 0), Grid([(-1.3, 1.3)] * 2, 40), stats.norm(0, 0.3), [4])
    assert law.variance().sum() == pytest.approx(0.5, abs=1e-3)
    assert np.median(law.values[12:28, 12:28]) == pytest.approx(1 / math.pi, rel=0.01)
