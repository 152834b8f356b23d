import itertools
import math

import numpy as np
import pytest

from stochflow.errors import AccuracyWarning, InputError
from stochflow_rbm.network import Network, Route
from tests.rbm.network.test_formulas import erlang_c
from tests.rbm.network.test_simulation import gm1_decay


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
    network, p99 = Network([0.6], [1], arrival_scv=4), math.log(100) / gm1_decay(0.6, 4)
    plans = [network.fewest_servers(f * p99, rtol=0.05, budget=600) for f in (0.9, 1.1)]
    assert [plan.servers[0] for plan in plans] == [2, 1]
    with pytest.warns(AccuracyWarning, match="one fewer might"):
        plan = network.fewest_servers(p99, rtol=0.1, budget=600)
    assert plan.servers[0] == 2 and not plan.certain


def test_the_highest_arrival_rate_of_mm1_has_a_closed_form():
    routes = {"A": Route(0.1, [0]), "B": Route(0.05, [0])}
    found = Network([0.1], [1], routes=routes).highest_arrival_rate(20)
    assert found.covers(1 - math.log(100) / 20) and found.meets(1e-5)


def test_the_highest_arrival_rate_covers_the_truth_where_it_is_simulated():
    target = math.log(100) / gm1_decay(0.6, 0.5)
    found = Network([0.2], [1], arrival_scv=0.5).highest_arrival_rate(target, rtol=0.05, budget=600)
    assert found.covers(0.6) and found.meets(0.05)


@pytest.mark.parametrize("search", [Network.fewest_servers, Network.highest_arrival_rate])
def test_a_target_below_the_service_time_is_refused_with_the_best_possible(search):
    with pytest.raises(InputError, match=r"out of reach.*4\.605"):
        search(Network([0.5], [1]), 4)


def test_a_pure_delay_cannot_be_sized():
    with pytest.raises(InputError, match="station '0' is a pure delay"):
        Network([1], [1], servers=np.inf).fewest_servers(9, stations=[0])
