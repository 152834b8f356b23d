import math

import numpy as np
import pytest
from scipy import special

import stochflow as sf
from stochflow.testing.inverters import check
from stochflow_laplace import CME, Euler, Talbot, invert
from stochflow_laplace.cme import coefficients

pytestmark = pytest.mark.filterwarnings("ignore::stochflow.AccuracyWarning")

ACCURACY = {"auto": 1e-9, "euler": 1e-9, "dehoog": 1e-9, "talbot": 1e-9, "cme": 1e-3}
T = np.array([0.1, 0.7, 2.0])


@pytest.mark.parametrize("method", [*ACCURACY, "stehfest"])
def test_every_method_keeps_the_contract(method):
    check(sf.component("inverter", method)())


@pytest.mark.parametrize(("method", "rtol"), ACCURACY.items())
def test_a_smooth_pair_takes_one_call_and_reaches_the_accuracy_of_the_method(method, rtol):
    calls = []
    found = invert(lambda s: calls.append(s) or 1 / (s + np.sqrt(s)), T, method)
    assert len(calls) == 1
    assert found.covers(special.erfcx(np.sqrt(T))).all() and found.meets(rtol).all()


@pytest.mark.parametrize("method", ["euler", "dehoog", "talbot", "cme", "stehfest"])
def test_every_rule_inverts_a_complex_original(method):
    assert invert(lambda s: 1 / (s - 1j), 1, method).value == pytest.approx(np.exp(1j), abs=2e-3)


@pytest.mark.parametrize("method", ["euler", "dehoog", "talbot", "cme", "stehfest"])
def test_every_rule_refuses_a_pole_right_of_the_abscissa(method):
    with pytest.raises(sf.InputError, match="abscissa"):
        invert(lambda s: 1 / (s - 1), 50, method)


def test_stehfest_inverts_a_function_of_real_numbers():
    found = invert(lambda s: 1 / (s + math.sqrt(s)), T, "stehfest")
    assert found.covers(special.erfcx(np.sqrt(T))).all() and found.meets(1e-2).all()


@pytest.mark.parametrize(
    ("transform", "truth"),
    [
        (lambda s: 1 / (math.pow(s, 2) + 1), math.sin(50)),
        (lambda s: math.exp(-49 * s) / s, 1),
        (lambda s: 1 / (float(s) - 1), math.exp(50)),
    ],
)
def test_stehfest_on_real_numbers_remembers_where_it_lost_track(transform, truth):
    assert invert(transform, 50, "stehfest").covers(truth)


def test_cme_rises_through_a_jump_without_ringing():
    t = np.linspace(0.8, 1.2, 40)
    smooth, ringing = (invert(lambda s: np.exp(-s) / s, t, m).value for m in ("cme", "euler"))
    assert (np.diff(smooth) > 0).all() and smooth[0] > 0 and smooth[-1] < 1
    assert ringing.max() > 1.05


@pytest.mark.parametrize("terms", [5, 20, 50])
def test_the_cme_weight_is_a_density_with_mean_one_and_variance_like_order_minus_two(terms):
    eta, beta = coefficients(terms)
    moments = [math.factorial(k) * (eta / beta ** (k + 1)).sum().real for k in range(3)]
    assert moments[:2] == pytest.approx([1, 1], abs=1e-9)
    assert moments[2] - 1 < 2.2 / (2 * terms - 1) ** 2
    assert (np.exp(-np.linspace(0, 4, 999)[:, None] * beta) @ eta).real.min() > -1e-9


@pytest.mark.parametrize(("rule", "terms"), [(Euler, 3), (Talbot, 500), (CME, 2.5)])
def test_an_order_out_of_range_is_refused(rule, terms):
    with pytest.raises(sf.InputError, match="terms must be"):
        rule(terms=terms)


@pytest.mark.parametrize("method", ["euler", "dehoog", "talbot", "cme", "stehfest"])
@pytest.mark.parametrize("rate", [0.5, 0.5 - 0.3j])
def test_many_times_reach_the_transform_in_blocks(method, rate):
    sizes, t = [], np.linspace(2, 0.1, 10_001)

    def transform(s):
        sizes.append(len(s))
        return np.array([1 / (s + rate), 2 / (s + rate)])

    found, truth = invert(transform, t, method, abscissa=-0.2), np.exp(-rate * t)[:, None] * [1, 2]
    assert max(sizes) < 10**5
    assert found.covers(truth).all() and found.meets(1e-3).all()
