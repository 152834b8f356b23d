import math

import numpy as np
import pytest
from scipy import special

import stochflow as sf
from stochflow_laplace import invert
from tests.laplace import families

pytestmark = pytest.mark.filterwarnings("ignore::stochflow.AccuracyWarning")


def draws(family, count):
    return [family(np.random.default_rng([0, draw])) for draw in range(count)]


def covered(pair):
    found = invert(pair.transform, pair.t, abscissa=pair.abscissa)
    assert (abs(found.value - pair.original(pair.t)) <= found.error + families.slack(pair)).all()
    return found


@pytest.mark.parametrize("family", families.SMOOTH)
def test_smooth_pairs_are_covered_within_the_tolerance(family):
    for pair in draws(family, 10):
        assert covered(pair).meets(1e-7).all()


@pytest.mark.parametrize("family", families.NOISY + families.WAVES + families.ROUGH)
def test_the_error_bar_covers_hard_pairs(family):
    for pair in draws(family, 5):
        covered(pair)


@pytest.mark.parametrize("family", families.UNSTABLE)
def test_growth_beyond_the_abscissa_is_followed_or_refused(family):
    for pair in draws(family, 30):
        try:
            covered(pair)
        except sf.InputError as error:
            assert "Set abscissa" in str(error)


@pytest.mark.parametrize("t", [50, 1e3, 1e9])
def test_a_pole_right_of_the_line_is_refused(t):
    with pytest.raises(sf.InputError, match="singularity to the right of abscissa = 0"):
        invert(lambda s: 1 / (s - 1), t)


@pytest.mark.parametrize(
    ("transform", "t", "truth", "abscissa"),
    [
        (lambda s: 1 / (s * s + 1), 50, math.sin(50), 0),
        (lambda s: 1 / (s * s + 1), 1e4, math.sin(1e4), 0),
        (lambda s: 1 / np.sqrt(s * s + 1), 150, special.j0(150), 0),
        (lambda s: 1 / (s * (1 + np.exp(-s))), 20.5, 1, 0),
        (lambda s: 1 / (s - 1), 50, math.exp(50), 1),
        (lambda s: 1 / (s + 1), 100, math.exp(-100), -1),
        (lambda s: 1 / (s + 1), 15, math.exp(-15), 0),
        (lambda s: 1 / (s + 1), 1e-200, 1, 0),
        (lambda s: 1 / s, 1e200, 1, 0),
        (lambda s: 1 / (s - 1j), 1, math.cos(1) + 1j * math.sin(1), 0),
        (lambda s: s / (s + 1), 1, -math.exp(-1), 0),
        (lambda s: np.log(s) / s, 1000, -np.euler_gamma - math.log(1000), 0),
        (lambda s: (1 - (1 + s) ** -10) / s, 80, special.gammaincc(10, 80), -1),
        (lambda s: np.exp(-np.sqrt(s)) / s, 1e-3, special.erfc(0.5 / math.sqrt(1e-3)), 0),
    ],
)
def test_classical_traps_come_out_to_seven_digits(transform, t, truth, abscissa):
    found = invert(transform, t, abscissa=abscissa)
    assert found.covers(truth) and found.meets(1e-7)


def test_a_fourier_series_that_is_cut_off_keeps_its_ringing():
    k = np.arange(1, 150)
    found = invert(lambda s: sum(1 / (s * s + j * j) for j in k), 1000)
    assert found.covers(np.sin(1000 * k) @ (1 / k)) and found.meets(1e-7)


def test_a_step_is_zero_before_and_has_its_midpoint_at_the_jump():
    found = invert(lambda s: np.exp(-s) / s, [0.5, 1, 1.01])
    assert found.value == pytest.approx([0, 0.5, 1], abs=1e-4)
    assert found[1].covers([0, 1]).all()
    assert (found.error[[0, 2]] < 1e-7).all()


def test_the_error_bar_counts_the_cancellation_at_a_tiny_time():
    found = invert(lambda s: np.log(1 + 1 / s), [1e-9, 1])
    assert found.covers(-np.expm1([-1e-9, -1]) / [1e-9, 1]).all()
    assert found.error[0] > 1e3 * found.error[1]


def test_evaluations_do_not_grow_with_the_number_of_times():
    calls = []
    t = np.linspace(1, 10, 40_000)
    found = invert(lambda s: calls.append(len(s)) or 1 / (s + 0.1), t)
    assert len(calls) == 1 and calls[0] < 1200
    assert found.covers(np.exp(-0.1 * t)).all()
