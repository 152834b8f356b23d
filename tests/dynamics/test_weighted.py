import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stochflow as sf
from stochflow.cli.study import Study
from stochflow.dynamics import SDE, BirthDeath, FeynmanKac
from stochflow.integrators.weights import systematic
from tests.support import close, experiment, harmonic, identical, measures, seeds

METRICS = {"mean": sf.metrics.Mean(), "ess": sf.metrics.ESS(), "z": sf.metrics.LogNormaliser()}


def tilted(strength=1.0, dynamics=None):
    return FeynmanKac(dynamics or harmonic(), lambda t, x, mu: strength * x[..., 0])


def wells(x):
    x = x[..., 0]
    return -torch.logaddexp(math.log(0.2) - 2 * (x + 3) ** 2, math.log(0.8) - 2 * (x - 3) ** 2)


@pytest.mark.parametrize("span", [{"until": 3}, {"dt": 0.01, "steps": 300, "record_every": 10}])
def test_a_tilted_ornstein_uhlenbeck_process(span):
    run = sf.Experiment(
        tilted(), sf.laws.Normal(), particles=40_000, seed=0, metrics=METRICS, **span
    )
    result = run.run()
    t = result["mean"].time.values
    assert result.routes["step"].startswith("compiled") and "torch" not in result.routes["step"]
    assert abs(result["mean"].values[:, 0] - (1 - np.exp(-t))).max() < 0.04
    assert abs(result["z"].values - (t - 1 + np.exp(-t))).max() < 0.05
    assert result.log_normaliser.covers(2 + math.exp(-3)) and result.log_normaliser.error < 0.1
    assert 0.45 < result["ess"].min() < 0.6 and result.dataset.final__resamplings >= 2


def test_the_bar_of_log_z_covers_the_bias_of_a_long_step():
    """Euler's step leaves log Z too large by 0.04 here, which is many times its noise."""
    result = experiment(tilted(0.5), particles=30_000, replicas=8, dt=0.15, steps=20).run()
    exact = 0.25 * (2 + math.exp(-3))
    assert result.log_normaliser.covers(exact)
    assert abs(result.log_normaliser.value - exact) > result.log_normaliser.error / 4


def test_until_resolves_the_rate_where_the_motion_is_exact_at_any_step():
    """Diffusion Monte Carlo: the ground state of the oscillator has energy ½ and variance 1."""
    dynamics = FeynmanKac(SDE(0, 1), lambda t, x, mu: -(x**2) / 2)
    metrics = {"variance": sf.metrics.Variance()}
    run = sf.Experiment(
        dynamics, sf.laws.Normal(), particles=2000, until=150, seed=0, metrics=metrics
    )
    result = run.run()
    assert result.log_normaliser.covers(-75) and result.log_normaliser.error < 1.5
    assert result.average("variance", burn_in=5).covers(1.0)
    with pytest.raises(sf.RunError, match="dt = 2 is too large.*variance"):
        run.replace(dt=2, steps=20).run()


def test_the_price_of_a_bond_under_a_rate_whose_noise_vanishes_at_zero():
    speed, level, sigma, start, horizon = 0.5, 0.04, 1.0, 0.04, 3
    root = math.sqrt(speed**2 + 2 * sigma**2)
    growth = math.expm1(root * horizon)
    below = (root + speed) * growth + 2 * root
    exact = (
        2 * speed * level / sigma**2 * (math.log(2 * root / below) + (speed + root) * horizon / 2)
    )
    rate = SDE(lambda t, x: speed * (level - x), lambda t, x: x.sqrt(), space=sf.Box(0, math.inf))
    found = experiment(tilted(-1, rate), start, particles=20_000, steps=300).run().log_normaliser
    assert found.covers(exact - 2 * growth / below * start) and found.error < 0.01


def test_hidden_velocities_and_forces_follow_their_particles():
    """The mean under a tilt x is ∫ Cov(X₀, X_s) ds, and that covariance is (1 + s) exp(−s)."""
    kinetic = sf.dynamics.Underdamped(sf.functionals.Quadratic(), 2.0, 1.0)
    result = experiment(tilted(0.5, kinetic), particles=20_000, dt=0.05, steps=80).run()
    assert result.dataset.final__resamplings >= 2
    assert abs(result.final.mean() - 0.5 * (2 - 6 * math.exp(-4))) < 0.06


def test_weights_on_a_sphere():
    """To second order in the tilt, log Z is ∬ Cov(z_s, z_u) / 2, with Cov = exp(−2 |s − u|) / 3."""
    free = sf.dynamics.MeanFieldLangevin(
        sf.functionals.Quadratic(0), temperature=1, space=sf.Sphere()
    )
    start = sf.Sphere().confine(sf.laws.Normal([0, 0, 0]).sample(20_000))
    result = experiment(tilted(0.5, free), start, steps=200).run()
    assert result.log_normaliser.covers(0.25 / 3 * (1 - (1 - math.exp(-4)) / 4))
    assert result.log_normaliser.error < 0.02


@settings(max_examples=10)
@given(seeds, st.floats(-8, 8), st.sampled_from(["float32", "float64"]))
def test_weights_stay_normalised(seed, strength, dtype):
    metrics = {
        "sum": lambda s: s.measure.weights.sum(-1),
        "low": lambda s: s.measure.weights.amin(-1),
    }
    options = {"dt": 0.1, "seed": seed, "replicas": 2, "compiled": False, "check_step": False}
    result = experiment(tilted(strength), metrics=metrics, dtype=dtype, steps=8, **options).run()
    assert abs(result["sum"] - 1).max() < 1e-6 and result["low"].min() >= 0


@given(measures())
def test_resampling_keeps_expectations_and_is_within_one_child_of_them(mu):
    offsets = (torch.arange(1000.0).double()[:, None] + 0.5) / 1000
    ancestors = systematic(mu.weights.expand(1000, -1), offsets)
    children = torch.nn.functional.one_hot(ancestors, mu.size).sum(1).double()
    assert (children.mean(0) - mu.size * mu.weights).abs().max() <= 1.1e-3
    assert (children - mu.size * mu.weights).abs().max() < 1 + 1e-9


def test_a_weighted_run_resumes_exactly_and_keeps_its_weights_in_files(tmp_path):
    run = experiment(tilted(2), particles=300, replicas=3, dt=0.02, steps=60, metrics=METRICS)
    expected = run.run()
    run.replace(steps=25).run(checkpoint=tmp_path / "run.nc")
    resumed, loaded = run.run(checkpoint=tmp_path / "run.nc"), sf.load(tmp_path / "run.nc")
    for result in (resumed, loaded):
        identical(result, expected)
        assert torch.equal(result.final.weights, expected.final.weights)
        assert str(result.log_normaliser) == str(expected.log_normaliser)
    assert not loaded.final.equal_weights
    alone = run.replace(compiled=False).run_replicas(range(2, 3))
    close(alone.final.weights[0], expected.final.weights[2], 1e-9)


def killed(width):
    return FeynmanKac(SDE(0, 1), lambda t, x, mu: torch.where(x.abs() < width, 0.0, -math.inf))


@pytest.mark.parametrize(
    "model",
    [
        tilted,
        killed,
        lambda c: sf.dynamics.Tempering(
            sf.laws.Normal(), sf.functionals.Potential(lambda x: x[..., 0] ** 2 + c)
        ),
    ],
)
def test_a_checkpoint_notices_an_edited_rate(model, tmp_path):
    def run(value):
        options = {"particles": 200, "dt": 0.25, "steps": 4, "compiled": False, "check_step": False}
        return experiment(model(value), **options).run(checkpoint=tmp_path / "run.nc")

    identical(run(1.0), run(1.0))
    with pytest.raises(sf.StochflowError, match="(growth rate|region that kills) .* has changed"):
        run(2.0)


@pytest.mark.parametrize(("span", "bar"), [({"until": 2}, 0.3), ({"dt": 0.01, "steps": 200}, 1)])
def test_the_bar_covers_deaths_that_are_missed_between_steps(span, bar):
    found = sf.Experiment(killed(1), 0.0, particles=4000, seed=0, **span).run().log_normaliser
    assert found.covers(math.log(4 / math.pi) - math.pi**2 / 4) and found.error < bar


def test_the_gradient_of_log_z_passes_through_resampling():
    strength = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    run = experiment(tilted(strength), particles=20_000, dt=0.05, steps=40, metrics=METRICS)
    result = run.replace(check_step=False).run(differentiable=True)
    result.tensor("z")[-1].backward()
    assert result.dataset.final__resamplings >= 1
    assert abs(strength.grad - 2 * (1 + math.exp(-2))) < 0.15


@pytest.mark.parametrize(
    ("dynamics", "cause"),
    [
        (
            FeynmanKac(harmonic(), lambda t, x, mu: (9 - 100 * t - x).log()),
            "rate is NaN at t = 0.0",
        ),
        (FeynmanKac(harmonic(), lambda t, x, mu: 1 / (0 * x**2)), "rate is infinite at t = 0 "),
        (FeynmanKac(harmonic(), lambda t, x, mu: (0 * x**2).log()), "killed every particle"),
        (FeynmanKac(harmonic(), lambda t, x, mu: x.sum()), "one value for each particle"),
        (FeynmanKac(harmonic(), lambda t, x: x), r"function of \(t, x, mu\)"),
        (tilted(1, SDE(lambda t, x: -1e3 * x**3, 1)), "particles became infinite or NaN"),
        (tilted(1e4), "weights collapsed onto 1.0 of the 500 particles"),
        (tilted(100, SDE(0, 0)), "copies of about"),
    ],
)
def test_a_rate_that_cannot_work_is_named(dynamics, cause):
    with pytest.raises(sf.StochflowError, match=cause):
        experiment(dynamics, particles=500, compiled=False).run()


def test_a_rate_that_outruns_the_particles_is_refused():
    """Their mean would be about 3.7, where the law's is 4.75."""
    run = experiment(tilted(5), particles=1000, dt=0.02, steps=150, compiled=False)
    with pytest.raises(sf.RunError, match="paths that are too rare"):
        run.run()
    with pytest.warns(sf.AccuracyWarning, match="cannot be bounded"):
        assert run.replace(check_step=False).run().log_normaliser.error == math.inf


def test_what_would_ignore_the_weights_is_refused():
    with pytest.raises(sf.InputError, match="density on a grid does not follow"):
        sf.density.stationary(tilted(), sf.density.Grid([(-5, 5)], 50))
    with pytest.raises(sf.InputError, match="HMC does not move the particles as time would"):
        experiment(tilted(), integrator="hmc")
    with pytest.raises(sf.InputError, match="without their weights"):
        experiment(tilted(1, SDE(lambda t, x: x.mean(-2, keepdim=True) - x, 1))).run()
    with pytest.raises(sf.InputError, match="rate mixes replicas"):
        experiment(FeynmanKac(harmonic(), lambda t, x, mu: x * x.mean()), replicas=2).run()
    with pytest.raises(sf.InputError, match="no normalising constant"):
        _ = experiment(compiled=False).run().log_normaliser


def test_weighted_dynamics_keep_the_contract():
    well = sf.functionals.Quadratic()
    for dynamics in (
        tilted(),
        BirthDeath(well, 0.5),
        sf.dynamics.Tempering(sf.laws.Normal(), well),
    ):
        sf.testing.check(dynamics)


def test_birth_and_death_give_each_well_its_mass():
    dynamics = BirthDeath(sf.functionals.Potential(wells), 1.0)
    result = sf.Experiment(dynamics, sf.laws.Normal(0, 2), particles=2000, until=6, seed=0).run()
    mu, x = result.final, result.final.points[:, 0]
    assert result.routes["step"].startswith("compiled")
    assert abs(mu.integrate((x > 0).double()) - 0.8) < 0.01
    assert abs(mu.integrate((x.abs() - 3) ** 2) - 0.25) < 0.03


@pytest.mark.parametrize(("d", "width", "mass"), [(2, 0.15, 0.5), (3, 0.3, 0.2), (3, 0.1, 0.8)])
def test_wells_of_unequal_widths_are_at_rest_under_birth_and_death(d, width, mass):
    """The gap between the wells' rates is the error that their log odds would settle to."""
    narrow, wide, n = sf.laws.Normal([-3] * d, width), sf.laws.Normal([3] * d), int(1000 * mass)
    energy = sf.functionals.Potential(
        lambda x: (
            -torch.logaddexp(
                math.log(mass) + narrow.log_density(x), math.log(1 - mass) + wide.log_density(x)
            )
        )
    )
    target = sf.Measure(torch.cat([narrow.sample(n, seed=1), wide.sample(1000 - n, seed=2)]))
    rate = BirthDeath(energy, 1.0).growth(0.0, target)
    assert abs(rate[:n].mean() - rate[n:].mean()) < 0.15


@settings(max_examples=3)
@given(seeds, st.floats(0.7, 1.5), st.floats(-1.5, 0))
def test_the_free_energy_falls_under_birth_and_death(seed, temperature, centre):
    dynamics = BirthDeath(sf.functionals.Potential(wells), temperature)
    options = {"dt": 0.02, "steps": 60, "record_every": 20, "seed": seed, "check_step": False}
    metrics, start = {"F": sf.metrics.FreeEnergy()}, sf.laws.Normal(centre, 2)
    run = experiment(dynamics, start, particles=800, metrics=metrics, **options)
    energies = run.run()["F"].values
    assert (np.diff(energies) < 0.05).all() and energies[-1] < energies[0] - 1


def test_birth_and_death_refuse_a_density_that_they_cannot_estimate():
    with pytest.raises(sf.InputError, match="too few for that in 10 dimensions"):
        experiment(BirthDeath(sf.functionals.Quadratic(), 1.0), dimension=10).run()


def test_birth_and_death_refuse_another_space():
    with pytest.raises(sf.InputError, match="only in Euclidean space.*Tempering"):
        BirthDeath(sf.functionals.Quadratic(), 1.0, space=sf.Box(0, 1))


@pytest.mark.parametrize(
    "dynamics",
    ['type = "birth-death"\ntemperature = 1', 'type = "tempering"\nprior = "normal"'],
)
def test_a_file_can_name_them(dynamics, tmp_path):
    (path := tmp_path / "run.toml").write_text(
        'initial = "normal"\nparticles = 500\ndt = 0.05\nsteps = 20\ncompiled = false\nseed = 0\n'
        f'metrics.ess = "ess"\n[dynamics]\nfunctional = "quadratic"\n{dynamics}'
    )
    assert 0.4 < Study(str(path), []).build().run()["ess"].min() < 1
