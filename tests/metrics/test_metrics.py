import math

import numpy as np
import pytest

import stochflow as sf
from stochflow import metrics as m
from tests.support import cloud, experiment, harmonic, kuramoto, langevin

SAMPLE = cloud(3, 40)
METRICS = [
    m.Objective(),
    m.FreeEnergy(),
    m.Entropy(),
    m.GibbsResidual(),
    m.Mean(),
    m.Variance(),
    m.Particles(5),
    m.Acceptance(),
    m.Expectation(abs),
    m.KL(),
    m.KL(SAMPLE),
    m.Wasserstein(p=1),
    m.SlicedWasserstein(SAMPLE, projections=4),
    m.Sinkhorn(SAMPLE, 1.0),
    m.MMD(sf.kernels.Gaussian(), SAMPLE),
    m.KSD(),
    m.Exact(m.KL()),
]


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: type(metric).__name__)
def test_built_in_metrics_keep_the_contract(metric):
    sf.testing.check(metric)


def test_distances_follow_their_exact_curves():
    metrics = {"KL": m.KL(), "W1": m.Wasserstein(p=1), "W2": m.Wasserstein()}
    metrics |= {f"{name} exact": m.Exact(metric) for name, metric in metrics.items()}
    result = experiment(
        harmonic(),
        sf.laws.Normal(2, 0.3),
        particles=20_000,
        steps=100,
        record_every=20,
        metrics=metrics,
    ).run()
    for name in ("KL", "W1", "W2"):
        assert np.allclose(result[name], result[f"{name} exact"], rtol=0.06)


@pytest.mark.parametrize("prior", [None, sf.laws.Normal(0, 1)])
def test_the_free_energy_of_the_gibbs_law_is_minus_tau_log_z(prior):
    variance = 0.5 if prior is None else 1 / 3
    snapshot = sf.Snapshot(
        cloud(0, 20_000, 2, math.sqrt(variance)),
        0.0,
        langevin(sf.functionals.Quadratic(), 0.5, prior=prior),
    )
    assert m.FreeEnergy()(snapshot) == pytest.approx(
        -0.5 * math.log((2 * math.pi if prior is None else 1) * variance), abs=0.02
    )


@pytest.mark.parametrize("dynamics", [harmonic(4), kuramoto(4)])
def test_the_gibbs_residual_falls_to_the_sampling_noise(dynamics):
    residual = experiment(
        dynamics,
        sf.laws.Normal(1, 1.5),
        particles=10_000,
        steps=600,
        record_every=600,
        metrics={"r": m.GibbsResidual()},
    ).run()["r"]
    assert residual[0] > 0.15 and residual[1] < 0.06


def test_the_floor_is_what_a_perfect_sample_shows_and_rates_leave_it_out():
    options = {
        "particles": 100,
        "replicas": 20,
        "steps": 1200,
        "record_every": 10,
        "metrics": {"W": m.Wasserstein()},
    }
    result = experiment(harmonic(), sf.laws.Normal(20, 1), **options).run()
    assert result.floor("W") == pytest.approx(result.average("W", 8).value, rel=0.25)
    rate = result.rate("W")
    assert rate.covers(-math.log(0.99) / 0.01) and rate.error < 0.25
    assert any(line.get_ydata()[0] == result.floor("W") for line in result.plot().axes[0].lines)


def test_error_bars_of_time_averages_allow_for_autocorrelation():
    result = experiment(
        harmonic(), particles=1, dimension=600, dt=0.1, steps=4000, metrics={"x": m.Mean()}
    ).run()
    average = result.average("x", burn_in=0)
    assert average.covers(0).mean() >= 0.99
    assert np.median(average.standard_error) == pytest.approx(math.sqrt(2 / 400), rel=0.15)


def test_an_average_that_has_not_mixed_is_refused():
    with pytest.raises(sf.InputError, match="run longer"):
        experiment(steps=100, metrics={"x": m.Objective()}).run().average("x")


def test_the_gibbs_residual_is_its_formula_with_and_without_gradients():
    mu, waves = cloud(0, 70, 3, weighted=True), sf.laws.Normal([0, 0, 0]).sample(32) / math.sqrt(3)
    x, unit = mu.points, mu.variance().sqrt()
    f = (1j * (x / unit @ waves.T)).exp()[..., None]
    sides = mu.integrate(f * (-2 * x / 0.3 * unit)[:, None] + 1j * waves * f)
    for points in (x, x.clone().requires_grad_()):
        found = m.GibbsResidual()(sf.Snapshot(mu.with_points(points), 0.0, harmonic(2, 0.3)))
        assert found.item() == pytest.approx(sides.norm().item() / math.sqrt(32), rel=1e-12)


def test_users_metrics_of_many_particles_record_what_they_would_alone():
    class Scaled(sf.Metric):
        scale = 1.0

        def __call__(self, snapshot):
            return snapshot.measure.integrate(self.scale * snapshot.measure.points.square().sum(-1))

    calls, scaled = [], Scaled()
    metrics = {
        "pure": scaled,
        "timed": lambda s: s.time * s.measure.mean(),
        "counting": lambda s: calls.append(1) or s.measure.mean(),
        "number": lambda s: float(s.measure.points.max()),
        "centred": m.Expectation(lambda x: (x - x.mean(-2, keepdim=True)) ** 2),
        "objective": m.Objective(),
    }
    for scaled.scale in (1.0, 3.0):
        calls.clear()
        result = experiment(particles=5000, dimension=2, steps=3, metrics=metrics).run()
        assert len(calls) == 4
        last = sf.Snapshot(result.final, 0.03, harmonic())
        for name, metric in metrics.items():
            assert np.allclose(result[name][-1], metric(last), rtol=1e-12, atol=0)
