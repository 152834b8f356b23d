import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stochflow as sf
from stochflow_rbm import RBM, load
from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.solvers import Holomorphic
from stochflow_rbm.solvers.holomorphic import RidgeTransform
from stochflow_rbm.solvers.holomorphic.network import Weights
from stochflow_rbm.solvers.holomorphic.training import batches, linearise
from tests.rbm.families import correlated, dai_zhang, disguised, harrison, network, symmetric, wall

AMPLE = 1e6  # a budget that never binds, so that the machine's speed does not matter


def first_law(rbm, **options):
    return Holomorphic(**options).solve(rbm, rtol=np.inf, budget=AMPLE, seed=0)


def test_the_compiled_residual_and_jacobian_match_the_plain_transform():
    rng, rbm = np.random.default_rng(0), network(3).rbm
    bar = ScaledBAR.of(rbm, rbm.product_means)
    shape = Weights.independent(3).grown(5, bar, rng)
    flat = np.concatenate([part.ravel() for part in shape])
    flat += 0.1 * rng.normal(size=flat.size)
    batch, jacobian = next(batches(bar, 30, rng)), np.empty((2, 30, flat.size), np.float32)
    compiled = linearise(shape.viewing(flat), batch, jacobian)

    def plain(flat):
        transform, x = RidgeTransform(shape.viewing(flat), 1.0, 1.0), batch.x.astype(complex)
        excess = transform.faces(x) / transform.interior(x)[:, None] - 1
        r = batch.balance + (batch.gamma_faces * excess).sum(1)
        return np.array([r.real, r.imag]), np.minimum(abs(transform.interior(x)), 1)

    residual, modulus = plain(flat)
    np.testing.assert_allclose(compiled, (modulus * residual).ravel(), atol=1e-6)
    for column, step in enumerate(1e-6 * np.eye(flat.size)):
        slope = (plain(flat + step)[0] - plain(flat - step)[0]) / 2e-6
        np.testing.assert_allclose(jacobian[..., column], modulus * slope, atol=1e-5)


def test_harrisons_tandem_is_learnt_from_a_cold_start(tmp_path):
    case, t = harrison(), np.arange(1.0, 6)
    law = case.rbm.stationary(Holomorphic(cold_start=True), budget=AMPLE)
    assert abs(law.tail(t).value / case.tail(t) - 1).mean() < 2e-4
    assert law.covariance()[0, 1].covers(3 / 32)
    assert law.covariance().meets(0.01).all()
    far = law.tail([10, 20, 40])
    assert far.covers(case.tail(np.array([10, 20, 40]))).all()
    assert ((far.value >= 0) & (far.value <= 1)).all()
    law.save(tmp_path / "law.nc")
    assert repr(load(tmp_path / "law.nc")) == repr(law)


def test_the_dai_zhang_tandem_is_learnt_from_a_cold_start():
    case, t = dai_zhang(20), np.arange(1.0, 11)
    found = first_law(case.rbm, cold_start=True).tail(t)
    assert abs(found.value / case.tail(t) - 1).mean() < 2e-5
    assert found.covers(case.tail(t)).all()


def test_tiny_rates_do_not_make_harrisons_tandem_a_product():
    rbm = harrison().rbm
    mean = first_law(RBM(1e-9 * rbm.mu, 1e-9 * rbm.Sigma, rbm.R)).mean()
    assert mean.covers([0.5, 0.75]).all()
    assert mean.meets(1e-3).all()


@pytest.fixture(scope="module")
def dense():
    case = symmetric(6, 0.6, 0.15)
    return case, first_law(case.rbm)


def test_the_adjoint_brings_the_means_of_a_dense_model_closer_to_the_truth(dense):
    case, law = dense
    before, after = (abs(one.mean().value / case.means - 1).max() for one in (law.fit, law))
    assert after < min(before / 2, 5e-4)
    assert law.mean().covers(case.means).all() and law.mean().meets(3e-3).all()


def test_a_corrected_quantile_inverts_the_corrected_tail_in_any_multiple_of_the_sum(dense):
    _, law = dense
    q, weights = np.array([0.01, 0.5, 0.99, 0.9999]), np.full(6, 3.0)
    t = law.quantile(q, weights).value
    np.testing.assert_allclose(law.tail(t, weights).value, 1 - q, rtol=1e-4)
    np.testing.assert_allclose(law.quantile(q).value, t / 3, rtol=1e-9)
    assert (law.quantile(q).value != law.fit.quantile(q).value).all()


def test_the_average_of_two_networks_is_the_geometric_mean_of_their_transforms():
    rng, rbm = np.random.default_rng(1), correlated(3).rbm
    shape = Weights.independent(3).grown(4, ScaledBAR.of(rbm, rbm.product_means), rng)
    flat, x = np.concatenate([part.ravel() for part in shape]), rng.random((5, 3)) * (1 + 1j)
    one, other = (shape.viewing(flat + 0.2 * rng.normal(size=flat.size)) for _ in range(2))
    a, b, mean = (RidgeTransform(w, 1.0, 1.0) for w in (one, other, one.averaged(other)))
    np.testing.assert_allclose(mean.interior(x) ** 2, a.interior(x) * b.interior(x))
    np.testing.assert_allclose(mean.faces(x) ** 2, a.faces(x) * b.faces(x))


def test_the_error_bars_cover_a_wall_tandem_where_the_method_is_poor():
    case, t = wall(1 + np.arange(8) / 8, means=False), np.array([2, 3, 4, 6, 9])
    assert first_law(case.rbm).tail(t).covers(case.tail(t)).all()


@settings(max_examples=2)
@given(st.integers(2, 4), st.integers(0, 10**6))
def test_a_learnt_law_behaves_as_a_law_and_ignores_units_and_order(d, seed):
    case = network(d, seed)._replace(weights=np.ones(d))
    law, rng = first_law(case.rbm), np.random.default_rng(seed)
    mean = law.mean().value
    assert law.laplace(np.zeros(d)) == 1

    along_rays = law.laplace(np.linspace(0, 3, 10)[:, None, None] * rng.random((5, d)) / mean)
    assert (np.diff(along_rays.real, axis=0) < 0).all()
    assert (np.diff(np.log(along_rays.real), 2, axis=0) > 0).all()
    theta = (rng.random((50, d)) + 1j * rng.normal(size=(50, d))) / mean
    assert (abs(law.laplace(theta)) <= law.laplace(theta.real).real).all()

    t = mean.sum() * np.linspace(0, 8, 17)
    tail, other = law.tail(t), disguised(case._replace(means=mean), seed)
    assert (np.diff(tail.value) <= 0).all()
    again = first_law(other.rbm, weights=other.weights)
    slack = disguised(case._replace(means=law.mean().error), seed).means
    moved = again.tail(t, other.weights)
    assert (abs(moved.value - tail.value) <= moved.error + tail.error).all()
    assert (abs(again.mean().value - other.means) <= again.mean().error + slack).all()


def test_models_out_of_reach_are_refused_at_once():
    with pytest.raises(sf.InputError, match=r"Sigma\[1\]\[1\] = 0.*simulation"):
        RBM([-1, 0], [[1, 0], [0, 0]], [[1, 0], [-1, 1]]).stationary("holomorphic")
    with pytest.raises(sf.InputError, match="at most 100"):
        dai_zhang(101).rbm.stationary("holomorphic")


def test_the_solver_keeps_its_contract():
    sf.testing.check(Holomorphic(), budget=AMPLE)
