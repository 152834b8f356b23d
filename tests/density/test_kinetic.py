import math

import numpy as np
import pytest
import torch
from scipy import linalg, stats

import stochflow as sf
from stochflow.density import Grid, evolve, stationary
from stochflow.dynamics import SDE, Underdamped
from stochflow.functionals import Potential, Quadratic
from stochflow.laws import Normal
from tests.support import close, final, kuramoto, within_errors

PLANE = Grid([(-6, 6)] * 2, 64)


def oscillator(friction):
    def drift(t, z):
        return torch.stack([z[..., 1], -z[..., 0] - friction * z[..., 1]], -1)

    return SDE(drift, [0, math.sqrt(2 * friction)])


def distance(law, mean, covariance):
    exact = stats.multivariate_normal(mean, covariance).pdf(law.grid.points.numpy())
    return abs(law.masses.ravel() - exact / exact.sum()).sum()


@pytest.mark.parametrize("friction", [0.1, 1])
def test_the_damped_oscillator_comes_to_rest_at_the_standard_normal(friction):
    model = Underdamped(Quadratic(1), friction, 1)
    assert distance(stationary(model, PLANE), [0, 0], np.eye(2)) < 1e-8
    assert distance(stationary(oscillator(friction), PLANE), [0, 0], np.eye(2)) < 0.006
    assert distance(evolve(model, PLANE, Normal(1, 0.6), [1e4])[0], [0, 0], np.eye(2)) < 0.006


@pytest.mark.parametrize("friction", [0.1, 1])
def test_the_error_falls_at_least_as_the_square_of_the_spacing(friction):
    flow = linalg.expm(2 * np.array([[0, 1], [-1, -friction]]))
    exact = flow @ [1, 0], np.eye(2) + flow @ np.diag([-0.64, 0]) @ flow.T
    model = Underdamped(Quadratic(1), friction, 1)
    coarse, fine = (
        distance(evolve(model, Grid(PLANE.bounds, n), Normal(1, 0.6), [2])[0], *exact)
        for n in (60, 120)
    )
    assert fine < coarse / 3.5 and fine < 0.003


def test_the_axes_are_the_position_and_the_velocity_unless_the_energy_needs_two():
    close(stationary(Underdamped(Quadratic(4), 1, 1), PLANE).variance(), [0.25, 1], 1e-6)
    close(stationary(Underdamped(Quadratic([4, 2]), 1, 1), PLANE).variance(), [0.25, 0.5], 1e-6)


@pytest.mark.parametrize(
    ("model", "bounds", "initial"),
    [
        (Underdamped(Potential(lambda x: x), 0.5, 1, space=sf.Box(0, 2)), (0, 2), Normal(1, 0.2)),
        (
            Underdamped(kuramoto(4).functional, 1, 1, space=sf.Torus()),
            (-math.pi, math.pi),
            Normal(0, 1),
        ),
    ],
    ids=["walls", "mean field on a circle"],
)
def test_the_density_follows_the_particles_and_its_free_energy_falls(model, bounds, initial):
    grid = Grid([bounds, (-6, 6)], 48)
    laws = evolve(model, grid, initial, [0, 0.5, 1, 1.5])
    positions, mu = laws[-1].marginal(0).measure, final(model, initial, particles=40_000, steps=150)
    assert within_errors(mu.points.cos(), positions.integrate(torch.cos), bias=1e-3)
    energies = [law.free_energy(model) for law in (*laws, stationary(model, grid, initial))]
    assert (np.diff(energies) < 0).all()


@pytest.mark.parametrize(
    ("solve", "cause"),
    [
        (lambda m: stationary(m, Grid([(-6, 6), (-2, 2)], 64)), "second axis is the velocity"),
        (lambda m: stationary(m, Grid([(-6, 6), (-60, 60)], 64)), "too coarse"),
        (lambda m: evolve(m, PLANE, [[0.0, 0.0]], [0.3]), "too coarse"),
        (
            lambda m: evolve(m, Grid([(-9, 9), (-4.5, 4.5)], 64), Normal(5, 0.5), [2]),
            "coordinate 1",
        ),
        (lambda m: stationary(Underdamped(Quadratic(), 0, 1), PLANE), "positive friction"),
        (
            lambda m: evolve(
                Underdamped(Quadratic(), 1, 1, space=sf.Box(0)), Grid([(0, 6), (-5, 6)], 64), 1, [1]
            ),
            "reverses the velocity",
        ),
    ],
)
def test_what_phase_space_would_get_wrong_is_refused(solve, cause):
    with pytest.raises(sf.InputError, match=cause):
        solve(Underdamped(Quadratic(), 0.3, 1))
