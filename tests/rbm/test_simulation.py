import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stochflow as sf
from stochflow_rbm import RBM, load
from stochflow_rbm.reflection import push_all
from stochflow_rbm.solvers import Holomorphic, Simulation
from tests.rbm.families import harrison, network, symmetric, tandem, wall


def simulate(rbm, rtol=0.15):
    """The budget never binds, so that the machine's speed does not matter."""
    return Simulation().solve(rbm, rtol=rtol, budget=1e6, seed=0)


@pytest.fixture(scope="module")
def law():
    return simulate(harrison().rbm, rtol=0.1)


@given(st.integers(0, 10**6))
def test_the_push_solves_the_complementarity_problem(seed):
    rng = np.random.default_rng(seed)
    skew = 3 * rng.normal(size=(4, 4))
    nearly_singular, not_a_p_matrix = symmetric(4, 0, 0.333).rbm.R, 2 - np.eye(4)
    for R in nearly_singular, not_a_p_matrix, np.eye(4) + skew - skew.T:
        q = rng.normal(size=(20, 4))
        y = push_all(q, R.T.copy())
        assert (y >= 0).all()
        assert abs(np.minimum(y, q + y @ R.T)).max() < 1e-7 * (1 + y.max())


def test_control_variates_and_extrapolation_put_the_means_within_one_percent(law):
    assert law.mean().covers([0.5, 0.75]).all()
    assert law.mean().meets(0.012).all()
    assert 0.7 < law.evidence["order"] <= 1


def test_the_transforms_are_those_of_harrisons_tandem(law):
    s = np.array([0.5, 1 + 1j])
    exact = np.sqrt(2 / (2 + s)) / (1 + s)
    np.testing.assert_allclose(law.laplace(s[:, None] * [1, 1]), exact, atol=0.01)
    # On the diagonal only face 1 is left in the BAR.
    np.testing.assert_allclose(law.boundary_laplace([1, 1])[1], 2 * (2 / 3) ** 0.5 / 2, atol=0.05)


def test_a_tail_beyond_every_sample_is_not_claimed_to_be_zero(law):
    t = np.array([12.0, 30])
    assert law.tail(t).covers(harrison().tail(t)).all()
    assert law.quantile(1 - 1e-9).error == np.inf


def test_a_saved_law_gives_the_same_answers(tmp_path):
    law = simulate(harrison().rbm, rtol=1)
    law.save(tmp_path / "law.nc")
    assert repr(load(tmp_path / "law.nc")) == repr(law)


def test_one_brownian_motion_may_drive_two_coordinates():
    mean = simulate(RBM([-1, -2], np.ones((2, 2)), np.eye(2))).mean()
    assert mean.covers([0.5, 0.25]).all()
    assert mean.meets(0.03).all()


def test_a_coordinate_without_noise_gets_an_absolute_error():
    # Its drift and face 0 both drain coordinate 1, so it stays at zero.
    drained = simulate(RBM([-1, -1], [[1, 0], [0, 0]], tandem(2))).mean()
    assert drained.covers([0.5, 0]).all()
    assert drained.error[1] < 0.02


def test_the_error_bars_cover_time_scales_that_no_step_resolves():
    case, t = wall([1, 0.001, 0.3]), np.array([50, 500, 3000])
    law = simulate(case.rbm, rtol=np.inf)
    assert law.mean().covers(case.means).all()
    assert law.tail(t).covers(case.tail(t)).all()


def test_simulation_and_the_learner_agree_on_a_feedback_network():
    rbm = network(4, loads=(0.6, 0.85)).rbm
    simulated = simulate(rbm, rtol=0.1)
    learnt = next(Holomorphic().refinements(rbm, budget=1e6, seed=0))
    assert simulated.mean().covers(learnt.mean().value).all()
    assert not simulated.mean().covers(rbm.product_means).all()
    assert simulated.quantile(0.9).covers(learnt.quantile(0.9).value)


def test_the_solver_keeps_its_contract():
    sf.testing.check(Simulation(), budget=1e6)
