"""Whatever Python does with the time, compiled steps see what plain ones would."""

import math
from math import cos

import numpy as np
import pytest
import torch

import stochflow as sf
from tests.support import close

DAYS, KNOTS, LEVELS = np.arange(1, 3), np.array([0.0, 1, 3]), [1.0, -2.0, 4.0, 0.5]

FOLLOWED = {
    "math": lambda t, x: math.sin(3 * t) * cos(t) - x,
    "numpy": lambda t, x: np.exp(-t) * np.interp(t, KNOTS, KNOTS**2) - x,
    "tensor": lambda t, x: torch.tensor([t * t], dtype=x.dtype).sin() + torch.full_like(x, t) - x,
    "power": lambda t, x: -((1 + x * x) ** (t / 9)),
    "member": lambda t, x: (50.0 if t in DAYS else 0.0) - x,
    "numpy integer": lambda t, x: (5.0 if t // 1 == DAYS[1] else 0.0) - x,
    "index": lambda t, x: LEVELS[int(t)] - x,
    "square wave": lambda t, x: (1 if t % 0.25 < 0.1 else -1) - x,
    "extremes": lambda t, x: max(0.5, min(t, 2)) - x.clamp(max=t),
}
NOT_FOLLOWED = {
    "float": lambda t, x: float(t) - x,
    "text": lambda t, x: len(str(t)) - x,
    "type": lambda t, x: int(type(t) is float) - x,
}


@pytest.mark.parametrize("name", FOLLOWED | NOT_FOLLOWED)
def test_a_function_of_the_time(name):
    drift, start = (FOLLOWED | NOT_FOLLOWED)[name], torch.zeros(3, 1, dtype=torch.float64)
    expected = start
    for k in range(384):
        expected = expected + drift(k / 128, expected) / 128
    dynamics = sf.dynamics.SDE(drift, 0.0)
    result = sf.Experiment(dynamics, start, dt=1 / 128, steps=384, check_step=False).run()
    close(result.final.points, expected)
    assert ("torch" not in result.routes["step"]) == (name in FOLLOWED), result.routes
