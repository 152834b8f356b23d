import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow.dynamics import Tempering
from stochflow.functionals import Potential
from stochflow.integrators import weights
from tests.posteriors import regression, shifted_normal, two_modes
from tests.support import close, identical, seeds, within_errors


def tempered(prior, f, space=None, **options):
    span = {} if "steps" in options else {"until": 1}
    options = {"particles": 2000, "seed": 0} | span | options
    return sf.Experiment(Tempering(prior, Potential(f), space=space), prior, **options)


def test_the_evidence_and_posterior_of_a_normal_model():
    prior, f, exact = shifted_normal(5)
    result = tempered(prior, f, particles=10_000, metrics={"mean": sf.metrics.Mean()}).run()
    assert math.isclose(exact, -12.023595, abs_tol=1e-6)
    assert result.routes["step"].startswith("compiled") and "torch" not in result.routes["step"]
    assert result.log_normaliser.covers(exact) and result.log_normaliser.error < 0.1
    t = result["mean"].time.values[:, None]
    assert t[-1] == 1 and abs(result["mean"].values - 8 * t / (1 + 4 * t)).max() < 0.05


def test_two_modes_get_their_masses():
    prior, f, exact = two_modes(3)
    result = tempered(prior, f, particles=4000, compiled=False).run()
    odds = [p * stats.norm(0, math.hypot(3, s)).pdf(2) ** 2 for p, s in ((0.2, 0.3), (0.8, 0.5))]
    assert result.log_normaliser.covers(exact)
    assert abs(result.final.integrate(lambda x: (x[..., 0] > 0) * 1.0) - odds[1] / sum(odds)) < 0.04


def test_one_replica_knows_the_spread_of_many():
    prior, f, exact = regression(4, rows=20)
    result = tempered(prior, f, particles=300, replicas=100).run()
    logs, claimed = (
        result.dataset.final__log_normaliser,
        result.dataset.final__log_normaliser_variance,
    )
    assert 0.8 < claimed.mean() / logs.var() < 2.5
    assert result.log_normaliser.covers(exact) and result.log_normaliser.error < logs.std()


@settings(max_examples=5)
@given(seeds, st.integers(2, 5), st.integers(4, 12))
def test_z_is_unbiased_for_fixed_temperatures_though_log_z_is_not(seed, steps, particles):
    prior, f, exact = shifted_normal(1)
    options = {"dt": 1 / steps, "steps": steps, "particles": particles, "seed": seed}
    result = tempered(prior, f, replicas=3000, compiled=False, **options).run()
    logs = result.dataset.final__log_normaliser.values - exact
    assert within_errors(np.exp(logs), 1.0) and not within_errors(logs, 0.0)


@pytest.mark.parametrize(("space", "bar"), [(None, 0.7), (sf.Euclidean(), 4)])
def test_a_bounded_prior_with_a_sharp_likelihood(space, bar):
    run = tempered(sf.laws.Uniform([0, 0], 1), lambda x: 1e4 * x.sum(-1), space, compiled=False)
    found = run.run().log_normaliser
    assert found.covers(-2 * math.log(1e4)) and found.error < bar


def test_the_plan_resumes_and_does_not_depend_on_the_metrics(tmp_path):
    prior, f, _ = shifted_normal(2)
    run = tempered(prior, f, particles=200, replicas=2, metrics={"ess": sf.metrics.ESS()})
    expected = run.run()
    run.replace(stop=lambda records: records["time"][-1] > 0.2).run(checkpoint=tmp_path / "run.nc")
    identical(run.run(checkpoint=tmp_path / "run.nc"), expected)
    close(run.replace(metrics={}, compiled=False).run().final.points, expected.final.points, 1e-8)
    timed = run.replace(times=[0.25, 0.5], compiled=False).run()
    assert timed["ess"].time.values.tolist() == [0.25, 0.5]


def test_a_sweep_has_the_evidence_of_each_point():
    def build(dimension):
        return tempered(*shifted_normal(dimension)[:2], particles=500, compiled=False)

    found = sf.sweep(build, dimension=[1, 2]).log_normaliser
    assert found.covers([shifted_normal(d)[2] for d in (1, 2)]).all()


def test_faults_of_a_tempering_are_named():
    prior, f, _ = shifted_normal(5)
    for wrong in (sf.laws.Normal(0, 1.01), 2 * prior.sample(2000), 0.0):
        with pytest.raises(sf.InputError, match="starts from its prior"):
            tempered(prior, f).replace(initial=wrong)
    tempered(prior, f).replace(initial=prior.sample(2000, seed=5))
    with pytest.raises(sf.RunError, match="weights collapsed onto"):
        tempered(prior, lambda x: 10 * f(x), dt=1, steps=1, compiled=False).run()
    with pytest.raises(sf.RunError, match="energy f is NaN"):
        tempered(prior, lambda x: torch.log(x[..., 0]), compiled=False).run()
    with pytest.raises(sf.InputError, match="lets the particles interact"):
        Tempering(prior, sf.functionals.Interaction(sf.kernels.Gaussian()))


def test_log_z_at_another_temperature_says_that_it_is_not_the_evidence():
    run = tempered(sf.laws.Normal(), lambda x: x[..., 0] ** 2 / 2, dt=0.5, steps=4, compiled=False)
    with pytest.warns(sf.AccuracyWarning, match="ended at t = 2.*not the evidence"):
        assert run.run().log_normaliser.covers(-math.log(3) / 2)


def test_a_uniform_prior_from_torch():
    run = tempered(torch.distributions.Uniform(0.0, 10.0), lambda x: (x[..., 0] - 5) ** 2 / 2)
    assert run.run().log_normaliser.covers(math.log(math.sqrt(2 * math.pi) / 10))


def test_the_remedy_for_copies_that_the_moves_cannot_part():
    copies = weights.founded(sf.Measure(torch.zeros(1000, 1)), {}).updated(settled=torch.ones(()))
    dynamics = Tempering(sf.laws.Normal(), sf.functionals.Quadratic())
    fault = sf.integrators.SMC().breakdown(dynamics, copies)
    assert "narrower prior" in fault and "noise" not in fault
