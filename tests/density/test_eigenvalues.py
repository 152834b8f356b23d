import math

import pytest
import torch

import stochflow as sf
from stochflow.density import Grid, evolve, spectrum
from stochflow.dynamics import SDE, McKeanVlasov, Underdamped
from stochflow.functionals import Potential, Quadratic
from tests.support import close, desai_zwanzig, experiment, harmonic, kuramoto, langevin

LINE, CIRCLE, PLANE = Grid([(-6, 6)], 400), Grid([(0, 2 * math.pi)], 128), Grid([(-6, 6)] * 2, 56)


@pytest.mark.parametrize("k", [1, 2.5])
def test_a_harmonic_well_has_the_multiples_of_its_stiffness(k):
    values = spectrum(harmonic(k), LINE, 3)
    assert values[0] == 0 and values.dtype == float
    close(values, [0, -k, -2 * k], 1e-3)


def test_repeated_eigenvalues_are_all_found():
    close(spectrum(harmonic(), PLANE, 6), [0, -1, -1, -2, -2, -2], 0.015)
    close(
        spectrum(SDE(0, 2**0.5, space=sf.Torus()), Grid(CIRCLE.bounds * 2, 32), 6),
        [0, -1, -1, -1, -1, -2],
        0.005,
    )


@pytest.mark.parametrize("friction", [0.1, 1.0])
def test_an_oscillator_decays_at_half_its_friction(friction):
    slowest = complex(-friction / 2, math.sqrt(1 - friction**2 / 4))
    values = spectrum(Underdamped(Quadratic(1), friction, 1), PLANE, 3)
    assert values == pytest.approx([0, slowest, slowest.conjugate()], abs=2e-4)


def test_the_mean_field_moves_the_modes_that_it_feels():
    close(spectrum(kuramoto(1), CIRCLE, 5), [0, -0.5, -0.5, -4, -4], 1e-3)
    pulled = McKeanVlasov(lambda t, x, mu: 1.7 * mu.mean() - 2 * x, 2**0.5)
    close(spectrum(pulled, LINE, 3), [0, -0.3, -4], 1e-3)


def test_a_bump_that_can_turn_freely_has_a_second_zero():
    _, turning, slowest = spectrum(kuramoto(4), CIRCLE, 3)
    assert abs(turning) < 1e-8 and slowest < -1


def test_two_wells_exchange_mass_at_kramers_rate():
    wells = langevin(Potential(lambda x: (x**2 - 1) ** 2), 0.08)
    kramers = math.sqrt(8 * 4) / math.pi * math.exp(-1 / 0.08)
    assert spectrum(wells, Grid([(-2, 2)], 400), 2)[1] == pytest.approx(-kramers, rel=0.05)


@pytest.mark.parametrize(
    ("dynamics", "grid", "initial", "feature"),
    [
        (kuramoto(1), CIRCLE, sf.laws.Normal(0, 1.6), torch.cos),
        (desai_zwanzig(0.8), Grid([(-4, 4)], 200), sf.laws.Normal(0.2, 0.85), torch.clone),
    ],
    ids=["kuramoto", "desai-zwanzig"],
)
def test_particles_converge_at_the_rate_of_the_spectrum(dynamics, grid, initial, feature):
    metrics = {"mode": sf.metrics.Expectation(lambda x: feature(x[..., 0]))}
    options = {"particles": 200_000, "dt": 0.01, "steps": 400, "record_every": 10}
    fitted = experiment(dynamics, initial, metrics=metrics, **options).run().rate("mode")
    exact = -spectrum(dynamics, grid, 2)[1]
    assert abs(fitted.value - exact) < fitted.error < 0.25 * exact
    early, late = (
        law.measure.integrate(feature) for law in evolve(dynamics, grid, initial, [15, 16])
    )
    assert (early / late).log() == pytest.approx(exact, rel=5e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((harmonic(), Grid([(-4, 4)], 200), 6), "cuts off the slow modes"),
        ((harmonic(), Grid([(-9, 9)], 48), 6), "too coarse"),
        ((harmonic(), LINE, 0), "count must be a whole number"),
        ((harmonic(), LINE, 51), "count must be at most"),
        ((harmonic(), Grid([(-6, 6)] * 2, 1000), 3), "at most 262144 cells"),
        ((Underdamped(Quadratic(), 1, 1), LINE, 3), "position and its velocity"),
    ],
)
def test_what_the_grid_would_get_wrong_is_refused(arguments, cause):
    with pytest.raises(sf.InputError, match=cause):
        spectrum(*arguments)
