import json
import math

import numpy as np
import pytest

from stochflow.cli.main import main
from stochflow_rbm import load
from tests.rbm.families import dai_zhang

QUEUE = "mu = [-1]\nSigma = [[2]]\nR = [[1]]\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, text=QUEUE):
        (tmp_path / "model.toml").write_bytes(text.encode())
        with pytest.raises(SystemExit) as stop:
            main(["rbm", *arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("d", [20, 30])
def test_the_dai_zhang_examples_learn_the_tail_and_show_the_exact_one(run, d, tmp_path):
    status, out, _ = run(f"dai-zhang-{d}", "--json")
    found, truth = json.loads(out), dai_zhang(d).tail(np.arange(1.0, 11))
    assert (status, found["method"]) == (0, "holomorphic")
    np.testing.assert_allclose([row["value"] for row in found["tails"]], truth, rtol=1e-4)
    np.testing.assert_allclose([row["value"] for row in found["compare"]["tails"]], truth)
    assert not (tmp_path / "results").exists()


def test_the_harrison_example_has_its_known_means(run):
    means = json.loads(run("harrison", "--json")[1])["means"]
    np.testing.assert_allclose([row["value"] for row in means], [0.5, 0.75], rtol=1e-3)


def test_a_run_prints_tables_and_writes_the_law_but_never_over_another(run, tmp_path):
    arguments = "model.toml", "--set", "mu=[-2]", "--tail", "1", "--quantile", "0.5", "--out", "a"
    status, out, _ = run(*arguments)
    assert status == 0
    assert f"{math.exp(-2):.7g}" in out
    assert f"{math.log(2) / 2:.7g}" in out
    assert load(tmp_path / "a" / "law.nc").mean().covers(0.5)
    assert (tmp_path / "a" / "tail.png").read_bytes().startswith(b"\x89PNG")
    status, _, err = run(*arguments)
    assert status == 2
    assert "will not be overwritten" in err


def test_a_file_as_windows_saves_it_gives_the_same_answers(run):
    typed = "\ufeffMU = -1.0\r\nsigma = 2\r\nr = 1\r\nMethod = 'Exact'\r\n"
    clean = run("model.toml", "--json", "--method", "exact")
    assert run("model.toml", "--json", text=typed) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (QUEUE.replace("-1", "1"), "unstable"),
        (QUEUE.replace("R = [[1]]", ""), "has no R"),
        (QUEUE + "quantile = 0.5", "did you mean 'quantiles'"),
        (QUEUE + "quantiles = [99]", "got 99"),
        (QUEUE + "tails = 'far'", "tails must hold real numbers"),
        (QUEUE + "method = 3", "must be an instance of Solver or a name"),
        (QUEUE + "method = { type = 'holomorphic', cold = true }", "cold_start"),
        (QUEUE + "method = { type = 'holomorphic', cold_start = 'no' }", "true or false"),
        (QUEUE + "assume_stable = 'no'", "true or false"),
    ],
)
def test_a_mistake_in_the_file_is_named(run, text, message):
    status, out, err = run("model.toml", text=text)
    assert (status, out) == (2, "")
    assert message in err


def test_sensitivities_are_shown_on_request(run):
    # The mean is 1 / |μ|, and the median is log 2 times that.
    status, out, _ = run("model.toml", "--sensitivity", "--quantile", "0.5", "--out", "a")
    by_drift, by_speed = (part.splitlines()[-1].split() for part in out.split("\n\n")[-2:])
    assert status == 0
    assert (float(by_drift[1]), float(by_speed[1])) == pytest.approx((1, -1), abs=1e-3)
    text = QUEUE + "sensitivity = true\nquantiles = [0.5]"
    found = json.loads(run("model.toml", "--json", text=text)[1])["sensitivity"]
    assert found["means"]["Sigma"]["value"] == [[[pytest.approx(0.5, abs=1e-3)]]]
    assert found["quantiles"][0]["mu"]["value"] == [pytest.approx(math.log(2), abs=1e-3)]
    assert "sensitivity" not in json.loads(run("model.toml", "--json")[1])
