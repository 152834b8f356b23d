import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stochflow.cli.main import main
from stochflow_rbm.network import Network, examples

TANDEM = """
time_unit = "s"

[stations.web]
arrival_rate = 1.0
service_mean = 0.5
routing = { db = 1 }

[stations.db]
service_mean = 0.75
"""


@pytest.fixture
def rbm(tmp_path, monkeypatch, capsys):
    """Runs `stochflow rbm` on a text, and returns the exit status, the output and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "net.toml").write_bytes(text.encode())
        with pytest.raises(SystemExit) as ended:
            main(["rbm", "net.toml", *options])
        return ended.value.code, *capsys.readouterr()

    return run


def tandem_tail(t):
    return 1.5 * math.exp(-t / 3) - 0.5 * math.exp(-t)


def test_the_report_has_units_the_bottleneck_and_a_plot(rbm, tmp_path):
    status, out, _ = rbm(TANDEM, "--tail", "10", "--out", "answer")
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert "mean wait (s)" in out and "latency (s)" in out
    assert "The bottleneck is 'db', at load 0.75." in out
    assert ["db", "1", "1", "0.75", "2.25", "3", "2.25"] in lines
    assert lines[-1][:3] == ["all", "jobs", "4"] and lines[-1][-2] == f"{tandem_tail(10):.5g}"
    assert (tmp_path / "answer/latency.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "answer/network.json").read_text())["bottleneck"] == "db"
    status, _, err = rbm(TANDEM, "--out", "answer")
    assert status == 2 and "will not be overwritten" in err


def test_json_follows_set_and_answers_the_target(rbm):
    text = TANDEM.replace("0.75", "0.1") + '[target]\nlatency = 3\nquantile = "mean"\n'
    options = "--json", "--set", "stations.db.service_mean=0.75", "--quantile", "0.999"
    found = json.loads(rbm(text, *options)[1])
    (quantile,) = found["latencies"][0]["quantiles"]
    assert tandem_tail(quantile["value"]) == pytest.approx(0.001)
    assert found["target"]["met"] is False
    assert found["target"]["fewest_servers"]["servers"] == {"web": 1, "db": 2}
    rate = found["target"]["highest_arrival_rate"]["value"]
    assert 1 / (2 - rate) + 1 / (4 / 3 - rate) == pytest.approx(3, rel=1e-5)


def test_a_target_out_of_reach_keeps_the_rest_of_the_report(rbm):
    status, out, _ = rbm(TANDEM + "[target]\nlatency = 1\n")
    assert status == 0 and "bottleneck" in out and out.count("out of reach") == 2


def test_a_file_as_people_type_it_gives_the_same_answer(rbm):
    typed = TANDEM.replace("service_mean", "Service-Mean").replace("{ db", "{ DB")
    typed = "\ufeff" + typed.replace("1.0", "1\nservers = 1.0").replace("\n", "\r\n")
    assert rbm(typed, "--json")[1] == rbm(TANDEM, "--json")[1]


def test_the_file_may_list_tails_and_quantiles_and_the_options_override_them(rbm):
    text = "tails = [2, 10]\nquantiles = 0.9\n" + TANDEM
    (found,) = json.loads(rbm(text, "--json")[1])["latencies"]
    assert [row["value"] for row in found["tails"]] == pytest.approx([*map(tandem_tail, (2, 10))])
    assert [tandem_tail(row["value"]) for row in found["quantiles"]] == pytest.approx([0.1])
    (found,) = json.loads(rbm(text, "--json", "--tail", "3")[1])["latencies"]
    assert [row["t"] for row in found["tails"]] == [3]


@pytest.mark.filterwarnings("always::stochflow.errors.AccuracyWarning")
def test_answers_that_miss_rtol_share_one_warning(rbm):
    options = "--method", "approximation", "--set", "stations.web.arrival_scv=2"
    status, out, err = rbm(TANDEM, *options)
    assert status == 0 and "approximation" in out
    assert err.count("warning:") == 1 and "miss rtol" in err


def test_long_routes_and_many_of_them_fit_in_the_plot():
    names = [f"authentication-service-{k}" for k in range(14)]
    solution = Network(np.eye(14)[0], 0.5, np.eye(14, k=1), names=names).solve()
    first, *others = (solution.latency(names[: 14 - n]) for n in range(14))
    figure = first.plot(*others)
    figure.draw_without_rendering()
    legend, axes = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert figure.bbox.contains(*legend.min) and figure.bbox.contains(*legend.max)
    assert not legend.overlaps(axes) and axes.width > 0.4 * figure.bbox.width
    assert figure.legends[0].get_title().get_text() == "the first 12 of 14"


def test_formulas_load_no_compiler_and_nothing_loads_torch():
    script = """
import sys
from stochflow_rbm import Network
Network(0.5, 1).solve().latency().quantile(0.99)
assert "numba" not in sys.modules
line = Network([0.7, 0], 1, [[0, 1], [0, 0]], arrival_scv=0)
latency = line.solve(rtol=0.2, budget=20).latency()
latency.plot()
assert 1e-4 < latency.reach < 1
line.solve("tensor").latency().approximation.mean()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_name_with_dollars_stays_text(rbm):
    text = 'report = [["$\\\\x$"]]\n[stations."$\\\\x$"]\narrival_rate = 0.5\nservice_mean = 1'
    status, out, _ = rbm(text)
    assert status == 0 and "$\\x$" in out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stations.db.service_mean=1.02", "station 'db' is overloaded: its load is 1.02"),
        ("stations.web.routing.web=0.3", "row of station 'web' sums to 1.3"),
        ("stations.web.routing={ dbb = 1 }", "'web' routes to the unknown station 'dbb'; did you"),
        ("stations.web.routing={ db = 0.5, DB = 0.5 }", "routes to 'db' twice"),
        ("stations.web.routing.db=80%", "the routing to 'db' must be a finite number"),
        ("stations.web.routing=db", "routing must be a table"),
        ("stations.dbb.servers=2", "nothing leads to station 'dbb'"),
        ("stations.db.service_time=1", "did you mean 'service"),
        ("stations.db.service_mean=5ms", "station 'db': service_mean must be a finite number"),
        ("stations.db.priority=1", "station 'db': there is no 'priority'; set discipline"),
        ("stations.db.queue_size=10", "capacity, which counts those in service"),
        ("population=10", "[users.NAME]"),
        ("sweep.servers=[1, 2]", "a whole path"),
        ("sweep.stations.db.servers=2", "must be a list of values"),
        ("sweep.stations.db.servers=[1, 0]", "sweep at 0: station 'db': servers"),
        ("target={ p99 = 5 }", "latency = 5 with quantile = 0.99"),
        ("target={ wait = 5 }", "wait needs its station, as in at = 'db'"),
        ("target={ lost = 5 }", "as 0.01 is for 1%"),
        ("target={ quantile = 0.9 }", "give a bound as latency, wait or lost"),
        ("stations.db.time_to_failure=10", "station 'db' lacks the key time_to_repair"),
        ("stations=[1]", "[stations.NAME]"),
        ("routes.A.stations=['web']", "route 'A' lacks the key arrival_rate"),
        ("target={ latency = 5, quantile = 99 }", "target: quantile must lie between 0 and 1"),
        ("target={ latency = 5, stations = ['bd'] }", "unknown station 'bd'"),
        ("report=[['db', 'web']]", "no job takes the route"),
        ("report=['web', 'db']", 'report = [["web", "db"]]'),
        ("stations.db.service_rate=2", "service_mean = 1 / rate"),
        ("stations.db.service_cv=2", "(standard deviation / mean)²"),
        ("stations.db.routing={ exit = 1 }", "Jobs that are not routed leave"),
        ("target={ latency = 5, quantile = 'p99' }", "as 0.99 does for p99"),
        ("quantiles=[99]", "between 0 and 1"),
        ("rtol=-1", "rtol must be positive"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(rbm, tmp_path, change, message):
    status, out, err = rbm(TANDEM, "--set", change)
    assert (status, out) == (2, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["net.toml"]


def test_the_web_service_needs_a_third_database_server(rbm):
    options = "--json", "--set", "rtol=0.3", "--set", "budget=20"
    found = json.loads(rbm(examples.WEB_SERVICE.read_text(), *options)[1])
    assert found["stations"]["web"]["visit_rate"] == pytest.approx(0.2 / (1 - 0.42 * 0.05))
    assert found["stations"]["backoff"]["servers"] is None
    assert found["target"]["met"] is False
    assert found["target"]["fewest_servers"]["servers"] == {"web": 4, "cache": 1, "db": 3}


def test_the_reentrant_line_counts_every_visit_and_the_repairs():
    line = Network.read("reentrant-line")
    assert line.active_routes == ["logic", "memory"]
    assert line.load[0] == pytest.approx((0.3 * 3.6 + 0.25 * 2) * 43 / 40 / 2)


def test_a_model_with_only_two_moments_says_so_in_the_table_the_json_and_the_plot(rbm):
    text = "[stations.s]\narrival_rate = 0.5\nservice_mean = 1\nservice_scv = 4\n"
    assert "Naming the distribution narrows them" in " ".join(rbm(text, "--json")[1].split())
    (law,) = json.loads(rbm(text, "--json")[1])["latencies"]
    assert law["rests_on_moments"] and law["mean"]["error"] < 1e-6
    # An independent simulation with lognormal times gave 31.64 ± 0.08.
    assert law["quantiles"][2]["value"] == pytest.approx(22.953, abs=1e-3)
    assert law["quantiles"][2]["error"] == pytest.approx(31.64 - 22.953, abs=0.25)
    figure = Network(0.5, 1, service_scv=4).solve().latency().plot(target=(25, 0.99))
    assert "Naming the distribution" in figure.get_supxlabel()
    assert "target: p99 ≤ 25" in [entry.get_text() for entry in figure.legends[0].get_texts()]
    assert [label.get_text() for label in figure.axes[0].texts] == ["p50", "p95", "p99"]


def test_an_overloaded_file_with_a_target_is_sized(rbm):
    text = "[stations.agents]\narrival_rate = 3.3333333\nservice = 3\n"
    text += "[target]\nwait = 0.3333\nquantile = 0.8\n"
    status, out, _ = rbm(text)
    assert status == 0 and "agents 14 (now 1)" in out and "is overloaded" in out
    assert "80% served at agents within 0.3333" in out and "The tables are for the fewest" in out


def test_a_sweep_gives_a_row_for_each_point_and_set_ends_it(rbm, tmp_path):
    text = (
        TANDEM
        + '[sweep]\n"stations.web.arrival_rate" = [0.5, 1, 1.5]\n'
        + '[target]\nlatency = 3\nquantile = "mean"\n'
    )
    status, out, _ = rbm(text, "--out", "answer")
    points = json.loads((tmp_path / "answer/network.json").read_text())["sweep"]
    assert status == 0 and "overloaded" in out and (tmp_path / "answer/sweep.png").exists()
    assert [p["mean"]["value"] for p in points[:2]] == pytest.approx([1 / 1.5 + 1.2, 4])
    assert [p.get("met") for p in points] == [True, False, None]
    assert "sweep" not in json.loads(rbm(text, "--json", "--set", "stations.web.arrival_rate=1")[1])


def test_a_cycle_is_reported_by_period(rbm, tmp_path):
    text = "rtol = 0.1\n[stations.s]\nservice = 1\n"
    text += "arrival_rate = { every = 2000, values = [0.2, 0, 0.5] }\n"
    status, out, _ = rbm(text, "--out", "answer")
    rows = json.loads((tmp_path / "answer/network.json").read_text())["periods"]
    assert status == 0 and "mean latency" in out and (tmp_path / "answer/periods.png").exists()
    assert [row["period"] for row in rows] == [0, 2]
    for row, truth in zip(rows, [1.25, 2], strict=True):
        assert abs(row["mean"]["value"] - truth) < row["mean"]["error"]


def test_the_drawing_shows_every_station_with_its_load():
    figure = Network.read("microservices").plot()
    labels = [label.get_text() for label in figure.axes[0].texts]
    assert "db\n3 servers, 70%" in labels and len(labels) == 5
    assert sum(patch.get_linestyle() == "--" for patch in figure.axes[0].patches) == 4


@pytest.mark.filterwarnings("ignore::stochflow.errors.AccuracyWarning")
def test_the_call_centre_needs_most_agents_when_most_calls_come(rbm):
    options = "--set", "rtol=0.3", "--set", "budget=20", "--out", "answer"
    status, out, _ = rbm(examples.CALL_CENTRE.read_text(), *options)
    found = json.loads(Path("answer/network.json").read_text())["target"]
    agents = found["fewest_servers"]["servers"]["agents"]
    assert status == 0 and "servers at agents" in out and found["met"] is False
    assert np.argmax(agents) == 2 and 20 <= max(agents) <= 22
    assert all(cell["value"] > 0.8 for cell in found["goals"][0]["planned_by_period"][:-1])


def test_the_load_test_saturates_at_the_speed_of_its_database(rbm):
    options = "--json", "--set", "rtol=0.2", "--set", "sweep.users.testers.count=[10, 300]"
    few, many = json.loads(rbm(examples.LOAD_TEST.read_text(), *options)[1])["sweep"]
    most = 2 / (1.5 * Network.read("load-test").service_means[1])
    assert few["met"] and many["met"] is False
    assert abs(many["throughput"]["value"] - most) < many["throughput"]["error"] < 0.2 * most
