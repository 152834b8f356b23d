import cmath
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import linalg, special, stats

import stochflow as sf
from stochflow.transforms import TransformLaw

pytestmark = pytest.mark.filterwarnings("ignore::stochflow.AccuracyWarning")

LEVELS = np.array([1e-4, 0.1, 0.5, 0.9, 0.999])


@st.composite
def phase_type(draw):
    """Initial weights α, which may leave an atom at zero, a subgenerator, and the transform."""
    n = draw(st.integers(1, 5))
    moves = draw(arrays(float, (n, n), elements=st.just(0.0) | st.floats(0.1, 20)))
    exits = draw(arrays(float, n, elements=st.floats(0.05, 20)))
    alpha = draw(arrays(float, n, elements=st.floats(0.01, 1)))
    alpha *= draw(st.sampled_from([1, 0.7])) / alpha.sum()
    generator = moves - np.diag(moves.sum(1) + exits)

    def laplace(s):
        shifted = s[:, None, None] * np.eye(n) - generator
        return max(1 - alpha.sum(), 0) + np.linalg.solve(shifted, exits) @ alpha

    return alpha, generator, laplace


@given(phase_type())
@settings(max_examples=30)
def test_a_phase_type_transform_decreases_and_is_log_convex(case):
    values = TransformLaw(case[2]).laplace(np.linspace(0, 30, 40) + 0j).real
    assert (np.diff(values) < 0).all()
    assert (np.diff(np.log(values), 2) > 0).all()


@given(phase_type())
@settings(max_examples=30)
def test_a_phase_type_tail_is_a_monotone_probability_that_matches_the_matrix_exponential(case):
    alpha, generator, laplace = case
    t = np.append(0, np.geomspace(1e-2, 300, 20))
    found = TransformLaw(laplace).tail(t)
    truth = linalg.expm(t[:, None, None] * generator).sum(-1) @ alpha
    assert (np.diff(found.value) <= 0).all() and found.value[-1] >= 0 and found.value[0] <= 1
    assert (abs(found.value - truth) <= found.error + 1e-14).all()
    assert found.error.max() < 1e-7


@given(phase_type(), st.floats(0.31, 0.9999))
@settings(max_examples=30)
def test_quantile_and_tail_of_a_phase_type_law_are_inverses(case, q):
    alpha, generator, laplace = case
    law = TransformLaw(laplace)
    found = law.quantile(q)
    assert float(law.tail(found.value)) == pytest.approx(1 - q, rel=1e-6)
    early, late = (
        alpha @ linalg.expm((found.value + d) * generator).sum(-1)
        for d in (-found.error, found.error)
    )
    assert early >= 1 - q >= late
    assert law.mean().covers(-np.linalg.solve(generator.T, alpha).sum())


@pytest.mark.parametrize(("shape", "scale"), [(0.3, 1), (1, 1e-12), (3, 1e9), (100, 1)])
def test_a_gamma_law_is_recovered_in_any_units(shape, scale):
    law, exact = TransformLaw(lambda s: (1 + scale * s) ** -shape), stats.gamma(shape, scale=scale)
    t = exact.ppf(LEVELS)
    for found, truth in [
        (law.tail(t), 1 - LEVELS),
        (law.cdf(t), LEVELS),
        (law.density(t), exact.pdf(t)),
        (law.quantile(LEVELS), t),
        (law.mean(), exact.mean()),
        (law.variance(), exact.var()),
        (law.moment(3), exact.moment(3)),
    ]:
        assert found.covers(truth).all() and found.meets(2e-7).all()


def test_the_mm1_wait_has_an_atom_at_zero_and_a_far_tail_to_seven_digits():
    law = TransformLaw(lambda s: 0.1 * s / (s - 0.9 + 0.9 / (1 + s)), abscissa=-0.1)
    assert law.tail([-1, 0]).value == pytest.approx([1, 0.9])
    assert law.cdf([-1, 0]).value == pytest.approx([0, 0.1])
    assert law.quantile([0, 0.05, 0.1]).value.tolist() == [0, 0, 0]
    for found, truth in [
        (law.tail(400), 0.9 * math.exp(-40)),
        (law.density(3), 0.09 * math.exp(-0.3)),
        (law.quantile(1 - 2.0**-50), 10 * math.log(0.9 * 2**50)),
        (law.variance(), 99),
    ]:
        assert found.covers(truth) and found.meets(1e-7)


@pytest.mark.parametrize("method", ["auto", "euler", "dehoog", "talbot", "cme", "stehfest"])
def test_every_method_gives_a_monotone_tail_in_the_unit_interval_at_extreme_times(method):
    t = np.geomspace(1e-14, 1e4, 37)
    found = TransformLaw(lambda s: 0.3 + 0.7 / (1 + s), method=method, continued=True).tail(t)
    assert (np.diff([1, *found.value, 0]) <= 0).all()
    assert found.covers(0.7 * np.exp(-t)).all()
    assert (found.error[(t > 0.01) & (t < 2)] < 0.05).all()


def test_a_quantile_at_an_atom_lies_in_its_error_bar():
    found = TransformLaw(lambda s: np.exp(3 * np.expm1(-s))).quantile(0.9)
    assert found.covers(5) and found.error < 0.02


@pytest.mark.parametrize("index", [0.9, 1.0, 1.2, 1.5, 2.0, 2.5])
def test_the_moments_of_a_heavy_tail_are_covered_even_if_infinite(index):
    law = TransformLaw(
        lambda s: 2 * s ** (index / 2) * special.kv(index, 2 * np.sqrt(s)) / math.gamma(index)
    )
    assert law.mean().covers(1 / (index - 1) if index > 1 else math.inf)
    assert law.moment(2).covers(1 / (index - 1) / (index - 2) if index > 2 else math.inf)


@pytest.mark.parametrize("rare", [1e-3, 1e-6, 1e-9])
def test_a_rare_large_value_counts_in_the_mean(rare):
    law = TransformLaw(lambda s: (1 - rare) / (1 + s) + rare / (1 + s / rare))
    assert law.mean().covers(2 - rare)


def test_a_law_is_evaluated_sparingly_and_only_in_the_right_half_plane():
    calls = []
    law = TransformLaw(lambda s: calls.append(s) or (1 + s) ** -100)
    assert law.quantile([0.9, 0.99]).covers(stats.gamma(100).ppf([0.9, 0.99])).all()
    assert len(calls) <= 12 and sum(map(len, calls)) < 10_000
    assert np.concatenate(calls).real.min() > 0


def test_talbot_needs_leave_to_use_the_left_half_plane():
    with pytest.raises(sf.InputError, match="continued=True"):
        TransformLaw(lambda s: 1 / (1 + s), method="talbot")
    law = TransformLaw(lambda s: 1 / (1 + s), method="talbot", continued=True)
    assert law.tail(1).covers(math.exp(-1))


def test_a_law_may_be_written_for_scalars():
    law = TransformLaw(lambda s: cmath.exp(-cmath.sqrt(2 * s)))
    assert law.quantile(0.5).covers(stats.levy.median())


def test_a_tail_lost_to_rounding_brings_a_warning():
    with pytest.warns(sf.AccuracyWarning, match="t = 100") as caught:
        assert TransformLaw(lambda s: 1 / (1 + s)).tail(100).covers(math.exp(-100))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda law: law.quantile(1), "q must be at least 0 and below 1"),
        (lambda law: law.quantile(math.nan), "q must be finite"),
        (lambda law: law.density(0), "t must be positive"),
        (lambda law: law.moment(9), "at most 8"),
        (lambda law: TransformLaw(law.laplace, abscissa=1), "at most 0"),
        (lambda law: TransformLaw(law.laplace, atom=2), "at most 1"),
        (lambda _: TransformLaw(lambda s: 1 / (s + 0.5)).tail(1), "must tend to 1.* is 2"),
        (lambda _: TransformLaw(lambda s: s * math.nan).tail(1), "NaN"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(ask, cause):
    with pytest.raises(sf.InputError, match=cause):
        ask(TransformLaw(lambda s: 1 / (1 + s)))
