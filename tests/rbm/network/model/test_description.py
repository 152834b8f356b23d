import math

import numpy as np
import pytest

from stochflow.errors import InputError
from stochflow_rbm.network import Breakdowns, Network, Route

TANDEM = {
    "arrival_rates": [1, 0],
    "service_means": [0.5, 0.4],
    "routing": [[0, 1], [0, 0]],
    "names": ["web", "db"],
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"service_means": [0.5, 1.02]}, "station 'db' is overloaded: its load is 1.02.*2 servers"),
        ({"routing": [[0.5, 0.8], [0, 0]]}, "row of station 'web' sums to 1.3"),
        ({"routing": [[0, -0.1], [0, 0]]}, "from station 'web' to station 'db'"),
        ({"routing": [[0, math.nan], [0, 0]]}, "from station 'web' to station 'db'"),
        ({"routing": [[0, 1]]}, r"routing has shape \(1, 2\)"),
        ({"routing": [[0, 1], [0]]}, "routing must be 2 rows"),
        ({"routing": [[0, 1], [1, 0]]}, "never leave from station 'web', station 'db'.*closed"),
        ({"arrival_rates": [1, 0, 0]}, "arrival_rates has 3 entries, but needs 2"),
        ({"arrival_rates": [0, 0]}, "no outside arrivals"),
        ({"arrival_rates": 1}, "arrival_rates needs one entry for each"),
        ({"arrival_rates": np.array(1.0)}, "arrival_rates needs one entry for each"),
        ({"service_means": [0.5, 0]}, "station 'db': service_means must be positive"),
        ({"service_means": [0.5, None]}, "station 'db' is visited but has no service_mean"),
        ({"service_scv": [1, -1]}, "station 'db': service_scv"),
        ({"servers": [1.5, 1]}, "station 'web': servers must be a whole number"),
        ({"servers": 1e9}, "limit of 1,000,000"),
        ({"names": ["web", "web"]}, "distinct"),
        ({"routes": {"A": Route(0.1, ["web", "bd"])}}, "route 'A': unknown station 'bd'"),
        ({"routes": {"A": Route(0.1, [0, 1], [1, 2, 3])}}, "route 'A': service_means has 3"),
        ({"routes": {"A": Route(0.1, [])}}, "route 'A': stations must be a list"),
        ({"routes": {"A": [0, 1]}}, "routes must be a dict of Route"),
        ({"breakdowns": {"db": Breakdowns(0, 1)}}, "station 'db': time_to_failure"),
        ({"priorities": [1, 2]}, 'set discipline = "priority"'),
        ({"buffers": [5, 5]}, "capacity, which counts those in service"),
        ({"capacity": [5, 5]}, r"Station\(capacity="),
        ({"population": 10}, r"\[users.NAME\]"),
        ({"service_rates": [2, 2]}, "service_mean = 1 / rate"),
        ({"names": 2}, "names must be a list"),
        ({"routes": {1: Route(0.1, [0])}}, "names of the routes must be strings"),
        ({"server": 2}, "did you mean 'servers'"),
    ],
)
def test_a_bad_network_is_refused_by_naming_the_culprit(changes, message):
    with pytest.raises(InputError, match=message):
        Network(**TANDEM | changes)


def test_a_load_of_one_is_refused_although_it_rounds_below():
    assert 49 * (1 / 49) < 1
    with pytest.raises(InputError, match="station 0 is overloaded"):
        Network([49], [1 / 49], [[0]])


def test_a_row_that_sums_to_one_is_accepted_although_it_rounds_above():
    row = [0, 0.33, 0.56, 0.11]
    assert sum(row) > 1
    network = Network([1, 0, 0, 0], [0.5] * 4, [row, *[[0] * 4] * 3])
    assert network.load == pytest.approx([0.5, 0.165, 0.28, 0.055])


def test_one_service_mean_serves_all_stations():
    assert Network([1, 0], 0.4, [[0, 0.5], [0, 0]]).load == pytest.approx([0.4, 0.2])


def test_too_many_stations_are_refused():
    with pytest.raises(InputError, match="the limit is 1,000"):
        Network(0, [1] * 100_000)


def test_the_network_keeps_its_own_copy_of_the_arrays():
    rates = np.array([1.0, 0.0])
    network = Network(**TANDEM | {"arrival_rates": rates})
    rates[0] = 9
    assert network.replace(servers=2).load == pytest.approx([0.25, 0.2])


def test_routes_and_random_routing_add_their_loads():
    network = Network(**TANDEM, routes={"batch": Route(0.1, ["db", "web", "db"], [1, None, 2])})
    assert network.load == pytest.approx([0.55, 0.7])
    assert network.bottleneck == "db"


def test_breakdowns_give_the_moments_of_a_service_with_its_repairs():
    # A service of length 2 suffers Poisson(2/10) repairs of mean 3 and second moment 13.5.
    mean, variance = 2 + 0.2 * 3, 0.2 * 13.5
    network = Network([0.2], [2], service_scv=0, breakdowns={0: Breakdowns(10, 3, 0.5)})
    wait = 0.2 * (variance + mean**2) / (2 * (1 - 0.2 * mean))
    assert network.solve().mean_wait().covers([wait]).all()


@pytest.mark.parametrize(
    ("route", "message"),
    [
        (["db", "web"], "none goes on from 'db' to 'web'"),
        (["web", "bd"], "unknown station 'bd'"),
        ([0, 2], "no station 2"),
        ([-1], "no station -1"),
        ([], "at least one entry"),
        ("checkout", "unknown route or station 'checkout'"),
        (["db", ...], "no job arrives from outside"),
    ],
)
def test_a_route_that_no_job_takes_is_refused(route, message):
    with pytest.raises(InputError, match=message):
        Network(**TANDEM).solve().latency(route)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "simulaton"}, "did you mean 'simulation'"), ({"rtol": 0}, "rtol")],
)
def test_bad_options_are_refused_even_where_a_formula_needs_none(options, message):
    with pytest.raises(InputError, match=message):
        Network(**TANDEM).solve(**options)


def test_a_percentage_is_not_taken_for_a_quantile():
    with pytest.raises(InputError, match=r"as in 0\.99; got 99"):
        Network(**TANDEM).solve().latency().quantile(99)


@pytest.mark.parametrize("row", [np.float32([0, 0.2, 0.8, 0]), [0, 0.16667, 0.16667, 0.66667]])
def test_a_row_that_was_rounded_for_storage_sums_to_one(row):
    network = Network([1, 0, 0, 0], 0.1, [row, *[[0] * 4] * 3])
    assert network.load[1:].sum() == pytest.approx(0.1, rel=1e-12)


def test_routing_that_no_job_follows_is_refused():
    with pytest.raises(InputError, match="no job follows the routing of station 0"):
        Network(0, [1, 1], [[0.3, 0], [0, 0]], routes={"lot": Route(0.5, [0, 1])})
