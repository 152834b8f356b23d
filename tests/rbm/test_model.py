import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from stochflow import InputError
from stochflow_rbm import RBM
from tests.rbm.families import Case, dai_zhang, disguised, harrison, network, symmetric, tandem

EYE = np.eye(2)


def spiral(push):
    return np.eye(3) + push * np.roll(np.eye(3), 1, 1)


VERDICTS = [
    ([-2, 1, 0.5], tandem(3), "stable"),
    ([-3, 2], [[1, 2], [-3, 1]], "stable"),
    ([-1, -1, -1], 0.1 * np.eye(3) + 0.9, "stable"),
    ([-1, -1, -1], spiral(0.9), "stable"),
    ([-1, 1.5, -2], tandem(3), "unstable"),
    ([-1, 1], tandem(2), "unstable"),
    ([-1, -1], [[1, 0], [2, 1]], "unstable"),
    ([-1, -1], [[1, 2], [2, 1]], "unstable"),
    ([-1, -1], [[1, 1], [1, 1]], "unstable"),
    ([-1, -1, -1], spiral(3), "undecided"),
]


@pytest.mark.parametrize(("mu", "R", "verdict"), VERDICTS)
def test_stability_has_the_known_verdict_in_any_units(mu, R, verdict):
    rbm = RBM(mu, np.eye(len(mu)), R)
    assert rbm.stability.verdict == verdict
    for seed in range(5):
        assert disguised(Case(rbm), seed, decades=6).rbm.stability.verdict == verdict


def test_an_unstable_model_names_the_overloaded_coordinate():
    with pytest.raises(InputError, match="unstable.*entry 1 is 0.5"):
        RBM([-1, 1.5, -2], np.eye(3), tandem(3)).stationary()


def test_a_load_of_one_up_to_rounding_is_unstable():
    assert RBM([-(0.1 + 0.2), 0.3], EYE, tandem(2)).stability.verdict == "unstable"


def test_undecided_stability_needs_the_users_word():
    rbm = RBM([-1, -1, -1], np.eye(3), spiral(1.5))
    with pytest.raises(InputError, match="undecided.*assume_stable"):
        rbm.stationary()
    with pytest.raises(InputError, match="needs a product form"):
        rbm.stationary("exact", assume_stable=True)


@pytest.mark.parametrize(
    ("mu", "Sigma", "R", "message"),
    [
        ([-1, -1], EYE, [[1, -1], [-1, 1]], r"no process.*\[0, 1\]"),
        ([-1] * 3, np.eye(3), [[1, -2, 3], [-2, 1, 3], [1, 1, 1]], r"no process.*\[0, 1\]"),
        ([-1, -1], EYE, [[1, 0], [0, 0]], r"R\[1\]\[1\] = 0"),
        ([-1, -1], [[2, 0.5], [-0.5, 2]], EYE, r"Sigma\[0\]\[1\] = 0.5 differs"),
        ([-1] * 3, 1.6 * np.eye(3) - 0.6, np.eye(3), "eigenvalue -0.2"),
        ([-1, -1], [[1e-20, 2e-10], [2e-10, 1]], EYE, r"Sigma\[0\]\[1\].*exceeds"),
        ([-1, -1], [[1, 0], [0, -1]], EYE, r"Sigma\[1\]\[1\] is negative"),
        ([-1, -1], [1, 1], EYE, "2 × 2 matrix"),
        ([-1, -1], [[1, 0], [1]], EYE, "rows of Sigma"),
        ([-1, "1/2"], EYE, EYE, "real numbers, got '1/2'"),
        ([-1, np.nan], EYE, EYE, "mu must be finite"),
        ([], [], [], "one drift per coordinate"),
        (-np.ones(5000), None, None, "limit of 2000"),
    ],
)
def test_a_bad_model_names_its_culprit(mu, Sigma, R, message):
    with pytest.raises(InputError, match=message):
        RBM(mu, Sigma, R)


@given(st.integers(0, 10**6))
def test_a_process_exists_exactly_when_every_principal_block_is_an_s_matrix(seed):
    R = 0.9 * np.random.default_rng(seed).normal(size=(4, 4))
    np.fill_diagonal(R, 1)
    subsets = [s for n in (2, 3, 4) for s in itertools.combinations(range(4), n)]
    if all(linprog(np.ones(len(s)), -R[np.ix_(s, s)], -np.ones(len(s))).success for s in subsets):
        assert RBM(-np.ones(4), np.eye(4), R).dimension == 4
    else:
        with pytest.raises(InputError, match="not completely-S"):
            RBM(-np.ones(4), np.eye(4), R)


@given(st.integers(0, 10**6))
def test_the_product_form_is_recognised_whatever_the_units(seed):
    for case in dai_zhang(5), network(6, seed, scvs=(1, 1)), symmetric(4, -0.2, 0.2):
        assert disguised(case, seed, decades=9).rbm.is_product_form
    for case in harrison(), symmetric(4, -0.2, 0.2000001):
        assert not disguised(case, seed, decades=9).rbm.is_product_form


def test_the_model_keeps_its_own_copy_of_the_data():
    mu = np.array([-1.0])
    rbm = RBM(mu, 2, 1)
    mu[0] = 1
    assert rbm.stationary().mean().covers(1)
