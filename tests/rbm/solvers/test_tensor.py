import numpy as np
import pytest
from scipy.integrate import quad_vec
from scipy.linalg import expm

import stochflow_rbm
from stochflow.errors import InputError, StochflowError
from stochflow_rbm import RBM
from stochflow_rbm.evidence import defect
from stochflow_rbm.ordering import chain_order, is_line
from stochflow_rbm.solvers import Tensor
from stochflow_rbm.solvers.tensor.basis import Basis
from tests.rbm import families

AMPLE = 1e6  # a budget that never binds, so that no result depends on the machine's speed


@pytest.fixture(scope="module")
def harrison():
    return families.harrison().rbm.stationary("tensor", budget=AMPLE)


def test_the_basis_is_orthonormal_and_has_the_stated_derivative_transform_and_moments():
    basis, theta = Basis(2.0, np.array([0, 0, 0, 0.5, 3.0])), np.array([0.7 + 2j])

    def psi(z):
        return expm(basis.derivative * z) @ basis.at_zero

    def integral(f):
        return quad_vec(lambda z: 2 * np.exp(-2 * z) * np.multiply.outer(f(z), psi(z)), 0, 30)[0]

    assert np.allclose(integral(psi), np.eye(5))
    assert np.allclose(integral(lambda z: z ** np.arange(3)), basis.moments)
    assert np.allclose(integral(lambda z: np.exp(-theta * z)), basis.laplace(theta).T)


def test_projection_keeps_a_density_that_both_bases_hold():
    coarse, fine = Basis(1.0, np.zeros(3)), Basis(0.5, np.array([0, 0, 0, 1.0, 1.0, 1.0]))
    coefficients, theta = np.array([1, 0.3, -0.2]), np.array([0.4, 2j])
    moved = fine.projection(coarse) @ coefficients
    assert np.allclose(moved @ fine.laplace(theta), coefficients @ coarse.laplace(theta))


def test_harrisons_tail_is_right_to_a_hundredth_of_a_percent(harrison):
    t = np.arange(1.0, 6)
    found, exact = harrison.tail(t), families.harrison().tail(t)
    assert np.allclose(found.value, exact, rtol=1e-4, atol=0)
    assert found.covers(exact).all()


def test_harrisons_moments_and_quantile_lie_inside_narrow_bars(harrison):
    assert harrison.mean().covers([0.5, 0.75]).all()
    covariance = harrison.covariance()[0, 1]
    assert covariance.covers(3 / 32) and covariance.meets(1e-2)
    assert harrison.quantile(1 - families.harrison().tail(4.0)).covers(4.0)


def test_the_faces_have_the_masses_of_the_pushes(harrison):
    assert np.allclose(harrison.boundary_laplace([0, 0]), [1, 1], rtol=1e-5)


@pytest.mark.parametrize(
    "rates",
    [[1, 1.3, 0.8, 1.7, 1.1], [1, 0.002, 1.5], [1e3, 1, 1e-3, 30]],
    ids=["even", "nearly unstable", "scales from 1e-3 to 1e3"],
)
def test_wall_tails_keep_their_relative_accuracy_down_to_one_in_a_million(rates):
    case = families.disguised(families.wall(rates, means=False), seed=1)
    law = case.rbm.stationary(Tensor(case.weights), budget=AMPLE)
    t = law.quantile([0.5, 1 - 1e-3, 1 - 1e-6], case.weights).value
    found, exact = law.tail(t, case.weights), case.tail(t)
    assert (abs(found.value / exact - 1) < [1e-3, 1e-3, 1e-2]).all()
    assert found.covers(exact).all()


def test_a_long_even_line_is_solved_from_one_level_to_the_next():
    case = families.wall(np.linspace(1, 1.1, 12), means=False)
    law = case.rbm.stationary("tensor", rtol=1e-2, budget=AMPLE)
    t = np.array([10.0, 14, 18])
    assert law.tail(t).covers(case.tail(t)).all() and law.tail(t).meets(0.1).all()


def test_a_long_line_with_rates_far_apart_keeps_its_far_tail():
    case = families.wall(10 ** np.random.default_rng(3).uniform(-2, 1, 12), means=False)
    law = case.rbm.stationary("tensor", rtol=3e-3, budget=AMPLE)
    t = law.quantile([1 - 1e-3, 1 - 1e-6]).value
    found, exact = law.tail(t), case.tail(t)
    assert (abs(found.value / exact - 1) < [1e-3, 1e-2]).all() and found.covers(exact).all()


def test_dependent_coordinates_under_normal_reflection_have_exponential_marginals():
    case = families.normal_reflection(4, seed=3, coordinate=2)
    law, t = case.rbm.stationary("tensor", budget=AMPLE), case.means[2] * np.array([0.5, 2, 5])
    assert law.mean().covers(case.means).all()
    assert law.covariance().covers(np.diag(case.means**2)).diagonal().all()
    assert law.tail(t, case.weights).covers(case.tail(t)).all()


def test_one_coordinate_is_exponential():
    law = RBM([-2], [[3]], [[1]]).stationary("tensor", budget=AMPLE)
    assert law.mean().covers(0.75) and law.tail(3.0).covers(np.exp(-4))


def test_a_shuffled_line_is_put_back_in_order():
    case = families.disguised(families.wall(np.linspace(1, 3, 15), means=False), seed=2)
    order = chain_order(case.rbm)
    assert not np.triu(case.rbm.Sigma[np.ix_(order, order)], 2).any()
    assert is_line(case.rbm, order)


def test_the_defect_tells_the_true_law_from_a_plausible_product(harrison):
    rbm, product = harrison.rbm, families.dai_zhang(2).rbm.stationary()
    assert defect(rbm, harrison.mean().value, harrison.laplace, harrison.boundary_laplace) < 1e-3
    assert defect(rbm, product.mean().value, product.laplace, product.boundary_laplace) > 0.1


def test_strong_dense_coupling_is_refused_and_not_answered_with_product_means():
    with pytest.raises(StochflowError, match="did not converge.*holomorphic"):
        families.symmetric(6, 0.8, 0.19).rbm.stationary("tensor", budget=AMPLE)


def test_a_coordinate_without_noise_is_named():
    with pytest.raises(InputError, match=r"Sigma\[1\]\[1\] = 0"):
        RBM([-1, -1], np.diag([1, 0]), families.tandem(2).T).stationary("tensor")


def test_a_saved_law_gives_the_same_answers(harrison, tmp_path):
    harrison.save(tmp_path / "law.nc")
    loaded = stochflow_rbm.load(tmp_path / "law.nc").tail([1, 3])
    assert np.allclose(loaded.value, harrison.tail([1, 3]).value, rtol=1e-9)
    assert np.allclose(loaded.error, harrison.tail([1, 3]).error, rtol=1e-3)
