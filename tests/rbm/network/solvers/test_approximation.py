import math

import numpy as np
import pytest

from stochflow.errors import InputError, StochflowError
from stochflow.transforms import Estimate
from stochflow_rbm.network import Network, Route
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import stay
from stochflow_rbm.network.solvers.approximation.waits import brownian, decomposed
from stochflow_rbm.network.solvers.auto import better
from stochflow_rbm.network.solvers.transform import LatencyTransform, Waits
from tests.rbm.network.support import from_tables, gamma, gm1, gm1_decay, series, single


def test_the_brownian_model_of_one_class_has_the_textbook_data():
    P = np.array([[0.1, 0.6, 0.2], [0.3, 0, 0.5], [0.2, 0.1, 0]])
    a, tau, ca, cs = np.array([[1, 0.2, 0], [0.3, 1, 0.6], [2, 0.5, 1], [0.2, 3, 0]])
    rbm, R = Network(a, tau, P, ca, cs, [1, 2, 1]).rbm, np.eye(3) - P.T
    rate = np.linalg.solve(R, a)
    routing = sum(r * (np.diag(p) - np.outer(p, p)) for r, p in zip(rate, P, strict=True))
    assert np.allclose(rbm.R, R)
    assert np.allclose(rbm.mu, R @ (rate - [1, 2, 1] / tau))
    assert np.allclose(rbm.Sigma, np.diag(a * ca) + R @ np.diag(rate * cs) @ R.T + routing)


def test_the_brownian_model_of_a_jackson_network_has_its_means():
    network = Network([1, 0], [0.4, 0.5], [[0.2, 0.7], [0.3, 0]])
    assert network.rbm.is_product_form
    assert network.rbm.stationary().mean().value == pytest.approx(network.load / (1 - network.load))


def test_the_brownian_model_of_a_reentrant_kelly_line_has_its_means():
    network = Network(0, [0.3, 0.4], routes={"A": Route(1, [0, 1, 0, 0, 1])})
    assert network.rbm.is_product_form
    assert network.rbm.product_means == pytest.approx([9, 4])


def test_pure_delays_are_left_out_of_the_brownian_model():
    rbm = series(1, [0.5, 9, 0.8], servers=[1, math.inf, 1], service_scv=[2, 5, 3]).rbm
    direct = series(1, [0.5, 0.8], service_scv=[2, 3]).rbm
    assert all(np.allclose(getattr(rbm, x), getattr(direct, x)) for x in ("mu", "Sigma", "R"))
    with pytest.raises(InputError, match="pure delay"):
        _ = Network([1], [1], servers=math.inf).rbm


def test_the_decomposition_passes_variability_down_a_line_as_whitt_says():
    # The second station sees the SCV ρ² cs² + (1 − ρ²) ca² = 0.64 × 3 + 0.36.
    wait = decomposed(series(1, [0.8, 0.9], service_scv=[3, 0.5]).flows).wait.value
    assert wait == pytest.approx([0.8 * 4 * 2, 0.9 * 9 * (2.28 + 0.5) / 2])


def test_in_heavy_traffic_the_waits_are_those_of_harrisons_tandem():
    # Σ ∝ I and μ ∝ (−1, 0), up to the least noise: means ½ and ¾, of which QNA finds ½ and ½.
    network = series(1, [0.999, 0.999], arrival_scv=400, service_scv=[0, 400])
    found = brownian(network.flows, "auto", 600, 0)
    assert found.wait.value / 4e5 == pytest.approx([0.5, 0.75], rel=0.05)
    assert found.correlation[0, 1] > 0.1


def test_waits_that_are_fully_correlated_add_up_to_a_multiple_of_one():
    network = Network(0, [0.33], routes={"A": Route(1, [0, 0, 0])})
    plain, s = decomposed(network.flows).waits(interruptions=True), np.array([0.001, 0.1 + 2j])
    snapshot = Waits(plain.mean, plain.chance, np.ones((1, 1)))
    one_wait = 0.01 + 0.99 / (1 + 3 * s * 33)
    expected = one_wait / (1 + 0.33 * s) ** 3
    assert LatencyTransform(snapshot, journey(network.flows, stay(network.flows)))(
        s
    ) == pytest.approx(expected)


def test_the_transform_of_random_routes_sums_over_all_paths():
    network = Network([1], [2], [[0.5]], service_scv=0, servers=math.inf)
    s = np.array([0.3, 1 + 5j])
    found = LatencyTransform(
        Waits(np.zeros(1), np.zeros(1)), journey(network.flows, stay(network.flows))
    )(s)
    assert found == pytest.approx(0.5 / (1 - 0.5 * np.exp(-2 * s)))


def test_the_simulations_gap_enters_the_approximations_error():
    simulated = Estimate([10, 10, 10, 10], [0.1, 3, 3, 3])
    found = better(simulated, Estimate([11, 11, 14, 20], 1))
    assert found.value.tolist() == [10, 11, 14, 10]
    assert found.error.tolist() == [0.1, 1, 2, 3]


@pytest.mark.parametrize(("load", "scv"), [(0.001, 4), (0.3, 50), (0.6, 0), (0.9, 4)])
def test_the_unchecked_approximation_covers_the_truth_for_gm1(load, scv):
    latency = gm1(load, scv).solve("approximation").latency().as_is
    tails, decay = np.array([0.5, 1e-2, 1e-6, 1e-12]), gm1_decay(load, scv)
    assert latency.mean().covers(1 / decay)
    assert latency.quantile(0.99).error < math.inf
    assert latency.quantile(1 - tails).covers(-np.log(tails) / decay).all()


def test_a_solver_that_was_asked_for_is_not_replaced_in_silence():
    solution = series(1, [0.5, 0.5], service_scv=[3, 1], arrival_scv=0.5).solve("exact", rtol=0.5)
    with pytest.raises(StochflowError, match="product"):
        solution.latency().approximation.mean()


def test_without_a_simulation_a_network_that_may_be_unstable_gets_no_bound():
    route = Route(1, [0, 1, 1, 1, 1, 0], [0.001, 0.897, 0.001, 0.001, 0.001, 0.899])
    latency = Network(0, [None] * 2, routes={"A": route}).solve("approximation").latency().as_is
    assert latency.mean().error == latency.quantile(0.99).error == math.inf


def two_priorities(rate, discipline):
    routes = {
        name: {
            "arrival_gaps": gamma(2 / rate, 2),
            "stations": ["s"],
            "service": gamma(mean, 0.5),
            "priority": n,
        }
        for name, mean, n in (("high", 0.5, 1), ("low", 1.5, 2))
    }
    return from_tables({"stations": {"s": {"discipline": discipline}}, "routes": routes})


@pytest.mark.parametrize("discipline", ["priority", "preemptive"])
def test_in_heavy_traffic_the_lowest_priority_holds_all_the_work(discipline):
    # The work is exponential with mean Σ λ m² (ca² + cs²) / (2 (1 − ρ)), and is seen by jobs of
    # mean 1.5 that arrive at rate ½ (Whitt 1971).
    network = two_priorities(0.9999, discipline)
    work = 0.5 * (0.25 + 2.25) * 2.5 / 2e-4
    assert network.rbm.product_means == pytest.approx([work / 1.5], rel=1e-3)
    solution = network.solve("brownian")
    low = solution.latency("low").as_is
    assert float(low.quantile(0.99)) == pytest.approx(math.log(100) * work / 0.75, rel=0.01)
    assert solution.latency("high").as_is.mean().value < 5


def test_the_approximation_of_priorities_covers_a_simulation():
    network = two_priorities(0.8, "preemptive")
    for route in "high", "low":
        latency = network.solve(rtol=0.05, budget=20).latency(route)
        assert latency.approximation.mean().covers(latency.mean().value)
        assert latency.approximation.quantile(0.99).covers(latency.quantile(0.99).value)


@pytest.mark.parametrize(
    "keys",
    [
        {"service": {"type": "lognormal", "mean": 1, "scv": 2}},
        {"service_mean": 1, "service_scv": 2},
        {"service": gamma(1, 2), "patience": 30},
        {"service": gamma(1, 2), "discipline": "sharing"},
    ],
)
def test_no_exponential_tail_is_lent_to_what_the_brownian_model_lacks(keys):
    latency = single(arrival_rate=1, servers=2, **keys).solve(rtol=0.2, budget=20).latency().as_is
    assert latency.quantile(0.9).error < math.inf == latency.quantile(1 - 1e-9).error


def test_an_approximation_is_refused_for_what_it_does_not_model():
    with pytest.raises(InputError, match="since station 's' has a capacity"):
        single(arrival_rate=1, service=gamma(1, 2), capacity=4).solve(
            "approximation"
        ).latency().mean()
