import json
import math
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from stochflow.cli.main import main
from stochflow_rbm.network import Network, examples
from stochflow_rbm.network.settings import study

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


def test_formulas_load_no_compiler_and_a_simulated_plot_loads_no_torch():
    script = """
import sys
from stochflow_rbm import Network
Network(0.5, 1).solve().latency().quantile(0.99)
assert "numba" not in sys.modules
latency = Network(0.7, 1, arrival_scv=2).solve(rtol=0.2, budget=600).latency()
latency.plot()
assert 1e-4 < latency.reach < 1 and "torch" not in sys.modules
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
        ("stations.db.service_time=1", "did you mean 'service_mean'"),
        ("stations.db.service_mean=5ms", "station 'db': service_mean must be a finite number"),
        ("stations.db.priority=1", "station 'db': priorities are not supported"),
        ("stations.db.queue_capacity=10", "station 'db': finite buffers are not supported"),
        ("population=10", "closed networks are not supported"),
        ("stations.db.time_to_failure=10", "station 'db' lacks the key time_to_repair"),
        ("stations=[1]", "[stations.NAME]"),
        ("routes.A.stations=['web']", "route 'A' lacks the key arrival_rate"),
        ("target={ latency = 5, quantile = 99 }", "target.quantile must lie between 0 and 1"),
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
    options = "--json", "--set", "rtol=0.15", "--set", "budget=600"
    found = json.loads(rbm(examples.WEB_SERVICE.read_text(), *options)[1])
    assert found["stations"]["web"]["visit_rate"] == pytest.approx(0.2 / (1 - 0.42 * 0.05))
    assert found["stations"]["backoff"]["servers"] is None
    assert found["target"]["met"] is False
    assert found["target"]["fewest_servers"]["servers"] == {"web": 4, "cache": 1, "db": 3}


def test_the_reentrant_line_counts_every_visit_and_the_repairs():
    line = study(tomllib.loads(examples.REENTRANT_LINE.read_text()))
    assert line.routes == [None, "logic", "memory"]
    assert line.network.load[0] == pytest.approx((0.3 * 3.6 + 0.25 * 2) * 43 / 40 / 2)
