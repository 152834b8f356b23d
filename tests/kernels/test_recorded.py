"""Users' kernels in compiled sums, which must never rest on a wrong reading of their code."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow import kernels as k
from stochflow.experiment.run.loop import Run
from stochflow.kernels.recorded import OfDifference, OfDistance, recorded
from stochflow.kernels.stein import Stein
from tests.kernels.test_loops import Ridge, agrees, precisions, signed
from tests.support import close, cloud, experiment, langevin

LENGTHS = torch.tensor([0.5, 1, 2], dtype=torch.float64)


class Profile(sf.StationaryKernel):
    def __init__(self, f):
        self.f = f

    def profile(self, difference):
        return self.f(difference)


class Bare(sf.Kernel):
    def __init__(self, f):
        self.f = f

    def __call__(self, x, y):
        return self.f(x, y)


def square(z):
    return z.square().sum(-1)


RADIAL = {
    "cauchy": Profile(lambda z: 1 / (1 + (z * z).sum(dim=-1) / z.shape[-1])),
    "stretched": Profile(lambda z: torch.exp(-((LENGTHS.to(z) * z) ** 2).sum(-1))),
    "norm": Profile(lambda z: torch.exp(-torch.linalg.norm(z / 2, dim=-1))),
    "logarithm": Profile(lambda z: -square(z).log()),
    "two widths": Profile(lambda z: (-square(z)).exp() - (-z.abs().pow(2).mean(-1)).exp()),
    "bare": Bare(lambda x, y: -square(x[..., :, None, :] - y[..., None, :, :]).sqrt()),
    "cdist": Bare(lambda x, y: (1 - torch.cdist(x / 3, y / 3, 2, EXACT)).clamp(min=0) ** 2),
    "product": k.Matern() * k.InverseMultiquadric(2) * (k.Gaussian() + 2 * k.Laplace()),
}
EXACT = "donot_use_mm_for_euclid_dist"
STATIONARY = {
    "city blocks": Profile(lambda z: torch.exp(-z.abs().sum(-1))),
    "two metrics": Profile(lambda z: (-square(z)).exp() + (-square(z * LENGTHS.to(z))).exp()),
    "radial but far away": Profile(lambda z: (-square(z)).exp() + (z[..., 0] - 4).relu()),
    "odd": Profile(lambda z: z[..., 1] / square(z)),
    "locally periodic": k.Gaussian(LENGTHS) * k.Cosine([1, 0.5]),
}
NEITHER = {
    "unequal scales": Bare(lambda x, y: square((2 * x).unsqueeze(-2) - y.unsqueeze(-3))),
    "not stationary": Bare(lambda x, y: torch.cdist(x, y, 2, EXACT) * (x @ y.mT)),
    "unknown function": Profile(lambda z: square(z).erfc()),
    "asks the type": Profile(lambda z: square(z) * (1 + (type(z) is torch.Tensor))),
}
KINDS = [
    pytest.param(kernel, kind, id=name)
    for kind, table in ((OfDistance, RADIAL), (OfDifference, STATIONARY), (None, NEITHER))
    for name, kernel in table.items()
]


@precisions
@pytest.mark.parametrize(("kernel", "kind"), KINDS)
def test_a_users_kernel_is_read_for_what_it_is(kernel, kind, dtype):
    mu = signed(0, 131, 3, (2,))
    agrees(kernel, mu, mu.points, dtype)
    like = mu.points.to(dtype).numpy()
    assert next((c for c in (OfDistance, OfDifference) if recorded(kernel, c, like)), None) is kind


def test_a_singular_slope_survives_an_overflow_in_single_precision():
    mu, kernel = signed(0, 20, 3), Profile(lambda z: 1 / square(z).sqrt())
    agrees(kernel, mu.with_points(x := 1e-15 * mu.points), x, torch.float32)


def test_a_kernel_that_averages_over_its_pairs_is_not_recorded():
    kernel = Profile(lambda z: square(z) / square(z).mean())
    assert not any(recorded(kernel, c, np.zeros((1, 5, 2))) for c in (OfDistance, OfDifference))


@pytest.mark.parametrize("name", ["cauchy", "stretched"])
def test_the_stein_kernel_of_a_users_profile_is_autograds(name):
    mu = signed(0, 70, 3)
    agrees(Stein(RADIAL[name], Ridge()), mu, mu.points, torch.float64)


def test_terms_that_share_their_distances_add_up():
    mu, nu, terms = cloud(0, 70, 9), cloud(1, 5, 9), [k.Gaussian(3), -2 * k.Matern(), k.Energy()]
    for gradient in (False, True):
        expected = sum(term.witness(mu, nu, mu.points, gradient) for term in terms)
        close(k.Sum(terms).witness(mu, nu, mu.points, gradient), expected)


@pytest.mark.parametrize("provable", [True, False])
def test_a_recorded_kernel_follows_every_change(provable):
    state = {"width": 1.0, "lengths": LENGTHS.clone(), "root": False}

    def profile(z):
        r2 = square(z / state["lengths"]) / state["width"]
        return torch.exp(-((1 + r2).sqrt() if state["root"] else r2))

    kernel, mu = Profile(profile if provable else lambda z: id(z) and profile(z)), signed(0, 9, 3)
    for change in ({}, {"width": 2.0}, {"root": True}, {"width": 3}, None):
        state.update(change) if change is not None else state["lengths"][0].mul_(3)
        agrees(kernel, mu, mu.points, torch.float64)
        assert recorded(kernel, OfDistance, mu.points.numpy()[None])


def test_a_kernel_that_has_been_recorded_can_be_copied():
    kernel, mu = k.Gaussian() * k.Matern(), cloud(0, 9, 3)
    expected = kernel.convolve(mu, mu.points)
    for twin in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert torch.equal(twin.convolve(mu, mu.points), expected)


class Mixed(sf.FeatureKernel):
    def features(self, x):
        pairs = (x[..., :, None] * x.sin()[..., None, :]).flatten(-2)
        return torch.cat([pairs, torch.full_like(x, math.pi)], -1)


@precisions
def test_a_users_features_give_the_sum_over_pairs_on_the_machine(dtype):
    kernel, mu = Mixed(), signed(0, 131, 2, (2,))
    agrees(kernel, mu, mu.points[:, :-3], dtype)
    assert len(vars(kernel)["_programs"]) == 1


@pytest.mark.parametrize(
    "kernel",
    [Mixed(), k.Cosine([1, -1, 2]), k.Polynomial() - k.Linear(), k.RandomFourier(frequencies=5)],
)
def test_a_flow_of_low_rank_takes_its_steps_on_the_machine(kernel):
    functional, x = sf.functionals.MMD(kernel, cloud(1, 4, 2)), cloud(0, 40, 2).points
    flow = experiment(langevin(functional, 0.0), x, steps=3)
    with torch.no_grad():
        assert Run(flow, 0, None).stepper.fused
    for _ in range(3):
        x = x - 0.01 * functional.gradient(sf.Measure(x))
    close(flow.run().final.points, x)
