import math

import pytest

from stochflow.density import Grid
from stochflow.density.scheme import Scheme
from stochflow.dynamics import SDE, McKeanVlasov

LOG = []


@pytest.mark.parametrize(
    ("dynamics", "time", "law"),
    [
        (SDE(lambda t, x: -(x**3), lambda t, x: 2 + x.sin()), False, False),
        (McKeanVlasov(lambda t, x, mu: mu.mean()[..., None, :] - x, 1.0), False, True),
        (McKeanVlasov(lambda t, x, mu: -x * mu.weights[..., None], 1.0), False, True),
        (SDE(lambda t, x: -x if t < 5 else x, 1.0), True, True),
        (SDE(lambda t, x: -x, lambda t, x: 1 + t), True, True),
        (SDE(lambda t, x: math.sin(t) - x, 1.0), True, True),
        (SDE(lambda t, x: LOG.append(t) or -x, 1.0), True, True),
    ],
)
def test_rates_count_as_steady_only_where_the_code_shows_it(dynamics, time, law, monkeypatch):
    monkeypatch.setattr("stochflow.density.scheme.require_weighted", lambda *_: None)
    assert Scheme(dynamics, Grid([(-4, 4)], 50)).dependence == (time, law)
