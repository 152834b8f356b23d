import collections
import dataclasses
import functools
import itertools
import math
import random
import time
import types

import attrs
import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow import compiler
from stochflow.compiler import Proof

LOG, TABLE, COUNTER = [], {"rate": 2.0}, itertools.count()
ARRAY, TENSOR, GENERATOR = np.ones(3), torch.ones(3), np.random.default_rng(0)
CALLS = 0


@dataclasses.dataclass
class Parameters:
    rate: float = 2.0

    @property
    def half(self):
        return self.rate / 2


class Model(sf.Dynamics):
    def __init__(self):
        self.parameters, self._rng = Parameters(), GENERATOR

    def drift(self, t, mu):
        return -self._pull(mu.points)

    def _pull(self, x):
        return self.parameters.half * x

    def diffusion(self, t, mu):
        return 1.0

    def plot(self):
        print(self._rng.random())


class Recorder(Model):
    def _pull(self, x):
        self.last = x
        return x


class Random(Model):
    def drift(self, t, mu):
        return super().drift(t, mu) * self._rng.random()


class Scaled(sf.functionals.Quadratic):
    def value(self, mu):
        return 2 * super().value(mu)


def helper(x, power=2):
    return x**power


def counting(x):
    global CALLS
    CALLS += 1
    return x


def closure_that_counts():
    calls = 0

    def f(x):
        def bump():
            nonlocal calls
            calls = calls + 1

        bump()
        return x * (calls > 500)

    return f


def through_an_alias(x):
    alias = TENSOR
    alias += 1
    return x


def storing(x):
    TABLE["rate"] = 1.0
    return x


def importing(x):
    import secrets

    return x * secrets.randbits(1)


def catching(x):
    try:
        return x * float(x.sum())
    except Exception:
        return x


def with_attribute():
    pass


with_attribute.generator = GENERATOR


def holding(value):
    return lambda x: x * value.read()


@pytest.mark.parametrize(
    "item",
    [
        lambda x: TABLE["rate"] * helper(x) + ARRAY[0] * math.pi * np.sqrt(2) + TENSOR,
        lambda x: sum(torch.cos(k * x) for k in range(3)) + torch.nn.functional.softplus(x),
        lambda x: torch.linalg.norm(x, dim=-1) * x.std(),
        functools.partial(helper, power=3),
        holding(types.SimpleNamespace(read=helper, unused=GENERATOR)),
        holding(collections.namedtuple("Pair", "read other")(helper, 1)),
        lambda x: functools.reduce(torch.mul, x.unbind(-1)),
        Model(),
        Model().drift,
        Scaled(),
        lambda x: (lambda xp: xp.linalg.norm(xp.exp(x)))(torch),
        torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()),
        torch.distributions.Laplace(0, 1).log_prob,
        sf.dynamics.Underdamped(sf.functionals.Potential(helper), 1, sf.schedules.Power()),
        sf.integrators.MALA(),
    ],
)
def test_code_that_only_computes_is_pure(item):
    assert Proof(item).fault is None
    assert Proof(item).is_current()


@pytest.mark.parametrize(
    "item",
    [
        counting,
        closure_that_counts(),
        importing,
        lambda x: print(x),
        lambda x: (lambda xp: x * xp.random.rand())(np),
        lambda x: x * next(COUNTER),
        lambda x: [x * k for k in COUNTER],
        lambda x: x * random.random(),
        lambda x: x * np.random.rand(),
        lambda x: x * GENERATOR.random(),
        lambda x: x * time.time(),
        lambda x: helper(counting(x)),
        lambda x, f=counting: f(x),
        lambda x: x * (type(x) is torch.Tensor),
        lambda x: undefined(x),  # noqa: F821
        functools.partial(map, counting),
        functools.lru_cache(counting),
        holding(types.SimpleNamespace(read=random.random)),
        holding(collections.namedtuple("Pair", "read other")(counting, 1)),
        functools.wraps(torch.cos)(lambda x: counting(x)),
        lambda x: x * with_attribute.generator.random(),
        Recorder(),
        Random(),
        sf.dynamics.SDE(lambda t, x: counting(x), 1.0),
        sf.dynamics.MeanFieldLangevin(sf.functionals.Quadratic(), counting),
    ],
)
def test_code_with_an_effect_or_a_hidden_input_is_not(item):
    assert Proof(item).fault


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (through_an_alias, "belongs to the model"),
        (lambda x: x * TENSOR.add_(1), "belongs to the model"),
        (lambda x: x * torch.add(TENSOR, 1, out=TENSOR), "belongs to the model"),
        (lambda x: x.mul_(2), "belongs to the state"),
        (storing, "changes a list, a dict"),
        (lambda x: LOG.append(x) or x, "changes a list"),
        (lambda x: ARRAY.fill(2) or x, "or an array"),
        (lambda x: x + torch.randn_like(x), "generator"),
        (torch.nn.Dropout(), "generator"),
        (catching, "takes numbers out"),
        (lambda x: torch.from_numpy(x.numpy()), "takes numbers out"),
        (lambda x: x * x.tolist()[0][0], "takes numbers out"),
    ],
)
def test_an_effect_that_only_running_shows_ends_the_recording_and_leaves_no_trace(f, cause):
    with pytest.raises(compiler.Unsupported, match=cause):
        compiler.record(lambda x, *_: [f(x[0])], [torch.ones(5, 3)], Proof(f), compiler.Sizes(5))
    assert (LOG, TABLE, ARRAY.tolist(), TENSOR.tolist()) == ([], {"rate": 2}, [1] * 3, [1] * 3)


def test_a_proof_notices_every_change_to_what_the_code_reads(monkeypatch):
    @attrs.define
    class Slotted:
        rate: float = 1.0

    model, slotted, numbers, table, rate = Model(), Slotted(), [1.0], {"a": 1.0}, 1.0
    tensor, array, target = torch.ones(2), np.ones(2), sf.Measure([0.0])

    def f(x):
        return helper(x) * rate * slotted.rate * numbers[0] * table["a"] * tensor * array[0]

    def rebind():
        nonlocal rate
        rate = 2.0

    for change in (
        rebind,
        lambda: numbers.insert(0, 2.0),
        lambda: table.update(a=2.0),
        lambda: tensor.data.mul_(2),
        lambda: tensor.numpy().fill(3),
        lambda: array.fill(2),
        lambda: target.points.add_(1),
        lambda: setattr(slotted, "rate", 2.0),
        lambda: setattr(model.parameters, "rate", 3.0),
        lambda: setattr(model, "diffusion", lambda t, mu: 2.0),
        lambda: monkeypatch.setattr(Model, "_pull", lambda self, x: x),
        lambda: monkeypatch.setitem(globals(), "helper", abs),
    ):
        proof = Proof(f, model, target, contents=True)
        assert proof.fault is None and proof.is_current()
        change()
        assert not proof.is_current()
