"""First and second derivatives of every distance, against finite differences."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow import distances, kernels
from tests.support import close, cloud, experiment, langevin, seeds

LINE, CIRCLE = sf.Euclidean(), sf.Torus(2.5)
NORMAL, WAVY = sf.laws.Normal(0.3, 1.2), sf.laws.Normal(1.0, 0.7)
CASES = {
    "W2 on the line": (1, LINE, distances.wasserstein),
    "W3 on the line": (1, LINE, lambda a, b: distances.wasserstein(a, b, 3)),
    "W2 on the circle": (1, CIRCLE, distances.wasserstein),
    "W2 to a law": (1, LINE, lambda a, _: distances.wasserstein(a, NORMAL)),
    "W2 to a law on the circle": (1, CIRCLE, lambda a, _: distances.wasserstein(a, WAVY)),
    "W1 in the plane": (2, LINE, lambda a, b: distances.wasserstein(a, b, 1)),
    "W2 on the torus": (2, CIRCLE, distances.wasserstein),
    "sliced": (2, LINE, lambda a, b: distances.sliced_wasserstein(a, b, projections=3)),
    "Sinkhorn": (2, LINE, lambda a, b: distances.sinkhorn(a, b, 1.0)),
    "Sinkhorn, p = 1.5": (1, CIRCLE, lambda a, b: distances.sinkhorn(a, b, 0.3, 1.5)),
    "Gaussian MMD": (2, LINE, lambda a, b: distances.mmd2(a, b, kernels.Gaussian())),
    "unbiased MMD": (1, LINE, lambda a, b: distances.mmd2(a, b, kernels.Matern(), unbiased=True)),
    "energy distance": (2, LINE, lambda a, b: distances.mmd2(a, b, kernels.Energy())),
    "KSD": (2, LINE, lambda a, _: distances.ksd2(a, NORMAL, kernels.InverseMultiquadric())),
}


@pytest.mark.parametrize(("d", "space", "distance"), CASES.values(), ids=CASES)
@settings(max_examples=4)
@given(seeds, st.integers(2, 5), st.integers(2, 5))
def test_slopes_and_curvatures_in_points_and_weights(d, space, distance, seed, n, m):
    mu, nu = (cloud(seed + k, size, d, weighted=True) for k, size in enumerate((n, m)))
    start = [mu.points, mu.weights, nu.points, nu.weights]
    rng = np.random.default_rng(seed + 2)
    along, across = ([torch.tensor(rng.normal(size=x.shape)) for x in start] for _ in range(2))

    def value_and_slope(shift):
        x, v, y, w = (
            z + shift[0] * a + shift[1] * b for z, a, b in zip(start, along, across, strict=True)
        )
        value = distance(sf.Measure(x, v, space), sf.Measure(y, w, space))
        return value, torch.autograd.grad(value, shift, create_graph=True)[0]

    h = 1e-5
    here, ahead, behind = (
        torch.tensor([t, 0], dtype=torch.float64, requires_grad=True) for t in (0, h, -h)
    )
    slope = value_and_slope(here)[1]
    rise, bend = (
        (a - b).detach() / (2 * h)
        for a, b in zip(*map(value_and_slope, (ahead, behind)), strict=True)
    )
    close(slope[0].detach(), rise, 1e-4, 1e-4)
    close(torch.autograd.grad(slope[0], here)[0], bend, 5e-3, 1e-3)


class Half(sf.Functional):
    def __init__(self, squared_distance):
        self.squared_distance = squared_distance

    def value(self, mu):
        return self.squared_distance(mu) / 2


def test_the_gradient_through_a_sinkhorn_flow():
    target = cloud(1, 12, 2, 0.5).points + 1
    flow = langevin(Half(lambda mu: distances.sinkhorn(mu, target, 0.5)), 0.0)

    def spread(scale, **options):
        run = experiment(flow, cloud(0, 10, 2).points * scale, dt=0.2, steps=4, check_step=False)
        return run.run(**options).final.variance().sum()

    scale = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(spread(scale, differentiable=True), scale)
    close(slope, (spread(1.001) - spread(0.999)) / 0.002, 1e-3)


QUANTILES = stats.norm.ppf((np.arange(300) + 0.5) / 300)


@pytest.mark.parametrize("target", [2 + QUANTILES / 2, stats.norm(2, 0.5)])
def test_the_force_at_a_new_point_follows_the_transport_map(target):
    mu = sf.Measure(QUANTILES)
    x = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
    force = Half(lambda m: distances.wasserstein(m, target) ** 2).gradient(mu, x)
    close(force, x - (2 + x / 2), atol=0.01)


@pytest.mark.parametrize(
    ("d", "space", "distance"),
    [CASES[name] for name in ("W3 on the line", "W2 on the circle", "W1 in the plane", "Sinkhorn")],
)
def test_a_distance_has_the_right_first_variation_at_new_points(d, space, distance):
    target = cloud(5, 6, d, weighted=True, space=space)
    sf.testing.check(Half(lambda mu: distance(mu, target)), dimension=d, space=space)


def test_a_first_variation_that_is_wrong_only_at_new_points_is_caught():
    class Forgetful(sf.Functional):
        def value(self, mu):
            return mu.integrate(mu.points.square().sum(-1) * (mu.weights > 1e-15))

    with pytest.raises(AssertionError, match="at new points"):
        sf.testing.check(Forgetful())
