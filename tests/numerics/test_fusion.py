import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as nn

import stochflow as sf
from stochflow.functionals import Moments, Potential
from stochflow.laws.measure import compiled
from stochflow.numerics import elementary
from tests.support import close, cloud, experiment, final, langevin, seeds

A, B = cloud(1, 3, 3).points, cloud(2, 3).points[:, 0]

POTENTIALS = {
    "double well": lambda x: ((x**2 - 1) ** 2 / 4).sum(-1),
    "linear": lambda x: x @ B,
    "banana": lambda x: (1 - x[..., 0]) ** 2 + 5 * (x[..., 1] - x[..., 0].square()).pow(2),
    "chain": lambda x: torch.cos(x[..., 1:] - x[..., :-1]).mean(dim=-1),
    "correlated": lambda x: 0.5 * torch.sum((x - B) @ A * (B - x), axis=-1),
    "mixture": lambda x: -torch.logsumexp(-(x[..., None, :] - A).square().sum(-1), -1),
    "ring": lambda x: (
        (torch.linalg.norm(x, dim=-1) - 1) ** 2 + x.norm(dim=-1, keepdim=True).squeeze(-1)
    ),
    "powers": lambda x: (x.abs() ** 1.5 + (1 + x * x) ** -0.3 + x**7 + (2 + x.sin()).rsqrt()).sum(
        -1
    ),
    "logs": lambda x: (torch.log1p(x**2) + x.cosh().log() + 1 / (2 + x.tanh()) + (-x).exp()).prod(
        -1
    ),
    "neurons": lambda x: (nn.softplus(30 * x) + torch.sigmoid(x) * x.relu()).sum(-1),
    "pieces": lambda x: (
        torch.where(x > 0.5, x**2, -x)
        + x.clamp(min=-1, max=0.3) * x
        + torch.maximum(x, B) * torch.minimum(x, -x)
    ).sum(-1),
    "flattened": lambda x: (
        (x[..., None] * torch.full_like(x, 2)[..., None, :] - A).flatten(-2).cos().sum(-1)
    ),
    "stacks": lambda x: (
        torch.cat([torch.stack(x.unbind(-1)[::-1], -1), x.sum(-1).unsqueeze(-1)], dim=-1)
        .sin()
        .prod(-1)
    ),
}


class Kurtosis(sf.Functional):
    def value(self, mu):
        centred = mu.points - mu.mean()[..., None, :]
        return (mu.integrate(centred**4) / mu.variance() ** 2).sum(-1) + mu.points.mean(
            -2
        ).square().sum(-1)


FUNCTIONALS = {name: lambda f=f: Potential(f) for name, f in POTENTIALS.items()} | {
    "kurtosis": Kurtosis,
    "moments": lambda: Moments(
        lambda x: torch.cat([x.cos(), x.sin()], -1), lambda m: -m.square().sum(-1)
    ),
}


def fused(functional):
    return not functional._programs.never and len(functional._programs) > 0


@pytest.mark.parametrize("name", FUNCTIONALS)
@settings(max_examples=6)
@given(seeds, st.sampled_from([16, 257, 5000]), st.sampled_from([(), (3,)]))
def test_the_machine_gives_autograds_gradient(name, seed, n, batch):
    functional, mu = FUNCTIONALS[name](), cloud(seed, n, 3, batch=batch)
    mu.points[..., 0, :] = 0
    with torch.no_grad():
        fast = functional.gradient(mu)
    assert fused(functional)
    close(fast, functional.gradient(mu), 1e-12)


@pytest.mark.parametrize("name", FUNCTIONALS)
@pytest.mark.parametrize(("n", "batch"), [(17, (3,)), (20_001, ())])
def test_the_machine_gives_torchs_values(name, n, batch):
    functional, mu = FUNCTIONALS[name](), cloud(n, n, 3, batch=batch)
    for f in (functional.value, lambda mu: functional.gradient(mu)[..., :2]):
        expected = f(mu)
        with torch.no_grad():
            close(compiled(functional, f, mu), expected, 1e-12)
        assert all(functional._values.functions.values())


@torch.no_grad()
def test_a_compiled_value_follows_its_owners_numbers_and_is_not_copied():
    class Mean(sf.Functional):
        factor = 1.0

        def value(self, mu):
            return self.factor * mu.mean().sum(-1)

    mean, mu = Mean(), cloud(0, 50)
    first = compiled(mean, mean.value, mu)
    twin = copy.copy(mean)
    twin.factor = 3.0
    close(compiled(twin, twin.value, mu), 3 * first)
    mean.factor = 2.0
    close(compiled(mean, mean.value, mu), 2 * first)


@given(st.floats(allow_nan=True, allow_infinity=True))
def test_functions_match_numpy_on_all_numbers(x):
    with np.errstate(all="ignore"):
        for ours, theirs in (
            (elementary.any_log, np.log),
            (elementary.log1p, np.log1p),
            (elementary.tanh, np.tanh),
            (elementary.exp, np.exp),
        ):
            assert 709 < x < 710 or np.isclose(
                ours(x), theirs(x), rtol=1e-14, atol=1e-307, equal_nan=True
            )


def test_numbers_tensors_and_branches_are_read_at_every_step():
    state = {"rate": 1.0, "centre": torch.zeros(1, dtype=torch.float64), "on": True}
    potential = Potential(
        lambda x: state["rate"] * (x - state["centre"]) ** 2 / 2 if state["on"] else 0 * x
    )

    def meddle(snapshot):
        state["rate"], state["on"] = 1 + snapshot.time, snapshot.time < 0.5
        state["centre"] += 1
        return 0

    x = 1.0
    for k in range(5):
        x -= 0.1 * (1 + k / 10) * (x - k - 1)
    assert final(
        langevin(potential, 0), 1.0, dt=0.1, steps=9, metrics={"m": meddle}
    ).points.item() == pytest.approx(x)
    assert fused(potential)


def in_place(x):
    y = 2 * x
    z = y
    z += x**2
    return y.sum(-1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.square().sum(-1) * (2 if x.max().item() > 0 else 3),
        lambda x: x.square().sum(-1) * (2 if (x > 0).any() else 3),
        lambda x: x.square().sum(-1) * float(np.sign(x.detach().numpy().sum())),
        lambda x: x.square().sum(-1) * (2 if type(x) is torch.Tensor else 3),
        lambda x: x.cumsum(-1).square().sum(-1),
        lambda x: (x * torch.arange(40.0)[:, None]).sum(-1),
        lambda x: torch.div(x, 0.3, rounding_mode="floor").sum(-1) + x.sum(-1),
        lambda x: x[..., [1, 0]].sin()[..., 0],
        lambda x: torch.distributions.Laplace(0.0, 1.0).log_prob(x).sum(-1),
        in_place,
    ],
)
def test_what_the_stand_ins_cannot_do_goes_to_autograd(f):
    potential, mu = Potential(f), cloud(0, 40, 2)
    with torch.no_grad():
        results = [potential.gradient(mu) for _ in range(2)]
    assert not fused(potential)
    for result in results:
        assert torch.equal(result, potential.gradient(mu))


def test_a_fused_run_does_not_depend_on_what_ran_before():
    def run():
        return (
            experiment(langevin(Potential(POTENTIALS["mixture"]) + Kurtosis()), dimension=3)
            .run()
            .final.points
        )

    first = run()
    final(
        langevin(
            Potential(lambda x: (math.pi * (A - x[..., None, :]) * x[..., None, :]).sum((-1, -2)))
        ),
        dimension=3,
    )
    assert torch.equal(run(), first)
