"""Other units of space and time change no decision about the steps."""

import math

import pytest
import torch

import stochflow as sf
from stochflow.dynamics import SDE, MeanFieldLangevin


def double_well(length, time):
    heat = length**2 / time
    well = sf.functionals.Potential(lambda x: heat * ((x / length) ** 2 - 1).square().sum(-1))
    return MeanFieldLangevin(well, temperature=heat), sf.laws.Normal(0, length)


def square_root(length, time):
    def drift(t, x):
        return (0.04 * length - x) / (2 * time)

    rate = SDE(drift, lambda t, x: (length * x / time).sqrt(), space=sf.Box(0, math.inf))
    return rate, 0.04 * length


def pulse(length, time):
    def drift(t, x):
        return (30 * length * (time < t < 1.03 * time) - x) / time

    return SDE(drift, length / time**0.5), sf.laws.Normal(0, length)


def spring(length, time):
    """Its two coordinates have units of length and of 1 / length."""

    def drift(t, x):
        first, second = x.unbind(-1)
        return torch.stack([second * length**2, -9 * first / length**2 - second], -1) / time

    return SDE(drift, [0, 1 / (length * time**0.5)]), [[length, 0]]


def decisions(model, length, time):
    def verdict(**span):
        """The number of steps or the kind of check, and the size of the pilot."""
        try:
            result = sf.Experiment(*model(length, time), particles=600, seed=0, **span).run()
        except sf.RunError as refusal:
            return str(refusal).partition("off by")[2] or "blown up"
        return result.routes["dt"].partition("particles")[0]

    fixed = [verdict(dt=3 * time / steps, steps=steps) for steps in (12, 300)]
    return [verdict(until=3 * time), *fixed]


@pytest.mark.parametrize("model", [double_well, square_root, pulse, spring])
def test_the_plan_and_the_verdicts_on_fixed_steps_are_the_same(model):
    assert decisions(model, 1, 1) == decisions(model, 1e6, 1e-3) == decisions(model, 3e-7, 7e4)
