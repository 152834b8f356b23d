"""The parts of the chain: its formula, its Jacobian, and one update."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad_vec

from stochflow_rbm.solvers.neural.chain import products
from stochflow_rbm.solvers.neural.chain.network import Network, linearise
from stochflow_rbm.solvers.neural.chain.problem import POLES, Problem
from stochflow_rbm.solvers.neural.chain.transform import ChainTransform
from tests.rbm.families import disguised, wall


def test_the_basis_is_orthonormal_by_parsevals_formula():
    def gram(y):
        u = products.basis(np.array(1j * y), POLES, np)
        return np.outer(u, u.conj()).real / np.pi

    np.testing.assert_allclose(quad_vec(gram, 0, np.inf)[0], np.eye(len(POLES)), atol=1e-7)


def test_one_pole_gives_independent_exponentials_whatever_the_matrices():
    rng, poles = np.random.default_rng(0), np.array([1.0])
    c = np.zeros((3, 2, 2, 2))
    c[0, 0, 0], c[1, 0], c[2, 0, :, 0] = rng.random(2), np.diag(rng.random(2)), rng.random(2)
    c[:, 1] = c[:, 0]
    chain, theta = (
        ChainTransform(c, poles, np.arange(3), np.ones(3), np.ones(3)),
        rng.random((4, 3)),
    )
    np.testing.assert_allclose(chain.interior(theta), (1 / (1 + theta)).prod(1))
    np.testing.assert_allclose(chain.faces(theta), chain.interior(theta)[:, None] * (1 + theta))


@pytest.mark.parametrize("d", [1, 4])
def test_the_residual_and_its_jacobian_match_the_plain_transform(d):
    rng, rbm = np.random.default_rng(d), disguised(wall(1 + np.arange(d), means=False), seed=2).rbm
    problem = Problem(rbm, rbm.product_means)
    c = Network(d, 3, torch.Generator().manual_seed(0))().detach().numpy()
    c, (x, terms) = c + 0.1 * rng.normal(size=c.shape), problem.batch(7, rng)
    r, J = linearise(*map(torch.tensor, (c, POLES, x, terms)), relative=False)

    def plain(c):
        chain = ChainTransform(c, POLES, np.arange(d), np.ones(d), np.ones(d))
        return (terms.T * np.c_[chain.interior(x.T), chain.faces(x.T)]).sum(1).view(float)

    np.testing.assert_allclose(r, plain(c), rtol=1e-7)
    for move in rng.normal(size=(3, *c.shape)):
        slope = (plain(c + 1e-6 * move) - plain(c - 1e-6 * move)) / 2e-6
        np.testing.assert_allclose(J.numpy() @ move.ravel(), slope, atol=1e-4 * abs(slope).max())


def test_the_number_of_parameters_does_not_grow_with_the_dimension():
    networks = (Network(d, 5, torch.Generator()) for d in (1, 5, 100))
    assert len({sum(p.numel() for p in net.parameters()) for net in networks}) == 1
