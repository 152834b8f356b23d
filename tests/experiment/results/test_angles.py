import math

import numpy as np
import pytest

import stochflow as sf
from stochflow.experiment.results.angles import period_of
from stochflow.experiment.results.diagnostics import diagnose
from stochflow.experiment.results.posterior import Posterior
from stochflow.metrics import Mean, Of
from tests.support import experiment, langevin

pytestmark = pytest.mark.filterwarnings("ignore::stochflow.AccuracyWarning")

WELL = sf.functionals.Potential(lambda x: -4 * x.cos().sum(-1))
VON_MISES = langevin(WELL, space=sf.Torus())


def test_a_law_across_the_seam_has_its_circular_mean(tmp_path):
    metrics = {"m": Mean(), "own": lambda s: s.measure.mean()[..., 0], "v": sf.metrics.Variance()}
    options = {"integrator": sf.integrators.HMC(40), "dt": 0.3, "steps": 160, "compiled": False}
    experiment(VON_MISES, metrics=metrics, **options).run().save(tmp_path / "run.nc")
    result = sf.load(tmp_path / "run.nc")
    for found in (result.diagnostics(), result.diagnostics("m")):
        assert np.cos(found.mean) > 0.999 and found.standard_error < 0.02
    assert abs(result.diagnostics().sd - 0.546) < 0.04
    for average in (result.average("m"), result.average("m")[0], result.average("own")):
        assert average.covers(0) and average.covers(2 * math.pi) and not average.covers(0.1)
    assert period_of(result, "v") is None


def test_the_mean_of_a_skewed_law_is_the_circular_one():
    draws = np.random.default_rng(0).exponential(1.0, (8, 2000))
    found = diagnose(Posterior("x", draws, period=2 * math.pi))
    assert abs(found.mean - math.pi / 4) < 4 * found.standard_error < 0.03


def test_replicas_and_halved_steps_agree_across_the_seam():
    options = {"dt": 0.05, "steps": 200, "replicas": 8, "compiled": False}
    result = experiment(VON_MISES, metrics={"m": Mean()}, **options).run()
    assert abs(result.step_error("m").sel(time=slice(5, None))).max() < 0.05
    assert result.average("m").covers(0) and result.average("m").error < 0.06


def test_velocities_are_no_angles():
    dynamics = sf.dynamics.Underdamped(WELL, friction=1.0, temperature=1.0, space=sf.Torus())
    metrics = {"x": Mean(), "v": Of("velocity", Mean())}
    result = experiment(dynamics, metrics=metrics, steps=2, compiled=False).run()
    assert [period_of(result, name) for name in metrics] == [2 * math.pi, None]
