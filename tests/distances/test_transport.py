import math

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import stochflow as sf
from stochflow.distances import regularised, sinkhorn, sliced_wasserstein, transport, wasserstein
from tests.support import close, cloud, measures

SPACES = st.sampled_from([sf.Euclidean(), sf.Torus(2.5)])
ORDERS = st.sampled_from([1, 1.5, 2, 3])


def test_unequal_sizes_and_unsorted_points_give_the_root():
    assert wasserstein([0, 1], [1, 0, 0.5], 1) == pytest.approx(1 / 6)
    assert wasserstein([0, 1], [1, 0, 0.5], 2) == pytest.approx(math.sqrt(1 / 12))


@given(st.data(), SPACES, ORDERS, st.integers(1, 2))
def test_wasserstein_is_a_metric(data, space, p, d):
    a, b, c = (data.draw(measures(d, space)) for _ in range(3))
    assert wasserstein(a, a, p) == 0
    assert wasserstein(a, b, p) == pytest.approx(wasserstein(b, a, p).item(), abs=1e-5)
    assert wasserstein(a, c, p) <= wasserstein(a, b, p) + wasserstein(b, c, p) + 1e-5


@given(st.data(), SPACES, ORDERS)
def test_sorting_solves_the_linear_programme(data, space, p):
    a, b = (data.draw(measures(1, space)) for _ in range(2))
    cost = ot.emd2(
        a.weights.numpy(),
        b.weights.numpy(),
        (space.difference(a.points, b.points.T).abs() ** p).numpy(),
    )
    assert wasserstein(a, b, p) ** p == pytest.approx(cost, abs=1e-11)
    followed = a.with_points(a.points.clone().requires_grad_())
    assert wasserstein(followed, b, p).item() ** p == pytest.approx(cost, abs=1e-11)


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("law", [stats.norm(1, 2), stats.expon(), stats.uniform(), stats.t(6)])
def test_an_exact_law_is_not_replaced_by_a_sample(law, p):
    x = np.array([-0.5, 0.2, 0.7, 3])
    pieces = (
        integrate.quad(lambda u: abs(z - law.ppf(u)) ** p, k / 4, (k + 1) / 4)[0]
        for k, z in enumerate(x)
    )
    expected = sum(pieces) ** (1 / p)
    assert wasserstein(x, law, p) == pytest.approx(expected, rel=2e-5)
    assert wasserstein(law, torch.tensor(x, requires_grad=True), p).item() == pytest.approx(
        expected, rel=2e-5
    )


def test_evenly_spaced_points_on_the_circle_against_the_uniform_law():
    mu = sf.Measure(np.arange(10) / 10 + 0.03, space=sf.Torus(1))
    assert wasserstein(mu, torch.distributions.Uniform(0.0, 1.0), 1) == pytest.approx(1 / 40)
    assert wasserstein(mu, stats.uniform(-0.5, 1), 2) == pytest.approx(0.1 / math.sqrt(12))


def test_a_law_without_the_moment_is_refused():
    with pytest.raises(sf.InputError, match="too heavy"):
        wasserstein([0.0], stats.cauchy(), 1)


@pytest.mark.parametrize("scale", [1e-17, 1.0, 1e17])
def test_a_normal_law_has_its_twentieth_moment(scale):
    distance = wasserstein([0.0], stats.norm(0, scale), 20) / scale
    assert distance == pytest.approx(math.prod(range(1, 20, 2)) ** (1 / 20), rel=1e-3)
    with pytest.raises(sf.InputError, match="too heavy"):
        wasserstein([0.0], stats.t(20, 0, scale), 20)


def test_nothing_cancels_far_from_the_origin():
    x = np.array([[0, 0], [1, 0], [1e9, 0]])
    assert wasserstein(x, (x + np.array([0, 0.1]))[[1, 0, 2]]) == pytest.approx(0.1)


def test_sinkhorn_does_not_underflow():
    assert sinkhorn([[0, 0], [1, 0]], [[0, 3], [1, 3]], 0.01) == pytest.approx(9)


def test_sinkhorn_runs_from_wasserstein_to_the_distance_of_the_means():
    a, b = cloud(0, 30, 2, weighted=True), cloud(1, 40, 2, 2)
    assert sinkhorn(a, a, 0.1) == pytest.approx(0, abs=1e-6)
    assert sinkhorn(a, b, 0.005) == pytest.approx(wasserstein(a, b).item() ** 2, rel=0.01)
    assert sinkhorn(a, b, 1e5) == pytest.approx(
        (a.mean() - b.mean()).square().sum().item(), rel=0.01
    )


def test_the_sliced_distance_of_a_shift():
    mu = cloud(0, 50, 3)
    assert sliced_wasserstein(mu, mu.points + 2, projections=1000) == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    "distance", [wasserstein, sliced_wasserstein, lambda a, b: sinkhorn(a, b, 1.0)]
)
@pytest.mark.parametrize("d", [1, 2])
def test_gradients_are_right_and_finite_at_coincident_points(distance, d):
    mu, nu = cloud(0, 3, d, weighted=True), cloud(1, 4, d)
    inputs = mu.points.requires_grad_(), mu.weights.requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x, w: distance(sf.Measure(x, w), nu), inputs, atol=1e-4, fast_mode=True
    )
    zeros = torch.zeros(3, d, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.grad(distance(zeros, torch.zeros(2, d)), zeros)[0].isfinite().all()


def test_each_replica_has_its_own_distance():
    mu, nu = cloud(0, 20, batch=(3,)), cloud(1, 9)
    close(wasserstein(mu, nu), torch.stack([wasserstein(mu[k], nu) for k in range(3)]))


@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "nu", [cloud(1, 7), cloud(1, 2001), cloud(1, 2001, batch=(2,), weighted=True), stats.uniform()]
)
def test_the_compiled_cost_on_the_line_equals_the_plain_one(nu, weighted, p):
    mu = cloud(0, 2001, batch=(2,), weighted=weighted)
    plain = wasserstein(mu.with_points(mu.points.clone().requires_grad_()), nu, p).detach()
    close(wasserstein(mu, nu, p), plain)
    close(wasserstein(mu.like(torch.empty((), dtype=torch.float32)), nu, p), plain, 1e-5)


def test_many_atoms_in_each_piece_of_an_exact_law():
    x = (np.arange(10**5) + 0.5) / 10**5
    assert wasserstein(x + 1e3, stats.uniform(1e3), 1) == pytest.approx(1e-5 / 4, rel=1e-6)
    assert wasserstein(x, stats.uniform(), 2) == pytest.approx(1e-5 / math.sqrt(12), rel=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_slices_in_blocks_equal_slices_one_by_one(weighted, monkeypatch):
    mu, nu = cloud(0, 51, 3, batch=(2,), weighted=weighted), cloud(1, 40, 3, 2, weighted=weighted)
    plain = sliced_wasserstein(mu.with_points(mu.points.clone().requires_grad_()), nu, 2, 7)
    close(sliced_wasserstein(mu, nu, 2, 7), plain.detach())
    monkeypatch.setattr(transport, "_PROJECTED", 160)
    close(sliced_wasserstein(mu, nu, 2, 7), plain.detach())


@pytest.mark.parametrize("space", [sf.Euclidean(), sf.Torus(2.5)])
@pytest.mark.parametrize(("p", "epsilon"), [(2, 0.3), (1, 0.05), (1.5, 3)])
def test_both_sinkhorn_plans_give_the_value_of_pot(space, p, epsilon):
    a, b = cloud(0, 301, 2, weighted=True, space=space), cloud(1, 70, 2, 1.5, space=space)

    def by_pot(mu, nu):
        v, w, cost = mu.weights, nu.weights, regularised.ground_cost(mu, nu, p)
        plan = ot.sinkhorn(v, w, cost, epsilon, stopThr=1e-8, numItermax=3000, warn=False)
        return (plan * cost + epsilon * torch.xlogy(plan, plan / v[:, None] / w)).sum().item()

    across, own = by_pot(a, b), by_pot(b, b)
    assert sinkhorn(a, b, epsilon, p) == pytest.approx(across - (by_pot(a, a) + own) / 2, abs=2e-6)
    for mu, value in ((a, across), (b, own)):
        plan = regularised._TorchPlan(mu, b, p)
        assert regularised._cool(plan, 200, epsilon, 1e-6) == pytest.approx(value, abs=2e-6)


def test_sinkhorn_ignores_an_empty_atom_and_a_far_origin():
    a, b = cloud(0, 20, 2), cloud(1, 30, 2)
    padded = sf.Measure(np.r_[a.points, [[1e4, 0]]], [1] * 20 + [0])
    assert sinkhorn(padded, b, 0.2) == pytest.approx(sinkhorn(a, b, 0.2).item(), rel=1e-8)
    assert sinkhorn(a.points + 1e7, b.points + 1e7, 0.2) == pytest.approx(
        sinkhorn(a, b, 0.2).item(), rel=1e-7
    )


@pytest.mark.parametrize("epsilon", [0.01, 1, 1e6])
def test_sinkhorn_in_float32_has_its_accuracy(epsilon):
    a, b = cloud(0, 201, 2, weighted=True), cloud(1, 77, 2, 1.5)
    found = sinkhorn(a.like(torch.empty((), dtype=torch.float32)), b, epsilon)
    assert found.dtype == torch.float32
    assert found.item() == pytest.approx(sinkhorn(a, b, epsilon).item(), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-17, 1e17])
@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize(
    ("distance", "d", "period"),
    [(wasserstein, 1, 0), (wasserstein, 1, 3), (wasserstein, 2, 0), (sliced_wasserstein, 2, 0)],
)
def test_a_high_order_scales_with_the_unit(distance, d, period, followed, scale):
    def in_units(unit):
        space = sf.Torus(period * unit) if period else sf.Euclidean()
        mu, nu = (cloud(seed, 5 + seed, d, unit, space=space) for seed in range(2))
        mu.points.requires_grad_(followed)
        return distance(mu, nu, 20).item() / unit

    assert in_units(scale) == pytest.approx(in_units(1.0), rel=1e-9)


@pytest.mark.filterwarnings("ignore:numItermax")
def test_a_plan_that_is_not_optimal_is_refused(monkeypatch):
    monkeypatch.setattr("stochflow.distances.programme._ITERATIONS", 3)
    with pytest.raises(sf.InputError, match="no optimal plan"):
        wasserstein(cloud(0, 30, 2), cloud(1, 30, 2))
