import math

import numpy as np
import pytest
import torch
from scipy import stats

import stochflow as sf
from stochflow.dynamics import SDE, McKeanVlasov, Underdamped
from tests.support import (
    close,
    cloud,
    desai_zwanzig,
    experiment,
    final,
    kuramoto,
    langevin,
    within_errors,
)


@pytest.mark.parametrize("sigma", [0.1, 1, 5])
def test_ornstein_uhlenbeck_moments_follow_the_exact_ones(sigma):
    dynamics, n = sf.dynamics.MeanFieldLangevin(sf.functionals.Quadratic(1 / 50), sigma), 20_000
    metrics = {"mean": sf.metrics.Mean(), "variance": sf.metrics.Variance()}
    result = experiment(
        dynamics,
        sf.laws.Normal(2, 1),
        particles=n,
        dt=0.05,
        steps=1000,
        record_every=200,
        metrics=metrics,
    ).run()
    t = result["mean"].time.values
    variance = 25 * sigma**2 + (1 - 25 * sigma**2) * np.exp(-t / 25)
    assert (abs(result["mean"][:, 0] - 2 * np.exp(-t / 50)) < 4 * np.sqrt(variance / n)).all()
    assert (abs(result["variance"][:, 0] / variance - 1) < 4 * math.sqrt(2 / n)).all()


def test_the_prior_pulls_with_the_temperature():
    for prior in (torch.distributions.Normal(3.0, 1.0), stats.norm(3, 1)):
        dynamics = langevin(sf.functionals.Quadratic(), 2.0, prior=prior)
        close(dynamics.drift(0, sf.Measure([0, 1])), [[6], [3]], 1e-8)
    with pytest.raises(sf.InputError, match="positive density"):
        final(langevin(sf.functionals.Quadratic(), prior=stats.uniform()))


def test_a_fit_of_the_mean_has_its_normal_stationary_law():
    fit = sf.functionals.MMD(sf.kernels.Linear(), [3.0]) + sf.functionals.Quadratic(0.5)
    x = final(langevin(fit, 0.2), particles=10_000, steps=1000).points
    assert within_errors(x, 2)
    assert within_errors((x - 2) ** 2, 0.4)


@pytest.mark.parametrize(("coupling", "order"), [(4, 0.831462), (1, 0)])
def test_kuramoto_particles_reach_their_order_parameter(coupling, order):
    mu = final(kuramoto(coupling), particles=20_000, dt=0.005, steps=2500)
    assert 1 - mu.variance() == pytest.approx(order, abs=0.006 if order else 0.03)


@pytest.mark.parametrize(("temperature", "mean"), [(0.25, 0.78755), (0.7, 0)])
def test_desai_zwanzig_particles_order_only_below_the_critical_temperature(temperature, mean):
    mu = final(desai_zwanzig(temperature), 1.0, particles=5000, dt=0.02, steps=1500)
    assert mu.mean() == pytest.approx(mean, abs=0.03 if mean else 0.07)


def test_desai_zwanzig_particles_bracket_the_critical_temperature():
    below, above = (
        final(desai_zwanzig(0.456947 + shift), 0.5, particles=50_000, dt=0.02, steps=5000)
        .mean()
        .abs()
        for shift in (-0.02, 0.02)
    )
    assert below > 0.2 and above < 0.08


def test_python_logic_in_a_drift_is_never_frozen():
    dynamics = SDE(lambda t, x: -x if t < 1 else -5 * x, 0)
    assert final(dynamics, 1.0, dt=2e-4, steps=10_000).points.item() == pytest.approx(
        math.exp(-6), rel=5e-3
    )


@pytest.mark.parametrize(("calculus", "mean"), [("ito", 1), ("Stratonovich", math.exp(0.5))])
@pytest.mark.parametrize("noise", ["diagonal", "scalar", "matrix"])
def test_ito_is_not_taken_for_stratonovich(calculus, mean, noise):
    dynamics = SDE(0, lambda t, x: x[..., None] if noise == "matrix" else x, noise, calculus)
    assert within_errors(final(dynamics, 1.0, particles=10_000, steps=100).points, mean)


def test_the_stratonovich_correction_of_coupled_diagonal_noise():
    dynamics = SDE(0, lambda t, x: x * x.flip(-1), calculus="stratonovich")
    close(dynamics.drift(0, sf.Measure([[2, 3]])), [[2 * 9 / 2, 3 * 4 / 2]])


@pytest.mark.parametrize("particles", [2, 3])
def test_a_matrix_is_not_taken_for_a_diagonal(particles):
    matrix = torch.tensor([[1.0, 0], [1, 0]])
    x = final(SDE(0, lambda t, x: matrix, "matrix"), torch.zeros(particles, 2)).points
    assert torch.equal(x[:, 0], x[:, 1]) and x[0, 0] != x[1, 0]
    with pytest.raises(sf.InputError, match='diagonal.*noise="matrix"'):
        final(SDE(0, lambda t, x: matrix), torch.zeros(particles, 2))


def test_a_mckean_vlasov_drift_needs_no_functional():
    turn = torch.tensor([[0, 1.0], [-1, 0]]).double()
    dynamics = McKeanVlasov(lambda t, x, mu: mu.mean()[..., None, :] @ turn, 0)
    close(final(dynamics, [[2, 0], [0, 0]], dt=math.pi / 2000, steps=1000).mean(), [0, 1], 2e-3)


@pytest.mark.parametrize("kinetic", [False, True])
def test_walls_reflect(kinetic):
    slope, box = sf.functionals.Potential(lambda x: 2 * x), sf.Box(0, 1)
    dynamics = Underdamped(slope, 3, 1, space=box) if kinetic else langevin(slope, space=box)
    x = final(dynamics, 0.5, particles=10_000, dt=0.01 if kinetic else 0.002, steps=500).points
    assert x.min() >= 0 and x.max() <= 1
    assert within_errors(x, stats.truncexpon(2, scale=0.5).mean())


def test_underdamped_results_and_metrics_see_the_positions():
    dynamics = Underdamped(sf.functionals.Quadratic(), 1, 1)
    result = experiment(
        dynamics, dimension=3, metrics={"F": sf.metrics.Objective(), "m": sf.metrics.Mean()}
    ).run()
    assert result.final.points.shape == (50, 3)
    assert result["m"].shape == (21, 3)


def test_the_generator_of_an_underdamped_dynamics():
    mu = cloud(0, 5, 2)
    x, v = mu.points.T
    energy = Underdamped(sf.functionals.Quadratic(3), 2, 0.5).generator(
        lambda z: (3 * z[..., 0] ** 2 + z[..., 1] ** 2) / 2, 0, mu
    )
    close(energy, 2 * (0.5 - v**2) + 0 * x)


@pytest.mark.parametrize(
    ("drift", "diffusion", "cause"),
    [
        (lambda t, x: x[..., 0], 1, "shape of the points"),
        (lambda t, x: x.log(), 1, "drift is not finite"),
        (lambda t, x: x.neg_(), 1, "in place"),
        (0, lambda t, x: x[..., 0], "diffusion has shape"),
    ],
)
def test_faulty_coefficients_are_named(drift, diffusion, cause):
    with pytest.raises(sf.InputError, match=cause):
        final(SDE(drift, diffusion))
