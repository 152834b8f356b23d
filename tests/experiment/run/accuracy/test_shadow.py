"""A grossly wrong fixed step is refused, a good one is not, and the rest know their bias."""

import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, MeanFieldLangevin, Underdamped
from stochflow.functionals import Potential, Quadratic
from tests.support import close

OU = MeanFieldLangevin(Quadratic(1.0), temperature=1.0)
CONE = Potential(lambda x: (x * x + 1e-4).sqrt().sum(-1))
SPRING = SDE(lambda t, x: torch.stack([x[..., 1], -x[..., 0]], -1), 0.0)


class Euler(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        x = mu.points + dt * dynamics.drift(t, mu)
        return state.moved(dynamics.diffuse(x, dynamics.diffusion(t, mu), noise.increment()))


def build(dynamics=OU, initial=None, **options):
    initial = sf.laws.Normal() if initial is None else initial
    return sf.Experiment(dynamics, initial, **{"particles": 2000, "seed": 0} | options)


WRONG = {
    "a variance of 4/3": build(dt=0.5, steps=200),
    "few particles": build(dt=0.7, steps=200, particles=5),
    "a user's method": build(dt=0.7, steps=200, integrator=Euler()),
    "a slow gain of energy": build(SPRING, [[1.0, 0.0]], particles=1, dt=0.01, steps=5000),
    "a stiff spell": build(
        SDE(lambda t, x: -x * (250.0 if 3 < t < 3.2 else 0.1), 0.1), dt=0.01, steps=1000
    ),
    "a pulse between steps": build(
        SDE(lambda t, x: 500.0 * (1.002 < t < 1.006), 0.5), dt=0.01, steps=200
    ),
    "a force that saturates": build(MeanFieldLangevin(CONE, 0.0), dt=0.5, steps=100),
    "the same with inertia": build(
        Underdamped(CONE, 1.0, 0.01), sf.laws.Normal(0, 0.01), dt=0.5, steps=200
    ),
    "taming in large units": build(
        MeanFieldLangevin(Quadratic(1.0), temperature=1e5),
        0.0,
        dt=0.01,
        steps=500,
        integrator="tamed",
    ),
}


@pytest.mark.parametrize("experiment", WRONG.values(), ids=WRONG)
def test_a_grossly_wrong_run_is_refused_and_keeps_its_result(experiment):
    with pytest.raises(sf.RunError, match="too large.*until=") as caught:
        experiment.run()
    unchecked = experiment.replace(check_step=False).run()
    assert torch.equal(caught.value.result.final.points, unchecked.final.points)


def test_a_good_run_costs_no_shadow_and_an_exact_one_passes_it():
    assert build(initial=3.0, dt=0.01, steps=1000).run().routes["dt"].startswith("screened")
    harmonic = build(Underdamped(Quadratic(1.0), 0.3, 1.0), dt=1.0, steps=100)
    assert harmonic.run().routes["dt"].startswith("shadowed")


@pytest.mark.parametrize("integrator", ["euler-maruyama", Euler()])
def test_the_step_error_is_eulers_known_bias_and_an_average_covers_the_truth(integrator, tmp_path):
    options = {"dt": 0.1, "steps": 2000, "record_every": 10, "integrator": integrator}
    result = build(metrics={"v": sf.metrics.Variance()}, **options).run()
    average, bias = result.average("v"), result.step_error("v")
    assert bias.dims == result["v"].dims
    close(bias.values[100:].mean(), 0.1 / 1.9, 0.1)
    assert average.covers(1.0) and abs(average.value - 1) > 10 * average.standard_error
    result.save(tmp_path / "run.nc")
    assert sf.load(tmp_path / "run.nc").step_error("v").equals(bias)


def test_a_step_error_that_cannot_be_measured_is_not_passed_over(tmp_path):
    settings = {"rate": 1.0}
    dynamics, metrics = SDE(lambda t, x: -settings["rate"] * x, 1.0), {"v": sf.metrics.Variance()}
    result = build(dynamics, dt=0.05, steps=2000, metrics=metrics).run()
    result.save(tmp_path / "run.nc")
    with pytest.warns(sf.AccuracyWarning, match="before save"):
        sf.load(tmp_path / "run.nc").average("v")
    settings["rate"] = 2.0
    with pytest.raises(sf.InputError, match="has changed"):
        result.step_error("v")


def test_each_point_of_a_sweep_has_its_own_step_error():
    def at(dt):
        return build(
            dt=dt,
            steps=round(20 / dt),
            metrics={"v": sf.metrics.Variance()},
            record_every=round(1 / dt),
        )

    study = sf.sweep(at, dt=[0.1, 0.05])
    coarse, fine = (study.sel(dt=dt).step_error("v")[10:].mean() for dt in (0.1, 0.05))
    assert 1.8 < coarse / fine < 2.3


def test_a_density_and_a_checkpoint_notice_a_short_pulse(tmp_path):
    def pulsed(height):
        return SDE(lambda t, x: height if 5.003 < t < 5.013 else 0.0, 0.2)

    grid = sf.density.Grid([(-6, 8)], cells=800)
    close(
        sf.density.evolve(pulsed(200.0), grid, sf.laws.Normal(0, 0.7), [10.0])[-1].mean(),
        [2.0],
        1e-3,
    )
    options = {"dt": 0.01, "steps": 1000, "check_step": False}
    build(pulsed(100.0), **options).run(checkpoint=tmp_path / "run.nc")
    with pytest.raises(sf.InputError, match="different experiment"):
        build(pulsed(200.0), **options).run(checkpoint=tmp_path / "run.nc")


def test_steps_that_leap_a_narrow_well_are_refused():
    def potential(x):
        return (x * x / 2 - 2 * torch.exp(-(((x - 1) / 0.03) ** 2) / 2)).sum(-1)

    dynamics = sf.dynamics.MeanFieldLangevin(sf.functionals.Potential(potential), temperature=1.0)
    with pytest.raises(sf.RunError, match="of its mass"):
        sf.Experiment(dynamics, sf.laws.Normal(), particles=2000, dt=0.01, steps=1000, seed=0).run()
