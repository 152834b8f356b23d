import math

import numpy as np
import pytest

import stochflow as sf
from stochflow.distances import entropy, kl
from stochflow.distances.overlap import least_divergence
from tests.support import cloud, experiment

NORMAL, NORMAL_ENTROPY = sf.laws.Normal(), math.log(2 * math.pi * math.e) / 2


@pytest.mark.parametrize("estimate", [entropy, lambda mu: kl(mu, NORMAL)])
def test_points_without_near_neighbours_are_refused(estimate):
    with pytest.raises(sf.InputError, match="1000 points in 20 dimensions.*MMD"):
        estimate(cloud(0, 1000, 20, 1.2))


def test_a_run_learns_of_that_before_its_first_step():
    with pytest.raises(sf.InputError, match="near neighbours") as caught:
        experiment(dimension=20, metrics={"KL": sf.metrics.KL()}).run()
    assert not hasattr(caught.value, "result")


def test_kl_in_twelve_dimensions():
    exact = 12 * (1.44 - 1 - math.log(1.44)) / 2
    assert kl(cloud(0, 3000, 12, 1.2), NORMAL) == pytest.approx(exact, abs=0.08)


def test_the_entropy_of_a_slanted_cloud():
    x = cloud(0, 2000, 6).points.cumsum(-1)  # a map of determinant one
    assert entropy(x) == pytest.approx(6 * NORMAL_ENTROPY, abs=0.2)


@pytest.mark.parametrize(("d", "width"), [(2, 0.002), (3, 0.02), (3, 0.002)])
def test_the_entropy_of_narrow_wells_that_lie_far_apart(d, width):
    x = width * np.random.default_rng(0).standard_normal((2000, d))
    x[:, 0] += np.random.default_rng(1).choice([-1, 1], 2000)
    exact = d * (NORMAL_ENTROPY + math.log(width)) + math.log(2)
    assert entropy(x).item() == pytest.approx(exact, abs=0.12)
    assert kl(x[:1000], x[1000:]) < 0.15


def test_a_bias_that_the_sample_shows_is_refused():
    cube = sf.laws.Uniform(0, np.ones(8))
    with pytest.raises(sf.InputError, match="the bias is"):
        kl(cube.sample(2000), cube)


def test_a_negative_estimate_is_not_taken_for_zero():
    class Unnormalised(sf.Law):
        dimension = 2

        def log_density(self, x):
            return -x.square().sum(-1) / 2

    with pytest.raises(sf.InputError, match="-1.8, which no divergence is"):
        kl(cloud(0, 2000, 2), Unnormalised())


@pytest.mark.parametrize("d", [5, 10])
def test_a_cloud_wider_than_the_targets_sample_is_not_taken_for_converged(d):
    with pytest.raises(sf.InputError, match="do not reach.*density"):
        kl(cloud(0, 1000, d, 2.0), cloud(1, 1000, d))


def test_in_few_dimensions_such_a_cloud_gets_over_two_fifths_of_its_divergence():
    exact = 3 * (4 - 1 - math.log(4)) / 2
    assert 0.4 * exact < kl(cloud(0, 1000, 3, 2.0), cloud(1, 1000, 3)) < exact


def test_a_lattice_covers_the_law_that_it_samples():
    axis = (np.arange(40) + 0.5) / 40
    lattice = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    assert (
        least_divergence(
            sf.Measure(np.random.default_rng(0).random((1000, 2))), sf.Measure(lattice)
        )
        < 0
    )
