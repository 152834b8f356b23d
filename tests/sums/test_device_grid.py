"""The grid sums that a GPU takes. They are plain torch, so the CPU can test them too."""

import pytest
import torch

import stochflow as sf
from stochflow.sums import algorithms, costs
from tests.support import close, cloud, experiment, langevin, needs_gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Cauchy(sf.Kernel):
    def __call__(self, x, y):
        return 1 / (4 + (x[..., :, None, :] - y[..., None, :, :]).square().sum(-1))


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    ("kernel", "d", "space"),
    [
        *((3 * sf.kernels.Gaussian(1.5), d, sf.Euclidean()) for d in (1, 2, 3)),
        *((Cauchy(), d, sf.Euclidean()) for d in (1, 2)),
        (sf.kernels.Gaussian(1.0), 2, sf.Torus()),
    ],
)
def test_a_grid_gives_the_sum_over_all_pairs(kernel, d, space, gradient, monkeypatch):
    monkeypatch.setattr(costs, "device_grid", lambda *_: 0)
    mu, x = (
        cloud(0, 60, d, batch=(2,), weighted=True, space=space),
        cloud(1, 9, d, batch=(2,)).points,
    )
    (term,) = kernel.on(space, d).structure(d)
    sources = [(mu.points.to(DEVICE), mu.weights.to(DEVICE))]
    found = algorithms.by_device_grid(term, gradient, x.to(DEVICE), sources, space.period)
    expected = (kernel.convolve_gradient if gradient else kernel.convolve)(mu, x)
    close(found.cpu().view(expected.shape), expected, 1e-7)


@needs_gpu
@pytest.mark.parametrize(
    ("kernel", "d", "route"),
    [(sf.kernels.Gaussian(), 2, "grid"), (sf.kernels.Laplace(), 1, "one sort, on the host")],
)
def test_a_large_run_leaves_all_pairs_and_repeats_exactly(kernel, d, route):
    model = langevin(sf.functionals.Interaction(kernel))
    run = experiment(model, particles=200_000, dimension=d, steps=3, device="cuda")
    result = run.run()
    assert result.routes[f"force of {type(kernel).__name__}"] == route
    assert torch.equal(run.run().final.points, result.final.points)
    close(result.final.points.cpu(), run.replace(device="cpu").run().final.points, 1e-9)
