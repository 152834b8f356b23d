import numpy as np
import pytest
from scipy.optimize import brentq

import stochflow as sf
from stochflow_rbm import RBM, load
from stochflow_rbm.solvers import Holomorphic, Neural, Simulation
from tests.rbm.families import dai_zhang, disguised, harrison, symmetric, tandem, wall, wall_tail


@pytest.fixture(scope="module")
def law():
    return harrison().rbm.stationary()


def along(found, **moves):
    """The derivative along a change of the parameters, with its error bar."""
    terms = [(found[name], np.asarray(move, float)) for name, move in moves.items()]
    return sf.Estimate(
        sum(np.tensordot(part.value, move, move.ndim) for part, move in terms),
        sum(np.tensordot(part.error, abs(move), move.ndim) for part, move in terms),
    )


def assert_close(found, truth, rtol=0.02):
    assert found.covers(truth).all()
    np.testing.assert_allclose(found.value, truth, atol=rtol * np.abs(truth).max())


def test_one_queue_has_the_derivatives_of_its_exponential_law():
    law = RBM([-2], [[3]], [[5]]).stationary()  # the mean is Σ / (2 |μ|)
    for found, size in (law.sensitivity("mean"), 1), (law.sensitivity("quantile", 0.9), np.log(10)):
        assert_close(found["mu"], size * 3 / 8, 1e-3)
        assert_close(found["Sigma"], size / 4, 1e-3)
        assert abs(found["R"].value).max() < 1e-6


def test_the_answers_axes_come_first_and_sigmas_entries_are_symmetric(law):
    means, quantiles = law.sensitivity("mean"), law.sensitivity("quantile", [[0.5, 0.9, 0.99]])
    assert {k: v.value.shape for k, v in means.items()} == {
        "mu": (2, 2),
        "Sigma": (2, 2, 2),
        "R": (2, 2, 2),
    }
    assert quantiles["R"].error.shape == (1, 3, 2, 2)
    np.testing.assert_allclose(means["Sigma"].value, means["Sigma"].value.swapaxes(1, 2))


def test_a_station_feels_nothing_of_those_downstream(law):
    for found in law.sensitivity("mean")["mu"][0], law.sensitivity("quantile", 0.9, [1, 0])["mu"]:
        assert found.value[0] > 0 and (found.value[1], found.error[1]) == (0, 0)


def test_a_dense_models_means_follow_the_formula_in_correlation_and_reflection():
    d, rho, r, off = 4, 0.6, 0.25, 1 - np.eye(4)
    law = Holomorphic().solve(symmetric(d, rho, r).rbm, rtol=0.1, budget=1e6, seed=0)
    found, mean = law.sensitivity("mean"), symmetric(d, rho, r).means
    assert_close(along(found, Sigma=off), np.full(d, (d - 1) * r / (2 * (1 + r))))
    assert_close(along(found, R=-off), (2 - d + (d - 1) * rho - 2 * mean) / (2 * (1 + r)))


def test_a_wall_tandems_quantile_follows_the_determinant_in_any_units():
    rates, h = np.array([1.4, 0.8, 1.1]), 1e-4
    case = disguised(wall(rates, means=False), seed=4)
    found = case.rbm.stationary().sensitivity("quantile", 0.99, case.weights)

    def exact(rates):
        return brentq(lambda t: wall_tail(rates, t) - 0.01, 1, 20)

    slopes = [(exact(rates + h * e) - exact(rates - h * e)) / (2 * h) for e in np.eye(3)]
    moves = [disguised(wall(rates + e, means=False), seed=4).rbm.mu for e in np.eye(3)]
    parts = [along(found, mu=move - case.rbm.mu) for move in moves]
    assert_close(sf.Estimate([p.value for p in parts], [p.error for p in parts]), slopes)


def test_a_product_forms_means_fall_with_the_rates_upstream():
    rbm = dai_zhang(3).rbm  # E Z_j = 1 / m_j, with m = −T⁻¹μ
    truth = np.linalg.inv(tandem(3)) / rbm.push_rates[:, None] ** 2
    assert_close(rbm.stationary().sensitivity("mean")["mu"], truth)


def test_simulated_learnt_and_stored_laws_have_sensitivities_too(law, tmp_path):
    # Scaling μ by c divides the means by c.
    rbm, truth = law.rbm, -harrison().means
    sampled = Simulation().solve(rbm, rtol=1, budget=1e6, seed=0)
    assert_close(along(sampled.sensitivity("mean"), mu=rbm.mu), truth)
    learnt = Neural(steps=3).solve(rbm, rtol=0.01, budget=1e6, seed=0)
    assert along(learnt.sensitivity("mean"), mu=rbm.mu).covers(truth).all()
    law.save(tmp_path / "law.nc")
    again = load(tmp_path / "law.nc").sensitivity("mean")["R"]
    np.testing.assert_allclose(again.value, law.sensitivity("mean")["R"].value, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["means"], "did you mean 'mean'"),
        (["quantile"], "needs a level"),
        (["quantile", 99], "as in 0.99; got 99"),
        (["quantile", []], "1 to 16 levels"),
        (["quantile", 0.9, [1]], "one entry per coordinate"),
        (["mean", 0.9], "takes no level"),
    ],
)
def test_a_bad_question_is_named(law, arguments, message):
    with pytest.raises(sf.InputError, match=message):
        law.sensitivity(*arguments)


def test_models_out_of_reach_are_refused():
    with pytest.raises(sf.InputError, match="at most 100 coordinates, got 101"):
        dai_zhang(101).rbm.stationary().sensitivity("mean")
    with pytest.raises(sf.InputError, match=r"Sigma\[1\]\[1\] = 0"):
        RBM([-1, -1], np.diag([1, 0]), np.eye(2)).stationary().sensitivity("mean")
