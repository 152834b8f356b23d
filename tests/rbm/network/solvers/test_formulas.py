import math

import numpy as np
import pytest
from scipy import integrate, stats

from stochflow.errors import InputError
from stochflow_rbm.network import Breakdowns, Network, Route
from tests.rbm.network import references
from tests.rbm.network.support import (
    AMPLE,
    answer,
    erlang_b,
    erlang_c,
    from_tables,
    gamma,
    series,
    single,
)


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
        (
            series(1, [0.7, 3, 0.6], servers=[1, math.inf, 1], service_scv=[1, 0, 1]).with_station(
                2, service=gamma(0.6, 2.5)
            ),
            None,
        ),
        (
            Network([1, 0, 0.2], 0.7, FORK)
            .with_station(1, service=gamma(2, 0.3))
            .with_station(2, service=gamma(0.8, 3)),
            None,
        ),
        (single(arrival_rate=0.2, service={"type": "uniform", "low": 1, "high": 5}), None),
        (single(arrival_rate=0.3, service={"samples": [0.5, 0.5, 1, 6]}), None),
        (single(arrival_rate=0.5, service={"type": "weibull", "mean": 1, "scv": 2}), None),
        (
            single(
                arrival_rate=0.5,
                service={"type": "mixture", "weights": [3, 1], "parts": [0.5, gamma(3, 0.5)]},
            ),
            None,
        ),
        (
            single(
                arrival_rate=0.5,
                service=gamma(1, 0),
                time_to_failure=20,
                time_to_repair=gamma(3, 0.5),
            ),
            None,
        ),
        (single(arrival_rate=5, servers=4, service=1, patience=2, capacity=12), None),
        (Network([1, 0, 0], [0.7, 1.4, 0.7], DETOUR), [1, 2]),
        (Network([0.4], [2], [[0.5]], servers=2), [0]),
    ],
)
def test_a_law_that_is_called_exact_agrees_with_the_simulation(network, route):
    exact = network.solve().latency(route)
    simulated = network.solve("simulation", rtol=0.05, budget=20, routes=[route]).latency(route)
    assert (exact.method, simulated.method) == ("formula", "simulation")
    levels = [0.1, 0.5, 0.9, 0.99]
    found, truth = simulated.quantile(levels), exact.quantile(levels)
    assert (abs(found.value - truth.value) <= found.error + truth.error).all()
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


def test_breakdowns_are_real_failures_and_not_a_gamma_time_with_their_moments():
    # 160.87918 is from Pollaczek and Khinchine's transform with the completion time.
    press = Network([0.03], [10], service_scv=0, breakdowns={0: Breakdowns(2000, 120)})
    latency = press.solve().latency()
    assert float(latency.quantile(0.99)) == pytest.approx(160.87918, rel=1e-7)
    assert latency.exact and not latency.rests_on_moments


def test_the_lattice_encloses_the_law_that_a_transform_gives():
    by_transform = single(arrival_rate=0.8, service=gamma(1, 3)).solve()
    on_lattice = single(arrival_rate=0.8, service=stats.gamma(1 / 3, scale=3)).solve()
    levels, times = [0.1, 0.5, 0.99, 0.99999], [0, 0.01, 3, 100]
    for law in lambda s: s.latency(), lambda s: s.wait("s"):
        found = law(on_lattice).quantile(levels)
        assert (
            found.covers(law(by_transform).quantile(levels).value).all()
            and found.meets(0.005).all()
        )
        assert law(on_lattice).tail(times).value == pytest.approx(
            law(by_transform).tail(times).value, rel=2e-3
        )
    assert on_lattice.visits == 0


def test_the_far_tail_of_a_pareto_service_is_that_of_one_long_residual():
    # P(wait > t) ~ ρ / (1 − ρ) × P(residual > t) (Pakes 1975), here with α = 1.5 and minimum 1.
    solution = single(arrival_rate=0.1, service=stats.pareto(1.5)).solve()
    assert float(solution.wait("s").tail(1e8)) == pytest.approx(0.3 / 0.7 * 1e-4 / 1.5, rel=0.01)
    assert solution.wait("s").mean().value == math.inf


def test_a_rare_slow_call_does_not_lift_the_p99_of_measured_times():
    service = {"samples": [10] * 199 + [1000]}
    assert single(arrival_rate=1e-4, service=service).solve().latency().quantile(0.99).covers(10)


def test_erlang_c_gives_the_service_level():
    solution = single(arrival_rate=10 / 3, servers=14, service=3).solve()
    late = erlang_c(14, 10) * math.exp(-4 / 9)
    assert solution.wait("s").tail(1 / 3).covers(late)
    assert solution.service_level("s", 1 / 3).covers(1 - late)


def test_erlang_b_holds_for_any_service():
    service = {"type": "lognormal", "p50": 1, "p99": 9}
    network = single(arrival_rate=7, servers=14, capacity=14, service=service)
    solution = network.solve("formulas")
    assert solution.lost().covers(erlang_b(14, 7 * network.service_means[0]))
    assert solution.latency().quantile([0.5, 0.99]).value == pytest.approx([1, 9])


def test_with_patience_equal_to_the_service_the_jobs_present_are_poisson():
    solution = single(arrival_rate=60, servers=50, service=1, patience=1).solve("formulas")
    waiting = stats.poisson(60).expect(lambda n: np.maximum(n - 50, 0), lb=50, ub=300)
    assert solution.mean_present().covers(60) and solution.lost().covers(waiting / 60)
    assert solution.throughput().covers(60 - waiting)
    wait = solution.wait("s")
    t = np.linspace(0, 1.5, 301)
    assert integrate.simpson(wait.tail(t).value, x=t) == pytest.approx(float(wait.mean()), rel=1e-5)


def test_an_overloaded_finite_queue_has_a_geometric_law():
    chances = 1.5 ** np.arange(6) / (1.5 ** np.arange(6)).sum()
    solution = single(arrival_rate=1.5, service=1, capacity=5).solve("formulas")
    assert solution.lost().covers(chances[-1]) and solution.load == pytest.approx(1 - chances[0])
    assert solution.latency().mean().covers(chances @ np.arange(6) / (1.5 * (1 - chances[-1])))


@pytest.mark.parametrize("family", [references.cobham, references.closed_sharing])
@pytest.mark.parametrize("seed", range(5))
def test_priorities_and_closed_populations_have_exact_means(family, seed):
    file, truths = family(np.random.default_rng(seed))
    solution = from_tables(file).solve("formulas")
    for call in (call for call in truths if "tail" not in call):
        assert float(answer(solution, call)) == pytest.approx(truths[call], rel=1e-7)


def test_thousands_of_users_at_many_servers_keep_their_digits():
    # At saturation the throughput is that of the servers, and Little's law gives the latency.
    users = {"u": {"count": 5000, "think": 10, "enter": "s"}}
    solution = from_tables(
        {"users": users, "stations": {"s": {"servers": 200, "service": 1}}}
    ).solve()
    assert solution.throughput().covers(200) and solution.latency().mean().covers(15)


def test_shared_servers_slow_every_job_by_the_same_factor():
    routes = {
        name: {"arrival_rate": 0.5, "stations": ["s"], "service": gamma(mean, 3)}
        for name, mean in (("a", 1), ("b", 3))
    }
    network = from_tables(
        {"stations": {"s": {"servers": 3, "discipline": "sharing"}}, "routes": routes}
    )
    for solution in network.solve("formulas"), network.solve("simulation", rtol=0.05, **AMPLE):
        assert solution.latency("b").mean().covers(3 * (1 + erlang_c(3, 2)))
        assert solution.mean_wait().value == 0


def test_formulas_alone_refuse_what_is_no_theorem():
    with pytest.raises(InputError, match='cannot give the mean of all jobs; use method = "auto"'):
        series(1, [1.4], service_scv=0, servers=2).solve("formulas").latency().mean()
