"""Ordinary slips are refused, with a message that names the cause and a remedy that helps."""

import math

import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, McKeanVlasov, Underdamped
from stochflow.functionals import Potential, Quadratic
from tests.support import close, experiment, final, harmonic, langevin, within_errors


@pytest.mark.parametrize(
    "dynamics",
    [
        SDE(lambda t, x: 1j * x, 0.0),
        SDE(0.0, lambda t, x: 1j),
        SDE(lambda t, x: x if t < 0.1 else 1j * x, 0.0),
        langevin(Potential(lambda x: (1j * x).exp().sum(-1))),
    ],
)
def test_a_complex_coefficient_is_refused(dynamics):
    with pytest.raises(sf.InputError, match="two real coordinates"):
        final(dynamics)


@pytest.mark.parametrize(
    "dynamics",
    [
        SDE(lambda t, x: -x[0], 1.0),
        SDE(lambda t, x: -x[:1], 1.0),
        SDE(lambda t, x: -t * x[0], 1.0),
        SDE(lambda t, x: -x.norm(), 1.0),
        SDE(0.0, lambda t, x: 1 + x[0] ** 2),
        SDE(0.0, lambda t, x: torch.diag(x[0]), "matrix"),
        McKeanVlasov(lambda t, x, mu: mu.mean() - x[0], 1.0),
    ],
)
def test_a_coefficient_that_lost_the_particles_axis_is_refused(dynamics):
    with pytest.raises(sf.InputError, match="no axis for the particles"):
        final(dynamics, 1.0, particles=5, dimension=2)


def test_a_coefficient_that_all_particles_share_is_accepted():
    close(final(McKeanVlasov(lambda t, x, mu: -mu.mean(), 0.0), [1, 3]).mean(), [2 * 0.99**20])
    close(final(SDE(lambda t, x: -x.mean(-2, keepdim=True), 0.0), [1, 3]).mean(), [2 * 0.99**20])


def test_a_list_of_coordinates_is_told_to_stack_them():
    with pytest.raises(sf.InputError, match="torch.stack"):
        final(SDE(lambda t, x: [x[..., 1], -x[..., 0]], 1.0), dimension=2)


def test_an_unstable_step_that_overflows_inside_the_drift_is_told_to_lower_dt():
    with pytest.raises(sf.RunError, match="overflows.*lower dt"):
        final(SDE(lambda t, x: x.sinh() / x.cosh() - 300 * x, 0.0), 1.0, check_step=False)


def test_a_matrix_for_each_replica_gets_its_shape():
    with pytest.raises(sf.InputError, match=r"\[\.\.\., 1, 2, m\]"):
        final(SDE(0.0, torch.ones(3, 2, 2), "matrix"), dimension=2, replicas=3)


def test_the_root_of_a_negative_state_is_not_blamed_on_the_step():
    with pytest.raises(sf.RunError, match=r"near the point \[-.*clamp") as caught:
        final(SDE(0.0, lambda t, x: x.sqrt()), 0.01, particles=50)
    assert "Tamed" not in str(caught.value) and "dt" not in str(caught.value)


def test_a_frozen_chain_says_that_it_accepts_nothing():
    with pytest.raises(sf.RunError, match="no move was accepted.*lower dt"):
        final(harmonic(1e6), 1.0, particles=50, integrator="mala")


def test_a_proposal_outside_a_torch_laws_support_names_a_remedy_that_works():
    law = torch.distributions.Gamma(3.0, 1.0)
    energy = Potential(lambda x: -law.log_prob(x).sum(-1))
    options = {"particles": 500, "dt": 0.5, "steps": 100, "integrator": "mala"}
    with pytest.raises(sf.RunError, match="Gamma.*sf.Box"):
        final(langevin(energy), 1.0, **options)
    assert within_errors(
        final(langevin(energy, space=sf.Box(0, math.inf)), 1.0, **options).points, 3
    )


class HalfLine(sf.Space):
    def confine(self, x):
        return x.abs()


def test_a_users_space_is_refused_by_what_cannot_use_it():
    with pytest.raises(sf.InputError, match="turn the velocity"):
        Underdamped(Quadratic(), 1.0, 1.0, space=HalfLine())
    with pytest.raises(sf.InputError, match="`contains`"):
        experiment(langevin(Quadratic(), space=HalfLine()), integrator="mala")
    with pytest.raises(sf.InputError, match="walls"):
        sf.distances.ksd2(
            sf.Measure([1], space=HalfLine()), sf.laws.Normal(), sf.kernels.Gaussian()
        )
