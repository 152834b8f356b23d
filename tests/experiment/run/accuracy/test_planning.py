"""`until` gives the right law, whatever the model does."""

import math

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, MeanFieldLangevin
from stochflow.functionals import Interaction, Potential, Quadratic
from tests.support import close, identical, within_errors

OU = MeanFieldLangevin(Quadratic(1.0), temperature=1.0)
MOMENTS = {"mean": sf.metrics.Mean(), "variance": sf.metrics.Variance()}


class Log(sf.StationaryKernel):
    def profile(self, difference):
        return -0.5 * difference.square().sum(-1).log()


def build(dynamics=OU, initial=None, **options):
    initial = sf.laws.Normal() if initial is None else initial
    return sf.Experiment(dynamics, initial, **{"particles": 20_000, "seed": 0} | options)


@pytest.mark.parametrize("integrator", [None, "euler-maruyama", "sra1"])
def test_means_and_variances_are_right_at_the_given_times(integrator):
    times = np.array([0.3, 1.0, 30.0])
    result = build(initial=5.0, times=times, metrics=MOMENTS, integrator=integrator).run()
    assert result["mean"].time.values.tolist() == times.tolist()
    variance, slack = -np.expm1(-2 * times), 0.01 + 4 * math.sqrt(2 / 20_000)
    assert abs((result["mean"].values[:, 0] - 5 * np.exp(-times)) / variance**0.5).max() < slack
    assert abs(result["variance"].values[:, 0] / variance - 1).max() < slack


def test_a_stiff_spell_and_a_pulse_between_any_two_samples_are_followed():
    spell = SDE(lambda t, x: -x * (250.0 if 3 < t < 3.2 else 0.1), 0.1)
    x = build(spell, until=10).run().final.points
    assert within_errors(x**2, 0.05 * -math.expm1(-0.2 * 6.8), bias=4e-4)
    for push in (
        lambda t: 2e6 * (5.01 < t < 5.010001),
        lambda t: 200 * math.exp(-math.pi * 1e4 * (t - 5.01) ** 2),
    ):
        x = build(SDE(lambda t, x: push(t), 0.2), 0.0, until=10, particles=2000).run().final.points
        assert within_errors(x, 2.0, bias=0.01)


def test_a_lone_oscillator_keeps_its_phase():
    spring = SDE(lambda t, x: torch.stack([x[..., 1], -x[..., 0]], -1), 0.0)
    end = sf.Experiment(spring, [[1.0, 0.0]], until=50).run().final.points
    close(end, torch.tensor([[math.cos(50), -math.sin(50)]]).double(), 1e-3)


def test_a_coordinate_that_starts_at_rest_is_planned_for_from_the_first_step():
    spring = SDE(lambda t, x: torch.stack([x[..., 1], -400 * x[..., 0]], -1), [0, 1])
    result = build(spring, [[1.0, 0.0]], until=10, particles=100, rtol=0.1).run()
    assert within_errors(result.final.points[:, 0], math.cos(200), bias=0.01)
    assert result.provenance["step"] < 50_000  # Heun's phase is right with 20,000 equal steps


def boltzmann(energy, temperature):
    x = torch.linspace(-8, 8, 160_001, dtype=torch.float64)[:, None]
    return sf.Measure(x, torch.softmax(-energy(x) / temperature, 0))


def test_a_narrow_well_gets_its_mass():
    def energy(x):
        return (x * x / 2 - 2 * torch.exp(-(((x - 1) / 0.03) ** 2) / 2)).sum(-1)

    def inside(x):
        return ((x[..., 0] - 1).abs() < 0.06).double()

    dynamics = MeanFieldLangevin(Potential(energy), temperature=1.0)
    x = build(dynamics, until=2, particles=1500).run().final.points
    assert within_errors(inside(x), boltzmann(energy, 1).integrate(inside))  # 0.10, from 0.03


def test_a_force_that_saturates_is_followed_with_inertia_and_without_noise():
    def cone(x):
        return (x * x + 1e-4).sqrt().sum(-1)

    heavy = sf.dynamics.Underdamped(Potential(cone), 1.0, 0.01)
    x = build(heavy, sf.laws.Normal(0, 0.01), until=30, particles=4000).run().final.points
    assert within_errors(x**2, boltzmann(cone, 0.01).variance())
    still = build(MeanFieldLangevin(Potential(cone), 0.0), until=30, particles=500)
    assert still.run().final.points.abs().max() < 1e-6


def test_dysons_gas_keeps_its_mean_square():
    n, square = 50, {"square": sf.metrics.Expectation(lambda x: x[..., 0] ** 2)}
    gas = MeanFieldLangevin(Interaction(Log()) + Quadratic(0.5), temperature=0.5 / n)
    result = build(gas, sf.laws.Uniform(-1.7, 1.7), particles=n, until=20, metrics=square).run()
    assert abs(result["square"][16:].mean() - 1) < 4 * math.sqrt(2 * 4 / 15) / n


def test_a_particle_that_fails_by_chance_at_a_singular_wall_stops_no_run():
    bessel = SDE(lambda t, x: 1 / x, 1.0, space=sf.Box(0, math.inf))
    x = build(bessel, 0.01, until=1, particles=50_000).run().final.points
    assert within_errors(x**2, 3.0001)


def test_a_force_that_is_infinite_at_a_wall_throws_no_particle():
    dynamics = SDE(lambda t, x: 2 / x - 1, 2**0.5, space=sf.Box(0, math.inf))
    x = build(dynamics, torch.distributions.Gamma(3.0, 1.0), until=10).run().final.points
    assert within_errors((x - 3) ** 2, 3.0, bias=0.03)


@pytest.mark.parametrize("span", [{"until": 5, "rtol": 0.03}, {"dt": 0.01, "steps": 500}])
def test_noise_that_vanishes_at_a_wall_adds_no_mass(span):
    dynamics = SDE(lambda t, x: 0.5 * (0.04 - x), lambda t, x: x.sqrt(), space=sf.Box(0, math.inf))
    final = build(dynamics, 0.04, **span).run().final
    assert final.points.min() == 0 and final.space == dynamics.space
    assert within_errors(final.points, 0.04, bias=0.002)


def test_keller_segel_spreads_below_the_critical_mass_and_is_stopped_above_it():
    def run(chi, **options):
        dynamics = MeanFieldLangevin(Interaction(-chi * Log()), temperature=1.0)
        return build(dynamics, dimension=2, until=1, **options).run()

    square = {"square": sf.metrics.Expectation(lambda x: x.square().sum(-1))}
    records = run(2, particles=100, replicas=20, metrics=square, rtol=0.03)["square"].values
    assert within_errors(torch.tensor(records[:, -1] - records[:, 0]), 4 - 2 * 0.99, bias=0.05)
    with pytest.raises(sf.RunError, match=r"near t = 0\.\d+ .* blows up"):
        run(8, particles=60)


def test_a_rare_stiff_kind_of_particle_that_the_pilot_missed_is_planned_for():
    start = torch.ones(20_000, 2)
    start[7, 1] = 3000
    dynamics = SDE(lambda t, x: torch.stack([-x[..., 1] * x[..., 0], 0 * x[..., 1]], -1), 0.0)
    end = sf.Experiment(dynamics, start, until=0.25).run().final.points[:, 0]
    assert abs(end[7]) < 1e-3 and abs(end[0] - math.exp(-0.25)) < 1e-3


def test_an_exponential_step_keeps_the_variance_of_a_fast_coordinate():
    def drift(t, x):
        return torch.stack([x[..., 1] - x[..., 0], 1e4 * (x[..., 0] / 2 - x[..., 1])], -1)

    integrator = sf.integrators.Exponential([1, 1e4])
    result = build(
        SDE(drift, [1, 100]), dimension=2, until=1, particles=4000, integrator=integrator
    ).run()
    x = result.final.points
    assert result.provenance["step"] < 1000
    assert within_errors((x[:, 1] - x[:, 0] / 2) ** 2, 0.5, bias=0.005)


def test_a_plan_is_the_same_in_parts_and_after_an_interruption(tmp_path):
    def interrupting(records):
        if len(records["time"]) == 20:
            raise KeyboardInterrupt

    experiment = build(until=4, particles=300, replicas=3, metrics=MOMENTS)
    whole = experiment.run()
    with pytest.raises(KeyboardInterrupt):
        experiment.replace(stop=interrupting).run(checkpoint=tmp_path / "run.nc")
    identical(experiment.run(checkpoint=tmp_path / "run.nc"), whole)
    assert torch.equal(experiment.run_replicas(range(1, 3)).final.points, whole.final.points[1:])
    with pytest.raises(sf.InputError, match="until"):
        experiment.replace(until=5).run(checkpoint=tmp_path / "run.nc")


def test_a_gradient_passes_through_planned_steps():
    rate = torch.ones((), dtype=torch.float64, requires_grad=True)
    dynamics = MeanFieldLangevin(Quadratic(rate), temperature=1.0)
    build(dynamics, 2.0, until=1, particles=2000).run(
        differentiable=True
    ).final.mean().sum().backward()
    assert abs(rate.grad + 2 / math.e) < 0.04


def test_times_in_float32_may_end_at_until():
    result = build(until=0.3, times=torch.linspace(0, 0.3, 4), metrics=MOMENTS, particles=9).run()
    assert result["mean"].time[-1] == 0.3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "say how far"),
        ({"dt": 0.1}, "say how far"),
        ({"steps": 5}, "needs a dt"),
        ({"until": 1, "steps": 5, "dt": 0.1}, "one kind"),
        ({"until": 1, "times": [0.5, 2]}, "past until"),
        ({"times": [2, 1]}, "must increase"),
        ({"until": 1, "rtol": 2}, "share of the spread"),
        ({"until": 1, "record_every": 2}, "times="),
        ({"until": 1, "integrator": "mala"}, "give it a dt"),
        ({"until": 1, "dt": 1e-9}, "at most"),
    ],
)
def test_a_bad_span_is_named(options, cause):
    with pytest.raises(sf.InputError, match=cause):
        build(**options)
