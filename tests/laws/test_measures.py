import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stochflow as sf
from tests.support import close


@pytest.mark.parametrize(
    "points", [[0, 1, 2], np.arange(3), torch.arange(3.0), np.float32([0, 1, 2]), range(3)]
)
def test_any_numbers_become_float64_points_on_the_line(points):
    mu = sf.Measure(points)
    assert mu.points.dtype == torch.float64
    close(mu.points, [[0], [1], [2]])
    close(mu.variance(), [2 / 3], 1e-15)


def test_weights_are_normalised_and_an_empty_atom_changes_nothing():
    mu = sf.Measure([0, 100, 2], [2, 0, 2])
    close(mu.weights, [0.5, 0, 0.5])
    assert sf.distances.wasserstein(mu, [0, 2]) == 0
    close(
        sf.functionals.Interaction(sf.kernels.Gaussian()).value(mu),
        (1 + math.exp(-2)) / 4 * torch.ones(()).double(),
    )


def test_data_is_copied_but_a_parameter_is_held_by_reference():
    data, parameter = np.zeros(3), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    copied, held = sf.Measure(data), sf.Measure(parameter)
    with torch.no_grad():
        data += 1
        parameter += 1
    assert copied.mean() == 0
    assert held.mean() == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, math.nan],), "finite.*index"),
        (([],), "at least one point"),
        (([[0, 1], [2]],), "equal length"),
        ((["a"],), "real numbers"),
        (([1j],), "real numbers"),
        (([0, 1], [1]), "shape"),
        (([0, 1], [1, -1]), "non-negative"),
        (([0, 1], [0, 0]), "not all zero"),
        (([2], None, sf.Box(0, 1)), "outside"),
    ],
)
def test_bad_points_and_weights_are_named(arguments, cause):
    with pytest.raises(sf.InputError, match=cause):
        sf.Measure(*arguments)


def test_the_circle_is_not_taken_for_a_line():
    circle = sf.Torus(1)
    a, b = sf.Measure([0.05], space=circle), sf.Measure([0.95], space=circle)
    assert sf.distances.wasserstein(a, b, 1) == pytest.approx(0.1)
    assert sf.Measure([0.05, 0.95], space=circle).mean() == pytest.approx(0, abs=1e-12)
    assert sf.kernels.Cosine([0, 1]).convolve(a, b.points) == pytest.approx(0.809017, abs=1e-6)


def test_wrapping_never_returns_the_period():
    assert sf.Torus(1).confine(torch.tensor([-1e-20, 1.0, 7.0], dtype=torch.float64)).max() < 1


@given(st.floats(-100, 100))
def test_a_box_folds_like_a_triangle_wave(x):
    folded = sf.Box([1, 0, -math.inf], [3, math.inf, 0]).confine(
        torch.full((3,), x, dtype=torch.float64)
    )
    close(folded, [3 - abs((x - 1) % 4 - 2), abs(x), -abs(x)], 1e-12)
