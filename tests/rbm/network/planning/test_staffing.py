import itertools
import math

import numpy as np
import pytest

from stochflow.errors import AccuracyWarning, InputError
from stochflow_rbm.network import Network, Route
from tests.rbm.network.support import erlang_b, erlang_c, from_tables, gamma, gm1, gm1_decay, single


@pytest.mark.parametrize(("rate", "target"), [(12.8, 4.7), (12.8, 9), (950.5, 4.61)])
def test_the_fewest_servers_of_mmc_are_those_of_erlangs_formula(rate, target):
    def tail(servers):
        gap = servers - rate
        late = erlang_c(servers, rate) * (math.exp(-target) - math.exp(-gap * target)) / (gap - 1)
        return math.exp(-target) + late

    fewest = next(c for c in itertools.count(int(rate) + 1) if tail(c) <= 0.01)
    plan = Network([rate], [1], servers=2000).fewest_servers(target)
    assert plan.servers.tolist() == [fewest] and plan.certain
    assert plan.network.solve().latency().quantile(0.99).value == pytest.approx(plan.latency.value)


@pytest.mark.parametrize(("quantile", "target"), [(None, 4.2), (0.99, 14.6), (0.9, 8)])
def test_no_plan_with_fewer_servers_in_all_meets_the_target(quantile, target):
    network = Network([2.9, 0], [0.6, 3], [[0, 1], [0, 0]], servers=[2, 9])

    def latency(servers):
        law = network.replace(servers=servers).solve().latency()
        return float(law.mean() if quantile is None else law.quantile(quantile))

    plan = network.fewest_servers(target, quantile)
    fewer = int(plan.servers.sum()) - 1
    assert latency(plan.servers) <= target
    assert min(latency([c, fewer - c]) for c in range(2, fewer - 8)) > target


def test_only_the_named_stations_are_sized():
    network = Network([1, 0], [0.9, 0.5], [[0, 1], [0, 0]], servers=[1, 7], names=["web", "db"])
    assert network.fewest_servers(2, None, stations=["web"]).servers.tolist() == [2, 7]


def test_the_simulation_sizes_a_station_that_no_formula_covers():
    network, p99 = gm1(0.6, 4), math.log(100) / gm1_decay(0.6, 4)
    plans = [network.fewest_servers(f * p99, rtol=0.05, budget=20) for f in (0.9, 1.1)]
    assert [plan.servers[0] for plan in plans] == [2, 1]
    with pytest.warns(AccuracyWarning, match="one fewer might"):
        plan = network.fewest_servers(p99, rtol=0.1, budget=20)
    assert plan.servers[0] == 2 and not plan.certain


def test_the_highest_arrival_rate_of_mm1_has_a_closed_form():
    routes = {"A": Route(0.1, [0]), "B": Route(0.05, [0])}
    found = Network([0.1], [1], routes=routes).highest_arrival_rate(20)
    assert found.covers(1 - math.log(100) / 20) and found.meets(1e-5)


def test_the_highest_arrival_rate_covers_the_truth_where_it_is_simulated():
    target = math.log(100) / gm1_decay(0.6, 0.5)
    found = gm1(0.2, 0.5).highest_arrival_rate(target, rtol=0.05, budget=20)
    assert found.covers(0.6) and found.meets(0.05)


@pytest.mark.parametrize("search", [Network.fewest_servers, Network.highest_arrival_rate])
def test_a_target_below_the_service_time_is_refused_with_the_best_possible(search):
    with pytest.raises(InputError, match=r"out of reach.*4\.605"):
        search(Network([0.5], [1]), 4)


def test_a_pure_delay_cannot_be_sized():
    with pytest.raises(InputError, match="station '0' is a pure delay"):
        Network([1], [1], servers=np.inf).fewest_servers(9, stations=[0])


def overloaded(**keys):
    return from_tables({"stations": {"s": keys}, "target": {}})


def test_the_agents_for_a_service_level_are_those_of_erlang_c():
    fewest = next(
        c for c in itertools.count(11) if erlang_c(c, 10) * math.exp(-(c - 10) / 9) <= 0.2
    )
    plan = overloaded(arrival_rate=10 / 3, service=3).fewest_servers(wait=1 / 3, quantile=0.8)
    assert plan.servers.tolist() == [fewest] == [14] and plan.certain
    assert plan.wait.covers(1 - erlang_c(14, 10) * math.exp(-4 / 9))


@pytest.mark.parametrize("lost", [0.01, 0.5])
def test_the_lines_for_a_loss_are_those_of_erlang_b(lost):
    plan = single(arrival_rate=40, service=1, servers=3, capacity=3).fewest_servers(lost=lost)
    assert plan.servers[0] == next(c for c in itertools.count(1) if erlang_b(c, 40) <= lost)
    assert plan.network.stations["s"].capacity == plan.servers[0]


def test_the_highest_rate_for_a_loss_may_be_above_load_one():
    found = single(arrival_rate=0.1, service=1, capacity=1).highest_arrival_rate(lost=0.75)
    assert found.covers(3) and found.meets(1e-4)


def test_a_latency_is_not_met_by_turning_the_jobs_away():
    plan = single(arrival_rate=10, service=1, patience=0.01).fewest_servers(5)
    assert plan.lost.value <= 0.01 and plan.servers[0] > 15


def test_threads_are_sized_for_the_time_that_their_calls_hold_them():
    stations = {
        "api": {"arrival_rate": 3, "service": 0, "calls": ["db"]},
        "db": {"servers": math.inf, "service": 1},
    }
    network = from_tables({"stations": stations, "target": {}})
    assert erlang_c(5, 3) / 2 > 0.08 > erlang_c(6, 3) / 3
    assert network.fewest_servers(wait=0.08, quantile=None, budget=20).servers.tolist() == [
        6,
        math.inf,
    ]


@pytest.mark.filterwarnings("ignore::stochflow.errors.AccuracyWarning")
def test_long_periods_are_each_staffed_as_by_erlang_c():
    rates = [2, 7.5, 4, 0]
    network = overloaded(arrival_rate={"every": 300, "values": rates}, service=1)
    plan = network.fewest_servers(wait=0, quantile=0.7, rtol=0.05, budget=20)
    fewest = [
        next(c for c in itertools.count(int(r) + 1) if erlang_c(c, r) <= 0.3) for r in rates[:3]
    ]
    assert plan.servers[:, 0].tolist() == [*fewest, 1]
    assert plan.network.solve().service_level("s", 0, period=1).value > 0.7
    assert network.fewest_servers(
        wait=0, quantile=0.7, by_period=False, budget=20
    ).servers.shape == (1,)


@pytest.mark.filterwarnings("ignore::stochflow.errors.AccuracyWarning")
@pytest.mark.parametrize(
    ("arrivals", "shifts", "rates"),
    [
        (2, [4, 5], [2, 2]),
        ({"every": 200, "values": [2, 4]}, [6, 7], [2, 2, 4, 4]),
        ({"every": 100, "values": [2, 4]}, [6, 7, 8], [2, 4] * 3),
    ],
)
def test_shifts_may_have_other_periods_than_the_arrivals(arrivals, shifts, rates):
    network = single(arrival_rate=arrivals, service=1, servers={"every": 100, "values": shifts})
    target = {"wait": 0, "quantile": 0.65, "rtol": 0.1}
    plan = network.fewest_servers(**target)
    fewest = [next(c for c in itertools.count(r + 1) if erlang_c(c, r) <= 0.35) for r in rates]
    assert plan.servers[:, 0].tolist() == fewest
    assert network.highest_arrival_rate(**target).value > np.mean(rates)


def test_no_rate_meets_a_target_in_a_period_without_servers():
    network = single(
        arrival_rate={"every": 10, "values": [0.1, 0.2]},
        service=1,
        patience=1,
        servers={"every": 10, "values": [2, 0]},
    )
    with pytest.raises(InputError, match="no arrival rate is sure to meet the target"):
        network.highest_arrival_rate(wait=0.1, quantile=0.8, rtol=0.1, budget=2)


def test_a_plan_is_certain_only_if_it_holds_for_all_three_families():
    # With one server, p99 is 22.95 for gamma times and 31.6 for lognormal ones.
    moments, named = (
        single(arrival_rate=0.5, service_mean=1, service_scv=4),
        single(arrival_rate=0.5, service=gamma(1, 4)),
    )
    with pytest.warns(AccuracyWarning, match="name the distributions"):
        plan = moments.fewest_servers(25)
    assert plan.servers[0] == 1 and not plan.certain
    assert named.fewest_servers(25).certain and moments.fewest_servers(35).certain


def test_the_highest_rate_covers_the_other_families():
    found = single(arrival_rate=0.1, service_mean=1, service_scv=4).highest_arrival_rate(31.57)
    assert found.value > 0.6 and found.covers(0.5)  # The lognormal's p99 at rate 0.5 is 31.57.
