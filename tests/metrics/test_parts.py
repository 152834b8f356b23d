import pytest

import stochflow as sf
from tests.support import close, experiment, within_errors


def test_velocities_reach_metrics_results_and_files(tmp_path):
    metrics = {
        "heat": sf.metrics.Of("velocity", sf.metrics.Variance()),
        "flux": lambda s: s.measure.integrate(s.measure.points * s.velocities),
    }
    model = sf.dynamics.Underdamped(sf.functionals.Quadratic(4), 1.0, 0.3)
    run = sf.Experiment(model, 0.0, particles=4000, until=12, metrics=metrics, seed=0)
    (result := run.run()).save(tmp_path / "run.nc")
    velocities = sf.load(tmp_path / "run.nc").velocities
    assert within_errors(velocities**2, 0.3, bias=0.003)
    close(result["heat"][-1].values, velocities.var(0, correction=0))
    close(result["flux"][-1].values, (result.final.points * result.velocities).mean(0))


def test_a_metric_with_an_algorithm_of_its_own_sees_the_velocities_at_every_record():
    metrics = {"w": sf.metrics.Of("velocity", sf.metrics.Wasserstein())}
    run = experiment(sf.dynamics.Underdamped(sf.functionals.Quadratic(4), 1.0, 1.0), steps=150)
    result = run.replace(metrics=metrics, particles=50).run()
    close(result["w"][-1].values, sf.distances.wasserstein(result.velocities, sf.laws.Normal()))


def test_an_overdamped_run_has_no_velocities():
    with pytest.raises(sf.InputError, match="no velocities"):
        experiment(metrics={"v": lambda s: s.velocities}).run()
    with pytest.raises(sf.InputError, match="no velocities"):
        _ = experiment().run().velocities
