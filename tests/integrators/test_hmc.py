import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow.integrators import HMC
from tests.posteriors import eight_schools, funnel, gibbs
from tests.support import close, experiment, final, harmonic, langevin, seeds, within_errors


def sampled(dynamics, dimension, warmup=150, draws=300, **options):
    options = {"particles": 64, "dt": 0.1, "steps": warmup + draws} | options
    return experiment(
        dynamics, sf.laws.Normal(), dimension=dimension, integrator=HMC(warmup), **options
    )


def test_eight_schools():
    tau = sf.metrics.Expectation(lambda x: torch.stack([x[..., 0], x[..., 1].exp()], -1))
    result = sampled(gibbs(eight_schools()), 10, draws=600, particles=256, metrics={"m": tau}).run()
    assert result.routes["step"].startswith("compiled")
    average = result.average("m")
    assert average.covers([4.397, 3.598]).all() and (average.error < 0.1).all()
    assert result.diagnostics().ok


def test_the_centred_funnel_is_flagged_and_its_average_refused():
    result = sampled(gibbs(funnel), 10, metrics={"mean": sf.metrics.Mean()}).run()
    with pytest.warns(sf.AccuracyWarning, match="diverged.*R-hat"):
        found = result.diagnostics()
    assert not found.ok and found.divergences > 0 and "non-centred" in repr(found)
    with pytest.raises(sf.InputError, match="diverged"):
        result.average("mean")


@settings(max_examples=10)
@given(seeds, st.floats(0.05, 1.2), st.floats(0.3, 3), st.floats(0.3, 3))
def test_hmc_keeps_its_target_at_any_step(seed, dt, length, temperature):
    """log X of a gamma law is skewed, and its potential is exp x − 3 x."""
    target = stats.loggamma(3)
    dynamics = langevin(
        temperature * sf.functionals.Potential(lambda x: x.exp() - 3 * x), temperature
    )
    start = target.rvs(4000, random_state=seed)
    options = {"dt": dt, "steps": 3, "seed": seed, "compiled": False}
    x = final(dynamics, start, integrator=HMC(0, length=length), **options).points[:, 0].numpy()
    assert stats.kstest(x, target.cdf).pvalue > 1e-4
    assert (x != start).mean() > 0.3


def test_the_warm_up_finds_scales_that_span_six_decades_from_one_point():
    widths = np.geomspace(1e-3, 1e3, 7)
    run = sampled(harmonic(widths**-2), 7, draws=500, particles=32).replace(initial=1.0)
    found = run.run().diagnostics()
    assert found.ess_bulk.min() > 0.5 * found.chains * found.draws
    assert np.allclose(found.sd, widths, rtol=0.05)


def test_the_length_grows_to_cross_a_slanted_valley():
    def valley(x):
        return (x[..., 0] - x[..., 1]) ** 2 * 200 + (x[..., 0] + x[..., 1]) ** 2 / 2

    result = sampled(gibbs(valley), 2).run()
    assert result.dataset.final__length > 10 * result.dataset.final__step
    assert result.diagnostics().ess_bulk.min() > 0.4 * 64 * 300


@pytest.mark.parametrize("options", [{"particles": 4}, {"replicas": 2, "dtype": "float32"}])
def test_a_dense_mass_makes_a_slanted_valley_round(options):
    shear = torch.tensor([[30.0, 0, 0], [30, 0.5, 0], [30, 0.5, 0.1]]).double()
    run = sampled(gibbs(lambda x: (x @ shear.to(x)).square().sum(-1) / 2), 3, draws=600, **options)
    result = run.replace(integrator=HMC(150, dense=True)).run()
    found, exact = result.diagnostics(), torch.linalg.inv(shear @ shear.T).diag().sqrt()
    assert (result.dataset.final__length < 4 * result.dataset.final__step).all()
    assert np.allclose(found.sd, exact, rtol=0.08) and result.routes["step"].startswith("compiled")


def test_hmc_with_a_prior_on_a_torus_in_a_box_and_with_interaction():
    options = {"particles": 3000, "dt": 0.3, "steps": 40, "integrator": HMC(20), "compiled": False}
    flat, prior = sf.functionals.Potential(lambda x: 0 * x), torch.distributions.VonMises(0.0, 1.0)
    circle = final(langevin(flat, 2, prior=prior, space=sf.Torus()), 0.0, **options)
    assert within_errors(circle.points.cos(), 0.4463899659)
    box = final(gibbs(lambda x: x, space=sf.Box(0, 2)), 1.0, **options)
    assert within_errors(box.points, stats.truncexpon(2).mean())
    # The mean of 3 particles has the precision 3 (1 + 2) in this well.
    pull = (
        sf.functionals.Moments(lambda x: x, lambda m: m[..., 0] ** 2) + sf.functionals.Quadratic()
    )
    means = final(langevin(pull), 0.0, **options | {"particles": 3, "replicas": 2000}).mean()
    assert within_errors(means**2, 1 / 9)


def test_compiled_stages_resume_exactly_and_agree_with_torch_in_each_replica(tmp_path):
    whole = sampled(gibbs(eight_schools()), 10, 8, 12, replicas=2, particles=20, record_every=2)
    expected = whole.run()
    for steps in (5, 13, 20):
        resumed = whole.replace(steps=steps).run(checkpoint=tmp_path / "run.nc")
    assert torch.equal(resumed.final.points, expected.final.points)
    assert resumed.dataset.mixing__draws.equals(expected.dataset.mixing__draws)
    assert expected.dataset.mixing__draws.shape == (2, 20, 6, 10)
    alone = whole.replace(compiled=False).run_replicas(range(1, 2))
    close(alone.final.points[0], expected.final.points[1], 1e-7)


def test_a_branch_in_the_potential_is_followed_inside_a_trajectory():
    def clipped(x):
        return (x**2 if x.abs().max() < 2.2 else x * x).sum(-1) / 2

    run = sampled(gibbs(clipped), 1, 0, 30, particles=20, dt=0.3)
    close(run.run().final.points, run.replace(compiled=False).run().final.points, 1e-9)


@pytest.mark.parametrize(
    ("dynamics", "options", "cause"),
    [
        (sf.dynamics.SDE(0, 1), {}, "MeanFieldLangevin"),
        (langevin(sf.functionals.Quadratic(), space=sf.Sphere()), {}, "cannot keep to Sphere"),
        (harmonic(1, 0), {}, "positive temperature"),
        (harmonic(1e6), {"dt": 1.0}, "almost no move was accepted"),
    ],
)
def test_hmc_refuses_what_it_would_get_wrong(dynamics, options, cause):
    with pytest.raises(sf.StochflowError, match=cause):
        final(dynamics, integrator=HMC(0), compiled=False, **options)


def test_the_default_average_leaves_out_a_long_warm_up():
    run = sampled(
        harmonic(), 1, 60, 40, metrics={"variance": sf.metrics.Variance()}, compiled=False
    )
    result = run.run()
    late = result["variance"].sel(time=slice(6.05, None)).mean()
    assert math.isclose(float(result.average("variance")), late)


def test_a_model_is_not_evaluated_beyond_its_walls():
    def binomial(x):
        return -torch.distributions.Binomial(20, probs=x).log_prob(x.new_tensor(7.0)).sum(-1)

    start, options = np.linspace(0.01, 0.99, 300), {"steps": 40, "compiled": False}
    mu = final(gibbs(binomial, space=sf.Box(0, 1)), start, integrator=HMC(30), **options)
    assert within_errors(mu.points, 8 / 22)
    with pytest.raises(sf.InputError, match="depends on the other points"):
        final(gibbs(lambda x: x * x.sum(), space=sf.Box(0, 1)), start, integrator=HMC(0))


def test_divergences_between_walls_are_met_with_a_transform():
    gamma = gibbs(lambda x: 2 * x - 2 * x.log(), space=sf.Box(0, math.inf))
    options = {"dt": 0.5, "steps": 100, "metrics": {"m": sf.metrics.Mean()}, "compiled": False}
    result = experiment(
        gamma, np.linspace(0.5, 2, 200), integrator=HMC(0, length=3), **options
    ).run()
    with pytest.warns(sf.AccuracyWarning, match="the log of.*the logit of"):
        result.diagnostics()
    with pytest.raises(sf.InputError, match="the log of.*the logit of"):
        result.average("m")
