import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow.sums import CoulombProfile
from stochflow.sums.multipole import multipole_sum
from stochflow.sums.tiles import tiled_sum


def clouds(d, n=4000):
    rng = np.random.default_rng(d)
    normal, equal = rng.standard_normal((n, d)), np.full(n, 1 / n)
    side = round(n ** (1 / d))
    lattice = np.indices([side] * d).reshape(d, -1).T / side
    return {
        "normal": (normal, rng.random(n) / n),
        "core": (normal * np.where(rng.random((n, 1)) < 0.4, 1e-4, 1), equal),
        "many scales": (normal * 10 ** rng.uniform(-8, 8, (n, 1)), equal),
        "signed": (normal, equal * rng.choice([-1, 0, 1], n)),
        "far away": (normal + 1e6, equal),
        "ties": (np.where(rng.random((n, 1)) < 0.5, 0.5, normal.round(1)), equal),
        "lattice": (lattice, np.ones(len(lattice))),
    }


def errors(x, y, w, gradient, space=sf.Euclidean(), rows=100):
    """At some of the targets, over the exact size there or the median size if that is larger."""
    pairs = sf.kernels.Coulomb().form(space, torch.tensor(x)).pairs
    some = slice(None, None, len(x) // rows)
    exact = tiled_sum(pairs, gradient, *map(torch.tensor, (x[some], y, w))).numpy()
    exact = exact.reshape(len(exact), -1)
    found = multipole_sum(CoulombProfile(period=space.period), gradient, x, y, w)[some]
    sizes = np.linalg.norm(exact, axis=1)
    return np.linalg.norm(found - exact, axis=1) / np.maximum(sizes, np.median(sizes))


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("name", clouds(1))
def test_multipoles_give_the_sum_over_pairs_to_1e6(name, d):
    y, w = clouds(d)[name]
    assert errors(y, y, w, gradient=True).max() < 1e-6
    assert errors(y, y, w, gradient=False).max() < 1e-6


@pytest.mark.parametrize("d", [2, 3])
def test_points_outside_a_cluster_that_holds_most_keep_their_accuracy(d):
    y, w = clouds(d)["normal"]
    y[400:] *= 1e-5
    exact = multipole_sum(CoulombProfile(), True, y[:400], y, w)
    found = multipole_sum(CoulombProfile(), True, y, y, w)[:400]
    assert (np.linalg.norm(found - exact, axis=1) < 2e-6 * np.linalg.norm(exact, axis=1)).all()


@pytest.mark.parametrize("d", [1, 2, 3])
def test_targets_need_not_be_sources(d):
    y, w = clouds(d)["core"]
    assert errors(np.r_[3 * y[:900] + 1, y[:100]], y, w, gradient=True).max() < 1e-6


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("gradient", [False, True])
def test_on_a_torus_the_images_give_the_periodic_kernel(d, gradient):
    y = np.random.default_rng(0).uniform(-3, 6, (1500, d))
    y[:500] = 0.01 * y[:500]  # a cluster across the seam
    y[1] = y[0]
    assert errors(y, y, np.ones(1500), gradient, sf.Torus(3), rows=15).max() < 1e-6


def test_points_that_all_coincide_feel_nothing_and_infinite_ones_give_nan():
    y, w = np.ones((100_000, 3)), np.ones(100_000)
    assert not multipole_sum(CoulombProfile(), True, y, y, w).any()
    y[5] = np.inf
    assert np.isnan(multipole_sum(CoulombProfile(), True, y, y, w)).all()
