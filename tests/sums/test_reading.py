"""Users' kernels in compiled sums, which must never rest on a wrong reading of their code."""

import copy
import math
import pickle

import pytest
import torch

import stochflow as sf
from stochflow import compiler
from stochflow import kernels as k
from stochflow.kernels.stein import Stein
from stochflow.sums import Decay, Features, GaussianProfile, SmoothProfile
from tests.sums.test_generated import Ridge, agrees, compile_small_sums, precisions, signed  # noqa: F401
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
}
ALL = RADIAL | STATIONARY | NEITHER


@precisions
@pytest.mark.parametrize("kernel", ALL.values(), ids=ALL)
def test_a_users_kernel_compiles_to_its_sum_over_pairs(kernel, dtype):
    mu = signed(0, 131, 3, (2,))
    agrees(kernel, mu, mu.points, dtype)


def size(z):
    return z.abs().sum(-1)


def shell(z):
    return (-square(z) / 2).exp() + 0.5 * (-1e7 * (square(z) - 1.7) ** 2).exp()


READINGS = {
    "laplace": (Profile(lambda z: 3 * torch.exp(-size(z) / 2)), 1, [Decay]),
    "matern": (Profile(lambda z: (1 + z.norm(dim=-1)) * (-z.norm(dim=-1)).exp()), 1, [Decay]),
    "energy": (Bare(lambda x, y: -torch.cdist(x, y, 2, EXACT)), 1, [Decay]),
    "series": (Profile(lambda z: sum((n * z).cos().sum(-1) / n for n in (1, 2, 5))), 1, [Features]),
    "squared sine": (Profile(lambda z: (0.7 * z).sin().square().prod(-1)), 2, [Features]),
    "two gaussians": (
        Bare(lambda x, y: sum((-(torch.cdist(x, y, 2, EXACT) ** 2) / h).exp() for h in (1, 4))),
        2,
        [GaussianProfile] * 2,
    ),
    "mixed": (
        Profile(lambda z: (-square(z)).exp() - size(z) + z.cos().sum(-1)),
        1,
        [Features, Decay, GaussianProfile],
    ),
    "cauchy": (RADIAL["cauchy"], 2, [SmoothProfile]),
    "one-sided": (Profile(lambda z: (-size(z) - z.sum(-1) / 2).exp()), 1, [SmoothProfile]),
    "hollow": (Profile(lambda z: (size(z) > 0) * (-size(z)).exp()), 1, []),
    "shell": (Profile(shell), 1, [SmoothProfile]),
    "ring": (
        Profile(lambda z: (-square(z)).exp() + (1e-4 - (size(z) - 1).abs()).clamp(min=0)),
        1,
        [SmoothProfile],
    ),
    "not stationary": (NEITHER["not stationary"], 1, []),
    "median": (Profile(lambda z: (-square(z) / square(z).detach().median()).exp()), 1, []),
    "mean": (Profile(lambda z: (-square(z) / square(z).mean()).exp()), 1, []),
}


@pytest.mark.parametrize(("kernel", "d", "kinds"), READINGS.values(), ids=READINGS)
def test_a_kernel_is_read_for_what_it_is_and_summed_right(kernel, d, kinds):
    assert [type(term) for term in kernel.structure(d)] == kinds
    mu = cloud(0, 2500 * d, d)
    mu = mu.with_points(mu.points[mu.points[:, 0].argsort()])
    x = mu.points[:: 1 if kinds else 3].clone().requires_grad_()
    rows = slice(None, None, 7 if kinds else 1)
    expected = kernel(x[rows], mu.points) @ mu.weights
    slopes = torch.autograd.grad(expected.sum(), x)[0][rows]
    with torch.no_grad():
        close(kernel.convolve(mu, x)[rows], expected, 1e-8)
        close(kernel.convolve_gradient(mu, x)[rows], slopes, 1e-8)


@pytest.mark.parametrize(
    ("name", "ours"), [("laplace", k.Laplace()), ("series", k.Cosine([1, 1, 1]))]
)
def test_a_users_kernel_gets_the_route_of_the_built_in(name, ours):
    def route(kernel):
        flow = experiment(langevin(sf.functionals.Interaction(kernel)), particles=3000, steps=1)
        return flow.run().routes[f"force of {type(kernel).__name__}"]

    assert route(READINGS[name][0]) == route(ours) != "all pairs, compiled"


def test_a_kernel_of_all_the_points_is_refused_where_its_matrix_is_too_large():
    mu = cloud(0, 20_000)
    with pytest.raises(sf.InputError, match="all the points at once"):
        READINGS["median"][0].convolve(mu, mu.points)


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
    cache = compiler.Cache()
    for change in ({}, {"width": 2.0}, {"root": True}, {"width": 3}, None):
        state.update(change) if change is not None else state["lengths"][0].mul_(3)
        with cache.opened():
            found = kernel.convolve(mu, mu.points)
        close(found, kernel(mu.points, mu.points) @ mu.weights)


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
def test_a_users_features_give_the_sum_over_pairs(dtype):
    kernel, mu = Mixed(), signed(0, 131, 2, (2,))
    agrees(kernel, mu, mu.points[:, :-3], dtype)


@pytest.mark.parametrize(
    "kernel",
    [Mixed(), k.Cosine([1, -1, 2]), k.Polynomial() - k.Linear(), k.RandomFourier(frequencies=5)],
)
def test_a_flow_of_low_rank_is_compiled_whole(kernel):
    functional, x = sf.functionals.MMD(kernel, cloud(1, 4, 2)), cloud(0, 40, 2).points
    flow = experiment(langevin(functional, 0.0), x, steps=3)
    assert "calls" not in flow.explain() and "torch" not in flow.explain()
    for _ in range(3):
        x = x - 0.01 * functional.gradient(sf.Measure(x))
    close(flow.run().final.points, x)
