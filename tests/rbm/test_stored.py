"""Files that releases 0.1.0 and 0.2.0 stored. They must open for ever, so never rewrite them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from stochflow_rbm import load
from stochflow_rbm.solvers import Neural
from tests.rbm.families import harrison

STORED = Path(__file__).with_name("stored")
ANSWERS = json.loads((STORED / "answers-1.json").read_text())
SECOND = json.loads((STORED / "answers-0.2.0.json").read_text())


@pytest.mark.parametrize("method", ANSWERS)
def test_a_law_of_version_1_gives_the_answers_that_it_gave(method):
    law, then = load(STORED / f"{method}-1.nc"), ANSWERS[method]
    assert sorted(law.evidence) == then["evidence"]
    for name, now in (("mean", law.mean()), ("tail", law.tail([1.0, 3.0]))):
        value, error = np.array(then[name])
        slack = error if method == "simulation" else 1e-8  # whose extrapolation has changed
        assert (abs(now.value - value) <= slack).all()
    assert law.mean().covers([0.5, 0.75]).all()  # Harrison's tandem


@pytest.mark.parametrize("method", ["holomorphic", "neural"])
def test_a_law_of_release_0_2_gives_the_answers_and_error_bars_that_it_gave(method):
    law, then = load(STORED / f"{method}-0.2.0.nc"), SECOND[method]
    now = {"mean": law.mean(), "tail": law.tail([1.0, 3.0]), "quantile": law.quantile([0.99])}
    for name, (value, error) in then.items():
        np.testing.assert_allclose(now[name].value, value, rtol=1e-6)
        np.testing.assert_allclose(now[name].error, error, rtol=0.02)


def test_a_mixtures_checkpoint_goes_on_as_release_0_2_would_have(tmp_path):
    path = shutil.copy(STORED / "mixture-checkpoint-0.2.0.nc", tmp_path)
    for options in {}, {"components": 8}:  # the second reads the file that the first wrote
        solver = Neural(steps=310, checkpoint=path, check="tensor", **options)
        law = harrison().rbm.stationary(solver, rtol=0.5)
        assert law.evidence["updates"] == "310 of 310"
        np.testing.assert_allclose(law.mean().value, SECOND["resumed"], rtol=1e-3)
