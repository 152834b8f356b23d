import sys
import warnings

import numpy as np
import pytest
from scipy import signal

import stochflow as sf
from stochflow.experiment.results.diagnostics import diagnose
from stochflow.experiment.results.posterior import Posterior
from tests.support import experiment

pytestmark = pytest.mark.filterwarnings("ignore::stochflow.AccuracyWarning")


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("arviz")


def autoregressive(correlation, chains, draws):
    shocks = np.random.default_rng(draws).standard_normal((chains, draws + 200))
    return signal.lfilter([1], [1, -correlation], shocks)[:, 200:]


@pytest.mark.parametrize(
    "draws",
    [
        autoregressive(0.9, 4, 501),
        autoregressive(-0.6, 8, 100),
        autoregressive(0.999, 3, 40),
        autoregressive(0.5, 2, 9),
        autoregressive(0.5, 4, 200).round() ** 3,
        autoregressive(0, 4, 200) * np.arange(1, 5)[:, None],
    ],
)
def test_the_diagnostics_are_those_of_arviz(arviz, draws):
    found = diagnose(Posterior("x", draws))
    ours = [found.r_hat, found.ess_bulk, found.ess_tail, found.standard_error]
    data = arviz.convert_to_dataset({"x": draws})
    theirs = [arviz.rhat(data), arviz.ess(data), arviz.ess(data, method="tail"), arviz.mcse(data)]
    assert np.allclose(ours, [float(x["x"]) for x in theirs], rtol=1e-9)


def test_the_effective_size_of_an_autoregression():
    found = diagnose(Posterior("x", autoregressive(0.8, 50, 2000)))
    assert abs(found.ess_bulk / (1e5 * 0.2 / 1.8) - 1) < 0.1 and found.ok


def test_chains_that_never_move_are_flagged():
    assert diagnose(Posterior("x", np.arange(4.0)[:, None] * np.ones(50))).r_hat == np.inf


def test_a_saved_run_gives_arviz_the_same_chains(arviz, tmp_path):
    options = {"dimension": 2, "replicas": 2, "dt": 0.5, "steps": 40, "compiled": False}
    experiment(integrator=sf.integrators.HMC(10), **options).run().save(tmp_path / "run.nc")
    result = sf.load(tmp_path / "run.nc")
    data, found = result.to_arviz(), result.diagnostics()
    assert data.posterior["x"].shape == (100, 30, 2)
    assert np.allclose(arviz.rhat(data)["x"], found.r_hat)
    assert data.sample_stats["diverging"].sum() == found.divergences
    assert np.array_equal(data.posterior["x"][50:, -1], result.final.points[1])


def test_other_integrators_are_judged_by_their_records():
    well = sf.functionals.Potential(lambda x: 8 * (x**2 - 1) ** 2)
    metrics = {"x": sf.metrics.Particles(), "square": sf.metrics.Expectation(lambda x: x**2)}
    dynamics = sf.dynamics.MeanFieldLangevin(well, temperature=0.5)
    options = {"integrator": "mala", "steps": 200, "replicas": 4, "metrics": metrics}
    result = experiment(dynamics, sf.laws.Uniform(-1, 1), particles=10, **options).run()
    with pytest.warns(sf.AccuracyWarning, match="not mixed"):
        found = result.diagnostics()
    assert (found.chains, found.draws, found.divergences) == (40, 101, None)
    assert result.diagnostics("square", burn_in=0.5).r_hat < 1.1 < found.r_hat


def test_a_run_without_chains_says_how_to_get_them(monkeypatch):
    with pytest.raises(sf.InputError, match="kept no draws"):
        experiment(compiled=False).run().diagnostics()
    with pytest.raises(sf.InputError, match="0 draws after the warm-up"):
        experiment(integrator="hmc", steps=3, compiled=False).run().diagnostics()
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(sf.InputError, match="pip install arviz"):
        experiment(metrics={"x": sf.metrics.Particles()}, compiled=False).run().to_arviz()
