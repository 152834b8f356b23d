import cmath
import math
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import torch
from scipy import linalg

import stochflow as sf
from stochflow_laplace import Auto, Euler, invert

T = np.array([0.3, 1.0, 4.0])
RATE = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "transform",
    [
        lambda s: 1 / np.sqrt(s + 1),
        lambda s: 1 / cmath.sqrt(s + 1),
        lambda s: 1 / mpmath.sqrt(s + 1),
        lambda s: 1 / torch.sqrt(s + 1),
        lambda s: (RATE + s).rsqrt(),
        lambda s: torch.sqrt(s + 1).reshape(()).reciprocal(),
        lambda s: (s + 1) ** -0.5 if abs(s) > 0 else 1,
        lambda s: np.prod((s + np.ones(2)) ** -0.25),
    ],
)
def test_a_transform_may_be_written_with_any_library(transform):
    found = invert(transform, T)
    assert found.covers(np.exp(-T) / np.sqrt(np.pi * T)).all()


def test_a_transform_may_change_its_argument():
    def transform(s):
        s += 1
        return 1 / s

    assert invert(transform, T).covers(np.exp(-T)).all()


@pytest.mark.parametrize("exp", [np.exp, cmath.exp])
def test_overflow_far_from_the_series_is_harmless(exp):
    def slab(s):
        return 2 / (exp(s**0.5) + exp(-(s**0.5))) / s

    k = np.arange(20)[:, None] + 0.5
    truth = 1 - (2 / np.pi * (-1) ** (k - 0.5) / k * np.exp(-((np.pi * k) ** 2) * T)).sum(0)
    assert invert(slab, T).covers(truth).all()


@pytest.mark.parametrize(
    "resolvent",
    [
        lambda s, a: np.linalg.inv(s[:, None, None] * np.eye(2) - a),
        lambda s, a: np.linalg.inv(s * np.eye(2) - a),
        lambda s, a: np.array([[s + 3, 1 + 0 * s], [-2 + 0 * s, s]]) / (s * s + 3 * s + 2),
    ],
)
def test_the_resolvent_gives_the_matrix_exponential(resolvent):
    a = np.array([[0.0, 1], [-2, -3]])
    found = invert(lambda s: resolvent(s, a), T)
    assert found.value.shape == (3, 2, 2)
    assert found.covers(linalg.expm(T[:, None, None] * a)).all()


@pytest.mark.parametrize("t", [2, [3, 1, 3], [[1, 2], [3, 4]], [], np.float32(1), torch.ones(2)])
def test_the_result_has_the_shape_of_the_times(t):
    found, t = invert(lambda s: 1 / (s + 1), t), np.asarray(t).astype(float)
    assert found.value.shape == t.shape
    assert found.covers(np.exp(-t)).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"t": 0}, "t must be positive.* got 0"),
        ({"t": [1, -2]}, "t must be positive.* got -2"),
        ({"t": math.nan}, "t must be finite"),
        ({"t": "1"}, "t must be a real number"),
        ({"t": 1j}, "t must be a real number"),
        ({"transform": lambda s: s * math.nan}, "returned NaN at s ="),
        ({"transform": lambda s: None}, "returned None"),
        ({"transform": lambda s: math.exp(-s)}, "only real s, use method='stehfest'"),
        ({"transform": lambda s: 1 / (s.real + 1)}, "cannot be analytic"),
        ({"transform": "1/s"}, "must be a function of s"),
        ({"method": "talbott"}, "unknown inverter 'talbott'; did you mean 'talbot'"),
        ({"method": Euler}, "must be an instance"),
        ({"rtol": 0}, "rtol must be positive"),
        ({"abscissa": math.inf}, "abscissa must be a finite number"),
        ({"frequency": -1}, "frequency must be zero or positive"),
        ({"transform": lambda s: np.exp(-9 * s) / s, "t": 0.1, "method": "talbot"}, "on the left"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(sf.InputError, match=cause):
        invert(**{"transform": lambda s: 1 / s, "t": 1} | arguments)


def test_a_missed_tolerance_brings_a_warning_unless_atol_allows_it():
    with pytest.warns(sf.AccuracyWarning, match="1 of 2 values, first at t = 100") as caught:
        found = invert(lambda s: 1 / (s + 1), [1, 100])
    assert caught[0].filename == __file__
    assert found.covers(np.exp([-1, -100])).all()
    invert(lambda s: 1 / (s + 1), [1, 100], atol=1e-9)


def test_a_stated_frequency_finds_a_faint_tone_that_a_jump_hides():
    def transform(s):
        return np.exp(-0.1 * s) / s + 1e-5 * 9e4 / (s * s + 9e4**2)

    assert invert(transform, 1, frequency=1e5).covers(1 + 1e-5 * np.sin(9e4))


def test_an_oscillation_beyond_the_limit_of_terms_gets_an_infinite_error():
    for method, t in (Auto(max_terms=1000), 1e3), ("auto", 1e10):
        with pytest.warns(sf.AccuracyWarning):
            assert invert(lambda s: 1 / (s * s + 1), t, method).error == math.inf


def test_an_inversion_imports_neither_torch_nor_scipy():
    script = (
        "import sys, stochflow_laplace as l; l.invert(lambda s: 1 / s, 1);"
        "assert not {'torch', 'scipy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
