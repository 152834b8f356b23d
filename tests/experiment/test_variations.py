"""Programs a step away from the usual ones: each gets the right answer or a refusal."""

import logging
import math
import time

import pytest
import torch
from scipy import stats

import stochflow as sf
from stochflow.dynamics import SDE, McKeanVlasov, MeanFieldLangevin, Underdamped
from stochflow.functionals import MMD, Interaction, Potential, Quadratic
from tests.support import close, experiment, final, harmonic, identical, langevin, within_errors


@pytest.mark.parametrize("f", [lambda x: 1000 * (1 + x * x).sqrt(), lambda x: 300 * x.abs()])
def test_leaping_across_a_well_of_bounded_force_is_an_error(f):
    with pytest.raises(sf.RunError, match="too large"):
        final(langevin(Potential(f)), steps=200)


def test_a_kink_under_enough_noise_is_not():
    x = final(langevin(Potential(abs)), particles=5000, steps=1500).points
    assert within_errors(x.abs(), 1)


def test_a_drift_that_ignores_the_weights_is_refused_where_they_matter():
    dynamics = McKeanVlasov(lambda t, x, mu: x.mean(-2, keepdim=True) - x, 0.5)
    with pytest.raises(sf.InputError, match="without their weights"):
        sf.density.evolve(dynamics, sf.density.Grid([(-5, 5)], 100), 2.0, [1])
    with pytest.raises(sf.InputError, match="without their weights"):
        final(dynamics, sf.Measure([0, 1], [1, 3]))


def test_a_tilt_on_a_torus_drives_a_current():
    tilted = langevin(Potential(lambda x: x.cos() - 0.8 * x), 0.5, space=sf.Torus())
    same, grid = (
        SDE(lambda t, x: x.sin() + 0.8, 1, space=sf.Torus()),
        sf.density.Grid([(0, 2 * math.pi)], 200),
    )
    close(*(sf.density.stationary(dynamics, grid).masses for dynamics in (tilted, same)), 1e-6)
    with pytest.raises(sf.InputError, match="periodic"):
        final(tilted, integrator="mala")


def test_a_float32_parameter_of_a_torch_law_is_followed():
    loc = torch.tensor(0.0, requires_grad=True)
    setup = experiment(initial=torch.distributions.Laplace(loc, 1.0), particles=9, steps=0)
    before = setup.run().final.points
    loc.data += 2
    close(setup.run(differentiable=True).final.points, before + 2)


def test_replace_keeps_what_was_given_and_derives_the_rest_anew():
    fine = experiment(
        SDE(0, 1), sf.Measure([-1, 1]), particles=9, dt=0.25, steps=4, brownian_dt=0.25
    )
    close(fine.replace(dt=1, steps=1).run().final.points, fine.run().final.points)
    assert (
        fine.replace(dynamics=Underdamped(Quadratic(), 1, 1)).integrator == sf.integrators.BAOAB()
    )


def test_a_special_method_refuses_a_subclass_with_other_noise():
    class Hot(MeanFieldLangevin):
        def diffusion(self, t, mu):
            return 2 * super().diffusion(t, mu)

    with pytest.raises(sf.InputError, match="plain"):
        final(Hot(Quadratic(), 1), integrator="mala")


def test_mala_does_not_depend_on_the_first_variations_constant():
    class Normalising(sf.Functional):
        interacts = False

        def value(self, mu):
            return mu.integrate(mu.points[..., 0] ** 2 / 2) / mu.weights.sum(-1)

    x = final(
        langevin(Normalising()), particles=1, replicas=2000, dt=0.5, steps=40, integrator="mala"
    )
    assert within_errors(x.points**2, 1)


def test_a_checkpoint_notices_an_edited_integrator_but_not_a_clock(tmp_path):
    def run(factor):
        class Mine(sf.Integrator):
            def step(self, dynamics, state, t, dt, noise):
                return state.moved(state.measure.points + factor * noise.increment())

        return experiment(integrator=Mine(), metrics={"clock": lambda _: time.perf_counter()}).run(
            checkpoint=tmp_path / "run.nc"
        )

    identical(run(1), run(1))
    with pytest.raises(sf.InputError, match="integrator"):
        run(3)


def test_no_grad_inside_a_potential_is_respected():
    def f(x):
        with torch.no_grad():
            weight = 1 + x**2
        return weight * x**2 / 2

    close(
        final(langevin(Potential(f)), 0.0).points,
        final(SDE(lambda t, x: -x - x**3, 2**0.5), 0.0).points,
    )


def test_a_scipy_law_with_listed_atoms():
    close(sf.as_law(stats.rv_discrete(values=([0.5, 1.7], [0.2, 0.8]))()).measure.mean(), [1.46])


def test_a_posterior_needs_only_its_log_density():
    class Posterior(torch.distributions.Distribution):
        def log_prob(self, x):
            return -(x**2) / 2 - math.log(2 * math.pi) / 2

    law = Posterior(validate_args=False)
    result = experiment(
        langevin(Quadratic(0), prior=law), particles=2000, metrics={"KL": sf.metrics.KL(law)}
    ).run()
    assert result["KL"].max() < 0.1


def test_a_subclass_may_call_super_and_hold_anything():
    class Doubled(Quadratic):
        def value(self, mu):
            return 2 * super().value(mu)

    class Cluttered(sf.Functional):
        def __init__(self):
            self.terms, self.library, self.log = 3, torch, logging.getLogger()

        def value(self, mu):
            return Doubled().value(mu)

    for functional in (Doubled(), Cluttered()):
        close(final(langevin(functional)).points, final(harmonic(2)).points)


def test_users_kernels_work_in_float32():
    class Skewed(sf.StationaryKernel):
        def profile(self, difference):
            return torch.exp(-(difference @ torch.ones(1, 1)).square().sum(-1))

    class Dot(sf.kernels.Linear):
        def convolve(self, mu, x):
            return (x @ mu.mean()[..., None])[..., 0]

    dynamics = langevin(Interaction(Skewed()) + MMD(Dot(), [0, 1]))
    assert final(dynamics, particles=600, steps=1, dtype="float32").points.dtype == torch.float32


def test_a_sweep_holds_a_metric_whose_length_is_the_dimension_at_one_point():
    def build(d):
        return experiment(dimension=d, metrics={"two": lambda s: s.measure.points[:2, 0]})

    for point, run in sf.sweep(build, d=[1, 2, 3]).points():
        identical(run, build(**point).run())


def test_a_users_object_has_the_same_label_in_every_process():
    class Level(sf.Schedule):
        def __init__(self, height):
            self.height = height

        def __call__(self, t):
            return self.height

    result = sf.sweep(lambda tau: experiment(harmonic(1, tau)), tau=[Level(1), Level(2)])
    assert result.axes == {"tau": ["Level(height=1)", "Level(height=2)"]}


@pytest.mark.parametrize(
    ("dynamics", "options"),
    [
        (Underdamped(Quadratic(1e4), 1, 1), {"integrator": "heun"}),
        (
            SDE(lambda t, x: 30 * x.flip(-1) * torch.tensor([1, -1]) - x, 1),
            {"integrator": "tamed", "dimension": 2},
        ),
        (langevin(Potential(lambda x: 500 * x), space=sf.Box(0, 1)), {"initial": 0.5}),
        (langevin(Potential(lambda x: -1000 * (-x * x / 2).exp())), {"initial": 0.0}),
        (SDE(lambda t, x: -(205 if 2 < t < 8 else 1) * x, 1), {}),
        (
            langevin(Potential(lambda x: x**4)),
            {"integrator": "mala", "initial": sf.laws.Normal(0, 10), "dt": 0.05},
        ),
    ],
)
def test_hidden_instability_is_found(dynamics, options):
    with pytest.raises(sf.RunError, match="too large"):
        final(dynamics, particles=200, steps=1000, **options)


@pytest.mark.parametrize(
    "dynamics",
    [
        langevin(MMD(sf.kernels.Energy(), [-1, 1]), 0),
        SDE(lambda t, x: -x.sign(), 0),
        SDE(lambda t, x: -x * [1, 2][int(t)], 0),
    ],
)
def test_resting_on_a_kink_or_ending_with_a_table_is_no_fault(dynamics):
    assert final(dynamics, 0.0, particles=20, steps=200).points.abs().max() <= 1


def test_periodic_forcing_is_not_aliased_on_the_grid():
    forced = SDE(lambda t, x: -x + 3 * math.cos(2 * math.pi * t), 1)
    (law,) = sf.density.evolve(
        forced, sf.density.Grid([(-6, 8)], 100), sf.laws.Normal(), [32], tolerance=3e-3
    )
    assert law.mean() == pytest.approx(3 / (1 + 4 * math.pi**2), abs=0.01)


@pytest.mark.parametrize(
    ("dynamics", "bounds"),
    [
        (SDE(lambda t, x: -4 * x * (x * x - 1) - 0.1, 0.2), (0.3, 2)),
        (langevin(Potential(lambda x: 1.6 * (x * x / 2.2).log1p())), (-100, 100)),
    ],
)
def test_a_well_or_a_heavy_tail_beyond_the_grid_is_found(dynamics, bounds):
    with pytest.raises(sf.InputError, match="cuts off"):
        sf.density.stationary(dynamics, sf.density.Grid([bounds], 1000))


def test_information_from_a_density_and_from_rough_weights():
    law = sf.density.stationary(harmonic(), sf.density.Grid([(-6, 6)] * 2, 50))
    weighted = sf.Measure(law.sample(4000), sf.laws.Uniform().sample(4000, 1)[:, 0] ** 4)
    for given, tolerance in ((law, 1e-4), (weighted, 0.07)):
        assert sf.distances.entropy(given) == pytest.approx(
            1 + math.log(2 * math.pi), abs=tolerance
        )
        assert sf.distances.kl(given, sf.laws.Normal(0.5)) == pytest.approx(0.25, abs=tolerance)


def test_a_gap_in_the_targets_support_is_resolved():
    parts = torch.distributions.Normal(torch.tensor([-5.0, 5.0]), 0.5)
    mixture = torch.distributions.MixtureSameFamily(
        torch.distributions.Categorical(torch.tensor([0.25, 0.75])), parts
    )
    x = sf.as_law(mixture).quantile((torch.arange(4000).double() + 0.5) / 4000)
    assert sf.distances.wasserstein(x, mixture) < 0.007


def test_a_potential_that_sums_over_the_particles_is_refused():
    with pytest.raises(sf.InputError, match="other points"):
        final(langevin(Potential(lambda x: (x**2).sum(-1) + (x**4).sum())))


def test_a_sweep_may_change_a_shared_object():
    shared = {}

    def build(rate):
        shared["rate"] = rate
        return experiment(
            SDE(lambda t, x: -shared["rate"] * x, 0), 1.0, dt=0.1, steps=1, check_step=False
        )

    close(sf.sweep(build, rate=[1, 2]).final.points.flatten(), [0.9, 0.8])


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    experiment().run(checkpoint="~/a.nc").save("~/b.nc")
    identical(sf.load("~/a.nc"), sf.load(tmp_path / "b.nc"))


def test_gradients_reach_a_target_on_a_torus_and_survive_zero_temperature():
    def loss(atoms, heat):
        dynamics = langevin(
            MMD(sf.kernels.Gaussian(), atoms), sf.schedules.Cosine(heat, 0.02), space=sf.Torus()
        )
        return experiment(dynamics, [1.5, 2], steps=4).run(differentiable=True).final.points

    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([1.0, 3.0], 0.5)]
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)


def test_a_checkpoint_notices_a_metric_that_differs_only_later(tmp_path):
    def run(rate):
        return experiment(metrics={"m": lambda s: rate * s.time}).run(
            checkpoint=tmp_path / "run.nc"
        )

    run(1)
    with pytest.raises(sf.InputError, match="metric 'm'"):
        run(2)
