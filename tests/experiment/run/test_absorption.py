import math

import numpy as np
import pytest
import torch
from scipy import stats

import stochflow as sf
from stochflow.metrics import Mean, Variance
from tests.support import close, experiment, harmonic, identical, langevin, within_errors

INTERVAL = sf.Box(-1, 1, walls="absorbing")
BROWNIAN = sf.dynamics.SDE(0.0, 1.0, space=INTERVAL)


def survival(t):
    """Of Brownian motion from the middle of (−1, 1)."""
    odd = np.arange(1, 200, 2)
    return 4 / math.pi * ((-1) ** (odd // 2) / odd * np.exp(-(odd**2) * math.pi**2 * t / 8)).sum()


def test_brownian_motion_leaves_an_interval_after_a_mean_time_of_one():
    result = experiment(BROWNIAN, 0.0, particles=40_000, steps=1200).run()
    assert result.routes["step"] == "compiled into 1 pass"
    assert within_errors(result.exit_times.values, 1.0, 3)  # with no bridge it is 12% more
    assert within_errors(1.0 * (result.exit_times.values > 0.305), survival(0.305))
    assert result.final.points.abs().min() == 1


def test_one_long_step_gives_the_exact_law_of_the_first_passage():
    model = sf.dynamics.SDE(-0.7, 1.3, space=sf.Box(0, walls="absorbing"))
    times = experiment(model, 1.0, particles=20_000, dt=40.0, steps=2).run().exit_times
    shape = 1 / 1.3**2
    assert stats.kstest(times, stats.invgauss(1 / 0.7 / shape, scale=shape).cdf).pvalue > 0.001


def test_metrics_see_the_survivors_and_a_density_loses_the_same_mass():
    model = langevin(sf.functionals.Interaction(sf.kernels.Linear()) * 2, 0.5, space=INTERVAL)
    start, metrics = sf.laws.Uniform(0.2, 0.6), {"mean": Mean(), "variance": Variance()}
    result = sf.Experiment(model, start, particles=40_000, until=1, metrics=metrics, seed=0).run()
    law = sf.density.evolve(model, sf.density.Grid((-1, 1), 200), start, [1.0])[0]
    is_inside = torch.tensor(np.isinf(result.exit_times.values))
    assert within_errors(is_inside.double(), law.survival)
    assert within_errors(result.final.points[is_inside], law.mean().item())
    close(result["variance"][-1].values, result.final.points[is_inside].var(0, correction=0))
    close(result["variance"][-1].values, law.variance(), 0.04)


@pytest.mark.parametrize("t", [0.3, 2.0, 60.0])
@pytest.mark.parametrize("d", [1, 2])
def test_a_density_decays_as_the_series_says(t, d):
    grid = sf.density.Grid([(-1, 1)] * d, 101)
    law = sf.density.evolve(BROWNIAN, grid, [[0.0] * d], [t])[0]
    assert math.log(law.masses.sum()) == pytest.approx(d * math.log(survival(t)), 2e-3)


def test_with_no_survivors_the_run_ends_normally_and_later_metrics_are_nan(tmp_path):
    metrics = {"mean": Mean(), "kl": sf.metrics.KL(sf.laws.Normal()), "x": sf.metrics.Particles(3)}
    options = {"particles": 30, "steps": 700, "record_every": 10, "replicas": 2}
    run = experiment(BROWNIAN, sf.laws.Uniform(-0.5, 0.5), metrics=metrics, **options)
    result = run.run()
    is_late = result["mean"].time >= result.exit_times.max("particle")
    assert result.status == "finished" and is_late[-1].all()
    assert (result["mean"].isnull() == is_late).all()
    assert result["kl"][:, -1].isnull().all() and result["x"][:, -1].isnull().all()
    assert result.plot().axes
    run.replace(steps=50).run(checkpoint=tmp_path / "run.nc")
    identical(run.run(checkpoint=tmp_path / "run.nc"), result)
    loaded = sf.load(tmp_path / "run.nc")
    assert loaded.exit_times.equals(result.exit_times) and loaded.final.space == INTERVAL


def test_an_escape_over_a_barrier_has_the_mean_time_of_its_integral():
    model = langevin(sf.functionals.Quadratic(4), 1.0, space=INTERVAL)
    times = sf.Experiment(model, 0.0, particles=8000, until=20, seed=0).run().exit_times.values
    x = np.linspace(0, 1, 2001)
    inner = stats.norm.cdf(2 * x) - 0.5
    assert within_errors(times, np.trapezoid(np.exp(2 * x**2) * inner * math.sqrt(math.pi / 2), x))


def test_a_path_with_no_noise_in_its_position_stops_where_its_line_meets_the_wall():
    box = sf.Box([-9, -9], [1.05, 9], walls="absorbing")
    result = experiment(sf.dynamics.SDE([1.0, 2.0], 0.0, space=box), [[0, 0]], dt=0.1).run()
    close(result.exit_times.values, [1.05])
    close(result.final.points, [[1.05, 2.1]])
    free = sf.dynamics.Underdamped(sf.functionals.Quadratic(0), 0.0, 1.0, space=INTERVAL)
    result = experiment(free, 0.0, particles=50, steps=300).run()
    expected = 1 / result.velocities.abs()[:, 0].numpy()
    assert np.allclose(result.exit_times, np.where(expected < 3, expected, np.inf))


def test_a_metric_that_is_one_number_needs_no_replicas():
    metrics = {"square": sf.metrics.Expectation(lambda x: x.square().sum(-1))}
    result = experiment(BROWNIAN, 0.0, particles=50, metrics=metrics).run()
    close(result["square"][-1].values, result.final.integrate(result.final.points[:, 0] ** 2))


def test_paths_with_one_brownian_motion_touch_together():
    diagonal = sf.dynamics.SDE(0.0, [1.0, -1.0], "scalar", space=INTERVAL)
    run = experiment(diagonal, [[0.0, 0.0]], particles=20_000, dt=0.04, steps=300)
    assert within_errors(run.run().exit_times.values, 1.0)
    flock = sf.dynamics.McKeanVlasov(0.0, 0.0, common_diffusion=1.0, space=INTERVAL)
    times = experiment(flock, 0.0, particles=5, dt=0.1, replicas=200).run().exit_times
    assert np.allclose(times, times[:, :1])


def test_a_step_as_wide_as_the_box_is_refused():
    with pytest.raises(sf.RunError, match="too large"):
        experiment(BROWNIAN, 0.0, particles=5000, dt=4.0, steps=5).run()


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: experiment(BROWNIAN, 1.5, particles=2).run(), r"\[1.5\] lies outside"),
        (lambda: sf.Box(0, 1, walls="sticky"), "'sticky'"),
        (lambda: experiment(harmonic()).run().exit_times, "no particle could leave"),
        (lambda: experiment(BROWNIAN, 0.0, particles=2).run(differentiable=True), "no derivative"),
        (lambda: sf.density.stationary(BROWNIAN, sf.density.Grid((-1, 1), 64)), "no stationary"),
        (
            lambda: experiment(
                langevin(sf.functionals.Quadratic(1), space=INTERVAL), [0.0], integrator="mala"
            ).run(),
            "MALA does not follow paths",
        ),
        (
            lambda: experiment(
                sf.dynamics.McKeanVlasov(lambda t, x, _: x.mean() - x, 1, space=INTERVAL), [0, 0.5]
            ).run(),
            "without their weights",
        ),
    ],
)
def test_a_slip_is_named(attempt, cause):
    with pytest.raises(sf.InputError, match=cause):
        attempt()
