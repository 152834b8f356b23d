import math

import numpy as np
import pytest
from scipy import stats

from stochflow_rbm.network import Network, Route


def series(rate, means, **options):
    return Network(np.eye(len(means))[0] * rate, means, np.eye(len(means), k=1), **options)


def erlang_c(servers, busy):
    blocked = 1.0
    for n in range(1, servers + 1):
        blocked = busy * blocked / (n + busy * blocked)
    return blocked / (1 - busy / servers * (1 - blocked))


@pytest.mark.parametrize(("load", "p99"), [(0.3, 6.58), (0.5, 9.21)])
def test_the_latency_of_mm1_is_exponential_at_any_load(load, p99):
    solution = Network([load], [1], [[0]]).solve()
    found = solution.latency([0]).quantile(0.99)
    assert found.value == pytest.approx(p99, abs=0.005)
    assert found.covers(math.log(100) / (1 - load)) and found.meets(1e-6)
    assert solution.visits == 0


@pytest.mark.parametrize(("servers", "load"), [(16, 0.8), (3, 0.2), (5000, 0.99)])
def test_the_latency_of_mmc_follows_erlang(servers, load):
    t, gap, delayed = (
        np.array([0.1, 1, 5, 40]),
        servers * (1 - load),
        erlang_c(servers, servers * load),
    )
    tail = np.exp(-t) + delayed * (np.exp(-t) - np.exp(-gap * t)) / (gap - 1)
    latency = Network([servers * load], [1], servers=servers).solve().latency()
    assert latency.tail(t).value == pytest.approx(tail, rel=1e-6, abs=0)
    assert latency.mean().covers(1 + delayed / gap)


def test_sixteen_servers_are_not_one_fast_one():
    latency = Network([12.8], [1], [[0]], servers=16).solve().latency([0])
    assert float(latency.quantile(0.99)) == pytest.approx(4.73, abs=0.005)


def test_md1_tells_the_jobs_waiting_from_those_present():
    solution = Network([0.5], [1], [[0]], service_scv=0).solve()
    assert solution.mean_waiting().value == pytest.approx([0.25])
    assert solution.mean_present().value == pytest.approx([0.75])
    assert solution.mean_wait().value == pytest.approx([0.5])


def test_the_latency_of_md1_has_an_atom_and_follows_erlangs_sum():
    def waits_at_most(x):
        terms = [
            (0.5 * (k - x)) ** k / math.factorial(k) * math.exp(0.5 * (x - k))
            for k in range(int(x) + 1)
        ]
        return 0.5 * sum(terms)

    latency = Network([0.5], [1], service_scv=0).solve().latency()
    t = [1, 1.5, 2, 3.7, 6]
    assert latency.tail(t).covers([1 - waits_at_most(x - 1) for x in t]).all()
    assert latency.tail([-1, 0, 0.99]).value.tolist() == [1, 1, 1]
    assert float(latency.quantile(0.3)) == 1


def test_the_mean_wait_of_mg1_with_two_products_is_pollaczek_and_khinchines():
    routes = {"small": Route(0.5, [0], 0.4, 4), "large": Route(0.1, [0], 5, 0)}
    solution = Network(0, [None], routes=routes).solve()
    wait = (0.5 * 0.16 * 5 + 0.1 * 25) / (2 * (1 - 0.7))
    assert solution.latency("small").mean().value == pytest.approx(wait + 0.4)
    assert solution.latency("large").mean().value == pytest.approx(wait + 5)


def test_the_means_of_a_jackson_network_need_no_simulation():
    routing = np.array([[0.1, 0.6, 0.2], [0.3, 0, 0.5], [0.2, 0.1, 0]])
    means, rates = np.array([0.3, 1.0, 4.0]), np.linalg.solve(np.eye(3) - routing.T, [1, 0.2, 0])
    busy = rates * means
    waiting = [
        busy[0] ** 2 / (1 - busy[0]),
        erlang_c(2, busy[1]) * busy[1] / (2 - busy[1]),
        0,
    ]
    solution = Network([1, 0.2, 0], means, routing, 1, [1, 1, 3], [1, 2, math.inf]).solve()
    assert solution.mean_present().value == pytest.approx(busy + waiting, rel=1e-12)
    assert solution.visits == 0


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_three_stations_at_load_099_match_their_closed_form_at_one_in_a_million(unit):
    latency = series(0.99 / unit, [unit] * 3).solve().latency([0, 1, 2])
    law = stats.gamma(3, scale=100 * unit)
    tail, quantile = latency.tail(law.isf(1e-6)), latency.quantile(1 - 1e-6)
    assert tail.covers(1e-6) and tail.meets(1e-5)
    assert quantile.covers(law.isf(1e-6)) and quantile.meets(1e-5)


def test_unequal_stations_in_series_add_independent_exponentials():
    rates, t = 1 / np.array([0.99, 0.5, 0.9]) - 1, np.array([1, 100, 1400.0])
    tail = sum(np.exp(-r * t) * np.prod([s / (s - r) for s in rates if s != r]) for r in rates)
    found = series(1, [0.99, 0.5, 0.9]).solve().latency().tail(t)
    assert found.value == pytest.approx(tail, rel=1e-6)


def test_pure_delays_add_their_own_times():
    network = series(5, [2, 2, 1], service_scv=[0.5, 0.5, 0], servers=math.inf)
    assert network.bottleneck is None
    assert network.solve().latency().tail(9).covers(stats.gamma(4).sf(8))


def test_a_constant_latency_survives_rounding_in_the_shares_of_its_paths():
    latency = (
        Network([0.1, 0.2, 0.7, 0.3], [2] * 4, service_scv=0, servers=math.inf).solve().latency()
    )
    assert latency.quantile([0.01, 0.99]).value == pytest.approx([2, 2])
    assert latency.as_is.tail([1.9, 2.1]).covers([1, 0]).all()


DETOUR = [[0, 0.5, 0.5], [0, 0, 1], [0, 0, 0]]
FORK = [[0, 0.3, 0.6], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("network", "route"),
    [
        (series(1, [1.5, 0.7, 2.2], servers=[2, 1, 3]), None),
        (series(1, [0.7, 3, 0.6], servers=[1, math.inf, 1], service_scv=[1, 0, 2.5]), None),
        (Network([1, 0, 0.2], [0.7, 2, 0.8], FORK, service_scv=[1, 0.3, 3]), None),
        (Network([1, 0, 0], [0.7, 1.4, 0.7], DETOUR), [1, 2]),
        (Network([0.4], [2], [[0.5]], servers=2), [0]),
    ],
)
def test_a_law_that_is_called_exact_agrees_with_the_simulation(network, route):
    exact = network.solve().latency(route)
    simulated = network.solve("simulation", rtol=0.03, budget=600, routes=[route]).latency(route)
    assert (exact.method, simulated.method) == ("formula", "simulation")
    levels = [0.1, 0.5, 0.9, 0.99]
    assert simulated.quantile(levels).covers(exact.quantile(levels).value).all()
    assert simulated.mean().covers(exact.mean().value)


@pytest.mark.parametrize(
    ("network", "route"),
    [
        (Network([1, 0, 0], [0.7, 1.4, 0.7], DETOUR), [0, 1, 2]),
        (series(1, [0.7, 1.4, 0.7], servers=[1, 2, 1]), None),
        (series(1, [0.7, 1.4, 0.7], servers=[1, math.inf, 1]), None),
        (Network([0.4], [1], [[0.5]]), None),
        (series(1, [0.7, 0.7], service_scv=[2, 1]), [1]),
        (series(1, [1.4], service_scv=2, servers=2), None),
        (series(1, [0.7], arrival_scv=2), None),
        (Network(0, [1], routes={"A": Route(0.2, [0, 0], [1, 2])}), [0]),
    ],
)
def test_overtaking_and_other_streams_than_poisson_have_no_exact_law(network, route):
    assert not network.solve("approximation").latency(route).exact
