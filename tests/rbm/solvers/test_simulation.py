import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow_rbm import RBM, load
from stochflow_rbm.reflection import push_all
from stochflow_rbm.solvers import Holomorphic, Simulation
from stochflow_rbm.solvers.simulation.draws import fill_exponential, fill_normal
from stochflow_rbm.solvers.simulation.lanes import LANES, ROWS, Sparse, multiply
from tests.rbm.families import harrison, network, symmetric, tandem, wall


def simulate(rbm, rtol=0.15):
    """The budget never binds, so that the machine's speed does not matter."""
    return Simulation().solve(rbm, rtol=rtol, budget=1e6, seed=0)


@pytest.fixture(scope="module")
def law():
    return simulate(harrison().rbm, rtol=0.03)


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


@pytest.mark.parametrize("d", [1, 4, 7])
def test_the_product_across_lanes_is_the_matrix_product(d):
    rng = np.random.default_rng(d)
    matrix = rng.normal(size=(d, d)) * (rng.random((d, d)) < 0.6)
    x, out = rng.normal(size=(d, LANES)).astype("f4"), np.ones((d + ROWS, LANES), "f4")
    multiply(Sparse.of(matrix), x.ravel(), out.ravel())
    np.testing.assert_allclose(out[:d], matrix @ x, atol=1e-5)


@pytest.mark.parametrize(("fill", "name"), [(fill_normal, "norm"), (fill_exponential, "expon")])
def test_the_random_numbers_have_their_law_and_the_two_of_a_word_are_independent(fill, name):
    out = np.empty((2, 200_000), "f4")
    fill(np.uint64(1), out.ravel())
    assert stats.kstest(out.ravel(), name).pvalue > 1e-3
    assert abs(np.corrcoef(out**2)[0, 1]) < 4 / np.sqrt(out.shape[1])


def test_pushes_that_sweeps_cannot_settle_are_solved_exactly():
    # Jacobi's method diverges on this R, which is no H-matrix.
    case = symmetric(3, 0.3, -0.9)
    mean = simulate(case.rbm).mean()
    assert mean.covers(case.means).all() and mean.meets(0.05).all()


def test_control_variates_and_extrapolation_put_the_means_within_one_percent(law):
    assert law.mean().covers([0.5, 0.75]).all()
    assert law.mean().meets(0.012).all()


def test_the_slack_removes_the_bias_of_the_means_where_reflection_is_symmetric():
    case = symmetric(4, 0.6, 0.2)
    law = simulate(case.rbm, rtol=0.1)
    plain = attrs.evolve(law, slack=None).mean()
    assert law.mean().covers(case.means).all() and plain.covers(case.means).all()
    assert law.limit_of_means[2].sum() < attrs.evolve(law, slack=None).limit_of_means[2].sum() / 3


def test_the_sum_that_was_aimed_at_is_counted_apart_from_the_samples():
    rbm, t = harrison().rbm, np.array([1.0, 3])
    law = Simulation(weights=[1, 0]).solve(rbm, rtol=0.015, budget=1e6, seed=0)
    counted, sampled = (one.tail(t, [2, 0]) for one in (law, attrs.evolve(law, counts=None)))
    assert counted.covers(np.exp(-t)).all() and sampled.covers(np.exp(-t)).all()
    assert (counted.value != sampled.value).all() and counted.meets(0.03).all()


def test_a_file_without_the_later_records_gives_its_answers(law):
    state = {key: law.state()[key] for key in ("averages", "controls", "samples", "pushed", "blur")}
    early = type(law).from_state(law.rbm, "simulation", {}, state)
    assert early.mean().covers([0.5, 0.75]).all() and early.tail(2.0).covers(harrison().tail(2.0))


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
    learnt = Holomorphic().solve(rbm, rtol=np.inf, budget=1e6, seed=0)
    assert simulated.mean().covers(learnt.mean().value).all()
    assert not simulated.mean().covers(rbm.product_means).all()
    assert simulated.quantile(0.9).covers(learnt.quantile(0.9).value)


def test_the_solver_keeps_its_contract():
    sf.testing.check(Simulation(), budget=1e6)
