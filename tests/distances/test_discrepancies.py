import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow import kernels
from stochflow.distances import entropy, kl, ksd2, mmd2
from stochflow.distances.neighbours import mean_log_density
from tests.support import close, cloud, measures, seeds

NORMAL = torch.distributions.Normal(0.0, 1.0)


def test_mmd_is_biased_unless_asked():
    assert mmd2([0, 1], [0, 1], kernels.Gaussian(1)) == pytest.approx(0, abs=1e-15)
    assert mmd2([0, 1], [0, 1], kernels.Gaussian(1), unbiased=True) == pytest.approx(
        math.exp(-0.5) - 1
    )


def test_no_hidden_sample_stands_in_for_a_law():
    with pytest.raises(sf.InputError, match="pass a sample"):
        mmd2([0], NORMAL, kernels.Gaussian(1))


@given(
    measures(2),
    measures(2),
    measures(2),
    st.sampled_from([kernels.Gaussian(), kernels.Energy(), kernels.Linear()]),
)
def test_mmd_is_a_pseudometric(a, b, c, kernel):
    def mmd(x, y):
        return mmd2(x, y, kernel).abs().sqrt()

    assert mmd(a, a) < 1e-7
    assert mmd(a, b) == pytest.approx(mmd(b, a).item(), abs=1e-7)
    assert mmd(a, c) <= mmd(a, b) + mmd(b, c) + 1e-7


def test_the_energy_kernel_gives_the_energy_distance():
    a, b = cloud(0, 200), cloud(1, 300, scale=2)
    assert mmd2(a, b, kernels.Energy()).sqrt() == pytest.approx(
        stats.energy_distance(a.points[:, 0], b.points[:, 0])
    )


def test_the_guard_at_zero_keeps_the_curvature():
    assert ksd2([0], NORMAL, kernels.Matern(1, 2.5)) == pytest.approx(5 / 3)
    assert ksd2([0], NORMAL, kernels.Matern(1, 1.5)) == pytest.approx(3)


def test_stein_kernels_agree_for_built_in_and_users_kernels():
    mu, target = cloud(0, 6, 2, weighted=True), sf.laws.Normal(0.5, [1, 2])
    radial = kernels.InverseMultiquadric([1, 3])
    assert ksd2(mu, target, radial) == pytest.approx(ksd2(mu, target, 1.0 * radial).item())


def test_stein_discrepancy_vanishes_only_at_the_target():
    x = torch.linspace(-8, 8, 200).double()
    exact = sf.Measure(x, torch.exp(-x * x / 2))
    assert ksd2(exact, NORMAL, kernels.Gaussian()) < 1e-12
    assert ksd2(exact, stats.norm(1, 1), kernels.Gaussian()) == pytest.approx(3**-0.5, rel=1e-6)


@pytest.mark.parametrize(
    ("target", "kernel", "cause"),
    [(NORMAL, kernels.Laplace(), "kink"), (stats.expon(), kernels.Gaussian(), "positive density")],
)
def test_stein_discrepancy_refuses_what_breaks_its_identity(target, kernel, cause):
    with pytest.raises(sf.InputError, match=cause):
        ksd2([1.0, 2.0], target, kernel)


@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (0, 2), (0, 0.04), (1, 1), (10, 1), (-60, 1)])
def test_kl_on_the_line_is_near_the_closed_form(mean, scale):
    exact = (scale**2 + mean**2 - 1) / 2 - math.log(scale)
    assert kl(cloud(0, 20_000, scale=scale).points + mean, NORMAL) == pytest.approx(
        exact, rel=0.03, abs=0.004
    )


@given(
    measures(), st.floats(-1e4, 1e4), st.sampled_from([NORMAL, stats.uniform(), [0.0, 0.5, 1.0]])
)
def test_kl_is_never_negative_or_nan(mu, shift, target):
    assert kl(mu.moved(mu.points + shift), target) >= 0


def test_kl_of_atoms_and_of_mass_outside_the_support():
    assert 10 < kl(torch.zeros(100), NORMAL) < math.inf
    assert kl([0.5, 0.6, 2], stats.uniform()) == math.inf
    assert kl([0, 1], sf.Measure([0, 1], [1, 3])) == pytest.approx(math.log(4 / 3) / 2)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_kl_and_entropy_in_several_dimensions(d):
    mu = cloud(0, 10_000, d, 0.5)
    exact = d * ((0.25 - 1) / 2 + math.log(2))
    assert entropy(mu) == pytest.approx(d * stats.norm(0, 0.5).entropy(), abs=0.06)
    assert kl(mu, NORMAL) == pytest.approx(exact, abs=0.06)
    assert kl(mu, cloud(1, 20_000, d)) == pytest.approx(exact, abs=0.06)


@given(seeds)
def test_entropy_of_a_uniform_sample_on_a_torus(seed):
    mu = sf.Measure(sf.laws.Uniform(0, [3, 3]).sample(1000, seed), space=sf.Torus(3))
    assert entropy(mu) == pytest.approx(math.log(9), abs=0.06)


@pytest.mark.parametrize("space", [sf.Euclidean(), sf.Torus(2.5)])
@pytest.mark.parametrize("digits", [15, 1, -1])
@pytest.mark.parametrize("n", [9, 333])
def test_the_entropy_by_sorting_equals_that_by_a_tree(space, digits, n):
    mu = sf.Measure(cloud(0, n, batch=(2,)).points.round(decimals=digits), space=space)
    close(entropy(mu), [-mean_log_density(one := mu[k], one).value for k in range(2)], 1e-10)


@pytest.mark.parametrize("target", [NORMAL, stats.uniform(-3, 6)])
def test_replicas_on_the_line_have_their_own_kl(target):
    x = cloud(0, 200, scale=0.5, batch=(3,)).points
    x[1] = x[1].round()
    for far in (0, 50):
        x[2] += far
        assert kl(sf.Measure(x), target).tolist() == pytest.approx(
            [kl(z, target).item() for z in x]
        )


def test_kl_does_not_remember_a_support_that_an_earlier_call_spanned():
    law = stats.rv_histogram(([1, 0, 1], [0, 1, 2, 3]), density=True).freeze()
    target, u = sf.laws.as_law(law, "target"), np.linspace(0.01, 0.99, 200)
    assert sf.distances.kl(np.r_[u, u + 2], target).isfinite()
    assert sf.distances.kl(1.05 * u, target).isinf()
