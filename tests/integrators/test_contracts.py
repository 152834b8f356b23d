import math

import pytest
import torch
from scipy import stats

import stochflow as sf
from stochflow import integrators as i
from stochflow.dynamics import SDE, McKeanVlasov
from tests.support import experiment, final, harmonic, langevin, within_errors

CUBIC = SDE(lambda t, x: -(x**3), 0)


@pytest.mark.parametrize("name", sf.components("integrator"))
def test_built_in_integrators_keep_the_contract(name):
    if sf.components("integrator")[name].target.startswith("stochflow."):
        sf.testing.check(sf.component("integrator", name)(*[1.0] * (name == "exponential")))


@pytest.mark.parametrize(
    ("integrator", "dynamics", "cause"),
    [
        (i.Milstein(), SDE(0, lambda t, x: x.flip(-1)), "commutative"),
        (i.Milstein(), SDE(0, lambda t, x: torch.stack([x, x**2], -1), "matrix"), "commutative"),
        (i.Milstein(), McKeanVlasov(0, lambda t, x, mu: mu.variance()), "depend on the law"),
        (i.SRA1(), SDE(0, lambda t, x: x), "additive"),
        (i.LeimkuhlerMatthews(), SDE(0, lambda t, x: x), "additive"),
        (i.BAOAB(), harmonic(), "Underdamped"),
        (i.MALA(), CUBIC, "MeanFieldLangevin"),
        (i.MALA(), harmonic(1, 0), "positive temperature"),
    ],
)
def test_a_method_refuses_what_it_would_get_wrong(integrator, dynamics, cause):
    with pytest.raises(sf.InputError, match=cause):
        final(dynamics, torch.zeros(5, 2), integrator=integrator)


def test_taming_survives_where_euler_blows_up():
    assert 0 < final(CUBIC, 10.0, dt=0.1, steps=200, integrator="tamed").points < 0.3


def test_mala_has_no_bias_at_a_large_step():
    x = final(harmonic(2, 0.5), particles=20_000, dt=0.7, steps=60, integrator="mala").points
    assert within_errors(x**2, 0.25)


def test_mala_with_a_prior_on_a_torus_and_in_a_box():
    flat, options = (
        sf.functionals.Potential(lambda x: 0 * x),
        {"particles": 10_000, "dt": 1.0, "steps": 80, "integrator": "mala"},
    )
    circle = final(
        langevin(flat, 2, prior=torch.distributions.VonMises(0.0, 1.0), space=sf.Torus()),
        0.0,
        **options,
    )
    assert within_errors(circle.points.cos(), 0.4463899659)
    box = final(langevin(sf.functionals.Potential(lambda x: x), space=sf.Box(0, 2)), 1.0, **options)
    assert within_errors(box.points, stats.truncexpon(2).mean())


def test_mala_accepts_interacting_particles_together():
    coupled = sf.functionals.Quadratic() + 3 * sf.functionals.Interaction(sf.kernels.Linear())
    x = final(
        langevin(coupled), particles=2, replicas=8000, dt=0.3, steps=80, integrator="mala"
    ).points
    assert within_errors(x.sum(1) ** 2, 2 / 4)
    assert within_errors(x.diff(dim=1) ** 2, 2)


def test_mala_uses_the_full_data():
    def run(batch_size):
        network = sf.functionals.TwoLayerNetwork([0, 1, 2], [1, 0, 1], batch_size=batch_size)
        return final(langevin(network), dimension=3, integrator="mala").points

    assert torch.equal(run(1), run(None))


def test_a_chain_that_never_moves_is_an_error():
    with pytest.raises(sf.RunError, match="too large"):
        final(harmonic(1e6), 1.0, particles=100, steps=100, integrator="mala")


def test_the_warm_up_finds_the_step():
    metrics = {"rate": sf.metrics.Acceptance()}
    result = experiment(
        harmonic(1e6),
        1.0,
        particles=4000,
        steps=600,
        integrator=i.MALA(warmup=300),
        metrics=metrics,
    ).run()
    assert result["rate"][-1] == pytest.approx(0.574, abs=0.02)
    assert within_errors(result.final.points**2, 1e-6)


def test_a_users_integrator_that_is_exact_may_take_any_step():
    class Exponential(sf.Integrator):
        def step(self, dynamics, state, t, dt, noise):
            kept = math.exp(-500 * dt)
            return state.moved(
                kept * state.measure.points + math.sqrt((1 - kept**2) / 500) * noise.normal()
            )

    assert within_errors(
        final(harmonic(500), particles=5000, integrator=Exponential()).points ** 2, 1 / 500
    )
