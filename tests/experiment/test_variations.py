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
    with pytest.raises(sf.RunError, match="use dt = "):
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
