import math

import numpy as np
import pytest
from scipy import stats

from stochflow.errors import InputError
from stochflow.registry import components
from stochflow_rbm.network import (
    Constant,
    Distribution,
    Gamma,
    Hyperexponential,
    Lognormal,
    Mixture,
    Pareto,
    Samples,
    Uniform,
    Weibull,
)
from stochflow_rbm.network.model.distributions.composite import distribution
from stochflow_rbm.network.model.distributions.derived import Interrupted, Scaled, log_transform
from tests.rbm.network.support import AMPLE, single

FAMILIES = Gamma, Lognormal, Weibull, Pareto, Hyperexponential
LAWS = [
    *(family(3, 1.5) for family in FAMILIES if family is not Pareto),
    Pareto(3, 0.05),
    Gamma(3, 0.2),
    Uniform(1, 4),
    Samples([0, 1, 1, 7]),
    Mixture([1, 3], [Constant(1), Uniform(2, 5)]),
    Scaled(Uniform(1, 4), 3),
    distribution("time", stats.lognorm(0.5, scale=2)),
    distribution("time", stats.Uniform(a=1, b=3)),
]
REPAIRED = Interrupted(Uniform(1, 4), 2.0, Gamma(0.5, 2))


@pytest.mark.parametrize("law", [*LAWS, REPAIRED], ids=lambda law: type(law).__name__)
def test_the_draws_agree_with_the_moments_the_tail_and_the_transform(law):
    x = law.sample(np.random.default_rng(0), 200_000)

    def agrees(values, truth):
        return abs(values.mean() - truth) <= 4 * stats.sem(values) + 1e-12

    assert agrees(x, law.mean) and agrees(x**2, law.mean**2 * (1 + law.scv))
    assert x.min() >= law.least and agrees(1.0 * (x == law.least), law.atom)
    if isinstance(law, Distribution):
        assert all(agrees(1.0 * (x > t), law.tail(np.array(t))) for t in (1.0, 2.5, 6.0))
    for s in np.array([1e-3, 0.4 + 1j, -min(law.decay / 3, 0.3)]) if law.decay else ():
        assert agrees(np.exp(-s * x).real, np.exp(log_transform(law, np.array(s))).real)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_the_percentiles_or_the_moments_that_it_is_given(family):
    assert family(p50=2, p999=40).tail(np.array([2.0, 40.0])) == pytest.approx([0.5, 0.001])
    assert (family(14, 4).mean, family(14, 4).scv) == pytest.approx((14, 4))


def test_a_percentile_with_one_digit_is_in_per_cent():
    assert Lognormal(p5=1, p95=9).tail(np.array([1.0, 3.0])) == pytest.approx([0.95, 0.5])


def test_every_type_of_a_file_is_a_registered_component():
    assert {"lognormal", "pareto", "mixture", "samples"} <= components("distribution").keys()
    assert distribution("service", {"Type": "LogNormal", "P50": 1, "p99": 9}) == Lognormal(
        p50=1, p99=9
    )


class Triangular(Distribution):
    """A user's class, with only what is required."""

    mean, scv = 1.0, 1 / 6

    def sample(self, rng, size):
        return rng.triangular(0, 1, 2, size)

    def tail(self, x):
        return stats.triang(0.5, scale=2).sf(x)


def test_a_users_own_distribution_serves_formulas_and_the_simulation():
    network = single(arrival_rate=0.5, service=Triangular())
    exact, simulated = (
        network.solve().latency(),
        network.solve("simulation", rtol=0.05, **AMPLE).latency(),
    )
    assert exact.exact and exact.mean().covers(1 + 7 / 12)
    assert simulated.quantile(0.99).covers(exact.quantile(0.99).value)


def test_a_distribution_that_draws_what_is_no_time_is_refused():
    class Faulty(Triangular):
        def sample(self, rng, size):
            return np.full(size, math.nan)

    with pytest.raises(InputError, match="finite times"):
        single(arrival_rate=0.5, service=Faulty()).solve("simulation").latency().mean()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"type": "lognorml", "mean": 1, "scv": 1}, "did you mean 'lognormal'"),
        ({"type": "lognormal", "mean": 1}, "needs mean and scv, or two percentiles.*got mean"),
        ({"type": "lognormal", "mean": 1, "sd": 2}, r"scv = \(standard deviation / mean\)²"),
        ({"type": "lognormal", "p50": 9, "p99": 3}, "higher percentile must be the longer"),
        ({"type": "lognormal", "p50": 1, "p99": {"9": 3}}, "without the dot, as p999"),
        ({"type": "pareto", "p50": 1, "p99": 1000}, "finite mean"),
        ({"type": "hyperexponential", "mean": 1, "scv": 0.5}, "at least 1"),
        ({"type": "uniform", "low": 5, "high": 3}, "high must be above low"),
        ({"type": "uniform", "min": 1, "high": 3}, "unknown key of a uniform time 'min'"),
        ({"type": "constant"}, "needs the key value"),
        ({"p50": 1, "p99": 3}, "needs a type"),
        ({"type": "mixture", "weights": [1], "parts": [1, 2]}, "1 weights for 2 parts"),
        ({"type": "mixture", "weights": [1, 1], "parts": [1, -2]}, "part 2 must be"),
        ({"samples": []}, "at least one entry"),
        ({"samples": [1, -2]}, "row 2, must be zero or positive"),
        ({"samples": [1, 2, "x"]}, "row 3, must be a finite number"),
        ({"samples": np.array([1, np.nan])}, "row 2, must be a finite number"),
        ([1, 2, 3], "samples = "),
        ("5ms", "without its unit"),
        (stats.norm(5, 1), "cannot be negative"),
        (stats.lognorm, "each of its parameters"),
    ],
)
def test_a_bad_time_is_refused_with_its_station_and_key(value, message):
    with pytest.raises(InputError, match=f"station 's': service.*{message}"):
        single(arrival_rate=0.01, service=value)
