import math

import pytest
import torch

import stochflow as sf
from tests.support import close, cloud


def plain(mu, values):
    return (mu.weights.double()[..., None] * values.double()).sum(-2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("batch", "n", "d"), [((), 1, 1), ((), 70_001, 3), ((2, 3), 517, 1), ((2,), 101, 37)]
)
def test_means_and_variances_are_the_weighted_sums(batch, n, d, weighted, dtype):
    mu = cloud(0, n, d, batch=batch, weighted=weighted).like(torch.empty((), dtype=dtype))
    mean, rtol = plain(mu, mu.points), 100 * torch.finfo(dtype).eps
    close(mu.mean(), mean, rtol)
    close(mu.variance(), plain(mu, (mu.points - mean[..., None, :]) ** 2), rtol)
    close(mu.integrate(mu.points[..., 0]), mean[..., 0], rtol)
    close(mu.integrate(mu.points[..., None, :]), mean[..., None, :], rtol)
    assert mu.mean().dtype == mu.variance().dtype == dtype


def test_long_sums_in_float32_keep_their_digits_far_from_the_origin():
    mu = sf.Measure(cloud(0, 10**6).points + 1e4).like(torch.empty((), dtype=torch.float32))
    close(mu.mean(), mu.points.double().mean(0), 1e-7)
    close(mu.variance(), mu.points.double().var(0, correction=0), 1e-6)


def test_signed_weights_and_nan_reach_the_sum():
    x = cloud(0, 3000, 2).points
    signed = sf.Measure.unchecked(x, x[:, 0].clone(), sf.Euclidean())
    close(signed.mean(), x[:, 0] @ x)
    x[7, 1] = math.nan
    assert sf.Measure.unchecked(x, x[:, 0], signed.space, True).mean().isnan().tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_derivatives_of_every_kind_pass_through_a_mean():
    mu = cloud(0, 3000)

    def mean(x):
        return mu.with_points(x).mean()[0]

    close(torch.func.grad(mean)(mu.points), mu.weights[:, None])
    close(torch.func.vmap(mean)(mu.points[None]), mu.mean())
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(mu.points, torch.ones_like(mu.points))
        close(torch.autograd.forward_ad.unpack_dual(mean(dual)).tangent, 1.0)
