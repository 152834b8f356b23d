import math

import pytest

import stochflow as sf
from stochflow import schedules as s
from tests.support import experiment, langevin


def test_with_unit_dt_the_schedules_count_steps():
    for k in (1, 2, 50):
        t = (k - 1) * 0.01
        assert s.Logarithmic(3, 0.01)(t) == pytest.approx(3 / math.sqrt(math.log(k + 1)))
        assert s.Power(3, 0.5, 0.01)(t) == pytest.approx(3 / math.sqrt(k))
        assert s.Exponential(3, 0.01)(t) == pytest.approx(3 * math.exp(1 - k))


def test_the_cosine_schedule_stays_at_its_final_value():
    assert [s.Cosine(3, 2, 1)(t) for t in (0, 1, 2, 9)] == pytest.approx([3, 2, 1, 1])


@pytest.mark.parametrize(("dt", "switch"), [(0.7, 2.1), (0.1, 3 * 0.1), (1 / 3, 1)])
def test_a_switch_falls_on_its_step(dt, switch):
    dynamics = langevin(sf.functionals.Quadratic(0), s.Piecewise([switch], [0, 1]))
    result = experiment(
        dynamics, 0, particles=9, dt=dt, steps=5, metrics={"v": sf.metrics.Variance()}
    ).run()
    assert (result["v"].values[:, 0] > 0).tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: s.Piecewise([1], [0]), "one more value"),
        (lambda: s.Piecewise([2, 1], [0, 0, 0]), "increase"),
        (lambda: s.Power(1, 1, 0), "unit must be positive"),
        (lambda: langevin(sf.functionals.Quadratic(), -1), "temperature"),
        (
            lambda: experiment(langevin(sf.functionals.Quadratic(), lambda t: 0.1 - t)).run(),
            "temperature at t = 0.11",
        ),
    ],
)
def test_a_bad_schedule_is_named(make, cause):
    with pytest.raises(sf.InputError, match=cause):
        make()
