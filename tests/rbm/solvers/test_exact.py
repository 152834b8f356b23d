import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stochflow import InputError
from tests.rbm.families import dai_zhang, disguised, harrison, network


@given(st.integers(2, 8), st.integers(0, 10**6))
def test_the_product_form_satisfies_the_bar(d, seed):
    case = disguised(network(d, seed, scvs=(1, 1)), seed)
    rbm, law = case.rbm, case.rbm.stationary("exact")
    rng = np.random.default_rng(seed)
    theta = (rng.random((20, d)) + 1j * rng.normal(size=(20, d))) / case.means
    gamma_0 = theta @ rbm.mu - 0.5 * (theta @ rbm.Sigma * theta).sum(1)
    faces = -(theta @ rbm.R) * law.boundary_laplace(theta)
    assert (abs(gamma_0 * law.laplace(theta) - faces.sum(1)) < 1e-10 * abs(faces).sum(1)).all()
    assert law.mean().covers(case.means).all()


def test_the_sum_of_a_dai_zhang_tandem_is_the_largest_of_d_exponentials_far_into_the_tail():
    case, t = dai_zhang(30), np.array([0.1, 1, 5, 20, 100])
    law = case.rbm.stationary("exact")
    assert law.tail(t).covers(case.tail(t)).all()
    assert law.tail(t).meets(1e-6).all()
    assert law.quantile(0.99).covers(-np.log(1 - 0.99 ** (1 / 30)))
    np.testing.assert_allclose(law.covariance().value, np.diag(case.means**2))


def test_a_dependent_model_is_refused():
    with pytest.raises(InputError, match="needs a product form"):
        harrison().rbm.stationary("exact")
