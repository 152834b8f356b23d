"""Laws that release 0.1.0 stored. They must open for ever, so never rewrite them."""

import json
from pathlib import Path

import numpy as np
import pytest

from stochflow_rbm import load

STORED = Path(__file__).with_name("stored")
ANSWERS = json.loads((STORED / "answers-1.json").read_text())


@pytest.mark.parametrize("method", ANSWERS)
def test_a_law_of_version_1_gives_the_answers_that_it_gave(method):
    law, then = load(STORED / f"{method}-1.nc"), ANSWERS[method]
    assert sorted(law.evidence) == then["evidence"]
    for name, now in (("mean", law.mean()), ("tail", law.tail([1.0, 3.0]))):
        value, error = np.array(then[name])
        slack = error if method == "simulation" else 1e-8  # whose extrapolation has changed
        assert (abs(now.value - value) <= slack).all()
    assert law.mean().covers([0.5, 0.75]).all()  # Harrison's tandem
