import numpy as np
import pytest
from scipy.spatial import KDTree

from stochflow.distances.loops.nearest import nearest

CLOUDS = {
    "normal": lambda x: x,
    "far apart": lambda x: 1e-3 * x + 1e9 * (x[:, :1] > 0),
    "tied": np.round,
    "coincident": np.ones_like,
}


@pytest.mark.parametrize("shape", CLOUDS)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(2, 1, 1), (777, 2, 4), (101, 30, 4), (501, 5, 40), (1100, 9, 4)]
)
@pytest.mark.parametrize("own", [True, False])
def test_the_neighbours_are_those_of_scipy(shape, n, d, k, own):
    y, x = (CLOUDS[shape](np.random.default_rng(m).normal(size=(m, d))) for m in (n, 45))
    x = y if own else x
    squares, found = nearest(y, x, k)
    radii = KDTree(y).query(x, range(1 + own, k + 1 + own))[0]
    assert np.allclose(np.sqrt(squares), radii[:, -1], rtol=1e-11, atol=0)
    assert np.allclose(np.linalg.norm(y[found] - x[:, None], axis=-1), radii, rtol=1e-11, atol=0)


@pytest.mark.parametrize("d", [1, 2, 9])
def test_neighbours_wrap_round_a_torus(d):
    y = np.random.default_rng(0).uniform(0, 3, (500, d))
    radii, found = KDTree(y, boxsize=3).query(y, [2, 3, 4])
    squares, ours = nearest(y, y, 3, 3.0)
    assert np.allclose(squares, radii[:, -1] ** 2, rtol=1e-11, atol=0) and (ours == found).all()


@pytest.mark.parametrize("d", [2, 40])
def test_nan_leaves_the_indices_in_range(d):
    y = np.random.default_rng(0).normal(size=(450, d))
    y[::3] = np.nan
    assert nearest(y, y, 4)[1].max() < len(y)
