import copy
import math
import tomllib

import pytest

from stochflow.errors import InputError
from stochflow.settings import override
from stochflow_rbm.network import Call, Cycle, Lognormal, Network, Parallel, Route, Station, Users
from tests.rbm.network.support import from_tables

BASE = tomllib.loads("""
[stations.web]
arrival_rate = 1
service_mean = 0.1
routing = { cart = 0.5, db = 0.5 }
[stations.cart]
service_mean = 0.2
[stations.db]
service_mean = 0.3
""")


def changed(*changes):
    return from_tables(override(copy.deepcopy(BASE), changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            "stations.db.service_p99=5",
            "station 'db': there is no 'service_p99'; write service = { type = \"lognormal\", p50",
        ),
        (
            "stations.web.routing={ cart = 1, db = 1 }",
            'calls = [{ parallel = ["cart", "db"] }] in place of routing',
        ),
        ("stations.web.routing={ cart = 50, db = 50 }", "write 80% as 0.8"),
        ("stations.db.timeout=5", 'calls = [{ station = "db", timeout = 250'),
        ("stations.db.time_unit=ms", "goes at the top, above the first [table]"),
        ("stations.web.arrival_rate={ trace = [1, 3], unit = 'd' }", "unit is for a CSV file"),
        (
            "stations.web.arrival_rate={ trace = 'log.csv', time_unit = 'd' }",
            "say what the timestamps count in with unit",
        ),
        ("stations.db.threads=5", "write servers"),
        ("stations.db.mtbf=5", "time_to_failure and time_to_repair"),
        ("stations.db.service=1", "station 'db': service gives the whole distribution, so remove"),
        ("stations.db.service_mean={ type = 'gamma' }", "a distribution goes in service"),
        ("stations.db.service_mean=0", "station 'db': service_mean must be positive"),
        ("stations.db.discipline=lifo", "station 'db': unknown discipline 'lifo'"),
        ("stations.db.servers=4; stations.db.capacity=2", "for a queue of 2, set capacity = 6"),
        ("stations.db.when_full=block", "needs a capacity"),
        ("stations.db.discipline=sharing; stations.db.patience=2", "no job waits"),
        (
            "stations.db.servers={ every = 5, values = [1, 1.5] }",
            "each value of servers must be a whole",
        ),
        ("stations.web.arrival_gaps=2", "station 'web': arrival_gaps sets the rate too"),
        ("stations.web.arrival_rate=[1, 2]", "write a cycle as { every"),
        (
            "stations.web.arrival_rate={ values = [1, 2] }",
            "station 'web': arrival_rate lacks the key every",
        ),
        ("stations.web.arrival_rate={ every = 1, values = [1, -2] }", "values, row 2, must be"),
        ("stations.web.arrival_rate={ every = 1e-6, values = [1, 2] }", "changes so fast"),
        (
            "stations.web.arrival_rate={ rates = [1, 2], mean_durations = [1] }",
            "for each of the 2 rates",
        ),
        ("stations.web.arrival_rate={ type = 'gamma' }", "goes in arrival_gaps"),
        ("stations.web.arrival_rate={ trace = [3, 3] }", "two different timestamps"),
        ("stations.web.calls=['bd']", "station 'web': calls: unknown station 'bd'"),
        ("stations.web.calls=[['cart', 'db']]", "{ parallel = [...] }"),
        ("stations.web.calls={ db = 0.5 }", "for a choice by chance, use routing"),
        ("stations.web.calls=[{ parallel = ['db'], timeout = 1 }]", "belong to each call"),
        ("stations.web.calls=[{ station = 'db', retries = -1 }]", "retries must be a whole number"),
        (
            "stations.db.calls=['cart']; stations.cart.calls=['db']",
            "would wait for itself, in a deadlock",
        ),
        (
            "stations.web.routing={}; stations.web.calls=['cart']; "
            "stations.cart.routing={ db = 1 }",
            "a call returns to its caller",
        ),
        (
            "stations.web.calls=['db', 'db', 'db']",
            "station 'web' is overloaded: its load is 1 "
            "(1 visits per unit of time × 1 each with its calls",
        ),
        (
            "routes.a={ arrival_rate = 1, stations = ['db'], enter = 'db' }",
            "route 'a': give either stations",
        ),
        (
            "routes.a={ arrival_rate = 1, enter = 'db', routing = { db = 0.5 } }",
            "needs a row for each station",
        ),
        (
            "routes.a={ arrival_rate = 1, enter = 'db', routing = { web = { db = 1 } } }",
            "never reach",
        ),
        (
            "routes.a={ arrival_rate = 1, stations = ['db'], priority = 1 }",
            "no station heeds the priority",
        ),
        ("users.u={ count = 5, enter = 'web' }", "users 'u' lacks the key think"),
        (
            "users.u={ count = 1e9, think = 1, enter = 'web' }",
            "users 'u': count is 1,000,000,000, above the limit",
        ),
        (
            "users.u={ count = 5, think = 1, enter = 'db', routing = { db = { db = 1 } } }",
            "leave out the way back",
        ),
    ],
)
def test_a_mistake_is_named_with_the_way_to_say_what_was_meant(changes, message):
    with pytest.raises(InputError) as refusal:
        changed(*changes.split("; "))
    assert message in str(refusal.value)


def test_a_load_above_one_is_fine_where_something_bounds_the_queue():
    for bound in "capacity=5", "patience=5":
        assert changed("stations.db.service_mean=9", f"stations.db.{bound}").load[
            2
        ] == pytest.approx(4.5)


def test_a_route_may_have_its_own_routing_and_its_own_times():
    route = "{ arrival_rate = 0.1, enter = 'web', service = { db = 2 }, "
    route += "routing = { web = { db = 1 }, db = { db = 0.5 } } }"
    assert changed(f"routes.batch={route}").load == pytest.approx([0.11, 0.1, 0.15 + 0.4])


def test_cycles_of_different_lengths_share_their_shortest_period():
    network = changed(
        "stations.web.arrival_rate={ every = 60, values = [1, 2] }",
        "stations.db.servers={ every = 40, values = [1, 2] }",
    )
    assert network.flows.periods == (20, 12)


def test_python_says_what_a_file_says():
    calls = ["db", Parallel([Call("db", timeout=2, retries=1), "db"])]
    stations = {
        "web": Station(arrival_rate=Cycle(60, [1, 3]), servers=math.inf, service=0, calls=calls),
        "db": Station(servers=2, service=Lognormal(mean=0.1, scv=2), discipline="priority"),
    }
    network = Network(
        stations=stations,
        routes={"batch": Route(1, ["db"], 0.2, priority=2)},
        users={"staff": Users(1, 0.9, "db", priority=1)},
    )
    assert network.load == pytest.approx([0, (0.6 + 0.2 + 0.1) / 2])
    assert network.with_station("db", servers=3).with_traffic(2).load[1] == pytest.approx(1.7 / 3)
    assert network.flows.services[network.flows.sources[1].kind].scv == pytest.approx(2)


def test_new_names_keep_the_routing_and_the_routes():
    network = changed("routes.a={ arrival_rate = 1, stations = ['db'] }")
    assert network.replace(names=["x", "y", "z"]).load == pytest.approx(network.load)
