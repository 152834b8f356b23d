"""Each compiled route against the sum over pairs in torch, in double precision."""

import math

import pytest
import torch

import stochflow as sf
from stochflow import compiler
from stochflow import kernels as k
from stochflow.kernels.stein import Stein
from stochflow.numerics import compiled
from stochflow.sums import summation
from stochflow.sums.tiles import tiled_sum
from tests.support import close, cloud, experiment, langevin

precisions = pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
TOLERANCE = {torch.float64: 1e-11, torch.float32: 3e-5}


class Ridge(sf.Law):
    """A law whose score has a full Jacobian."""

    def log_density(self, x):
        return -x.square().sum(-1) - x.sum(-1).square() ** 2 / x.shape[-1] ** 2


def stretched(d):
    return torch.linspace(1, 2, d) * math.sqrt(d)


KERNELS = {
    "gaussian": lambda d: k.Gaussian(stretched(d)),
    "laplace": lambda d: k.Laplace(math.sqrt(d)),
    "matern 3/2": lambda d: k.Matern(math.sqrt(d), 1.5),
    "matern 5/2": lambda d: k.Matern(stretched(d)),
    "root": lambda d: k.InverseMultiquadric(),
    "power": lambda d: k.InverseMultiquadric(2, 1.3),
    "energy": lambda d: k.Energy(0.5),
    "cosine": lambda d: k.Cosine([0.8, -0.1, 0, 0.1], period=5),
    "square": lambda d: k.Polynomial(2, 0.5),
    "cube": lambda d: k.Polynomial(3, 0),
    "fourier": lambda d: k.RandomFourier(stretched(d), 70),
    "stein": lambda d: Stein(k.InverseMultiquadric(1.5), sf.laws.Normal(1, stretched(d))),
    "stein of gaussian": lambda d: Stein(k.Gaussian(stretched(d)), Ridge()),
    "stein of matern 3/2": lambda d: Stein(k.Matern(math.sqrt(d), 1.5), Ridge()),
    "stein of matern 5/2": lambda d: Stein(k.Matern(stretched(d)), Ridge()),
}
every_route = pytest.mark.parametrize("make", KERNELS.values(), ids=KERNELS)


@pytest.fixture(autouse=True)
def compile_small_sums(monkeypatch):
    monkeypatch.setattr(summation, "_WORTH_COMPILING", {True: 0, False: 0})


def three_threads(monkeypatch):
    """Splits every loop three ways, and runs the parts in turn."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(compiled.Loop, "__call__", lambda self, _, *a: self._serial(3, *a))


def signed(seed, n, d, batch=()):
    """Weights of both signs, and a few points that coincide."""
    mu = cloud(seed, n, d, batch=batch, weighted=True)
    mu.points[..., -2:, :] = mu.points[..., :1, :]
    return sf.Measure.unchecked(mu.points, mu.weights * (torch.arange(n) % 3 - 0.5), mu.space)


def agrees(kernel, mu, x, dtype, tolerance=None):
    mu, x = mu.like(x.to(dtype)), x.to(dtype)
    exact = mu.like(x.double())
    for gradient in (False, True):
        with torch.no_grad(), compiler.Cache().opened() as cache:
            found = kernel._sum(mu, x, gradient)
            pairs = kernel.form(mu.space, x).pairs
            expected = tiled_sum(pairs, gradient, x.double(), exact.points, exact.weights)
        assert not any("torch" in route for route in cache.routes.values())
        assert found.dtype == dtype
        close(found, expected, tolerance or TOLERANCE[dtype])


@every_route
@precisions
@pytest.mark.parametrize(("n", "d"), [(141, 1), (77, 3), (67, 14)])
def test_a_compiled_sum_is_the_sum_over_pairs(make, dtype, n, d):
    mu = signed(0, n, d, (2,))
    agrees(make(d), mu, torch.cat([mu.points[:, :9], cloud(1, 40, d, batch=(2,)).points], 1), dtype)


@pytest.mark.parametrize("name", ["matern 5/2", "cosine", "square", "fourier", "stein"])
@pytest.mark.parametrize(
    ("n", "m", "d", "batch"), [(200, 195, 13, ()), (70, 70, 3, (13,)), (9, 4200, 2, ())]
)
def test_three_threads_give_the_sum_of_one(name, n, m, d, batch, monkeypatch):
    kernel, mu = KERNELS[name](d), signed(0, n, d, batch)
    x = mu.points[..., :m, :] if m <= n else cloud(1, m, d).points
    alone = kernel.convolve_gradient(mu, x)
    three_threads(monkeypatch)
    close(kernel.convolve_gradient(mu, x), alone, 1e-12)


@pytest.mark.parametrize("kernel", [k.Gaussian(), k.Laplace(), k.Matern(stretched(20))])
@precisions
def test_distant_clusters_keep_their_digits(kernel, dtype):
    mu = signed(0, 150, 20)
    points = 0.3 * mu.points + 0.001 / torch.finfo(dtype).eps
    if dtype is torch.float32 or not isinstance(kernel.lengthscale, torch.Tensor):
        points[::2] *= -1
    agrees(kernel, mu.with_points(points), points, dtype)


@precisions
@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e3, 1e6])
def test_a_stein_sum_does_not_depend_on_the_unit(dtype, unit):
    def sums(s):
        kernel, mu = Stein(k.Gaussian(s), sf.laws.Normal(0, s)), cloud(0, 90, 2, s)
        mu = mu.like(mu.points.to(dtype))
        return kernel.convolve(mu, mu.points) * s**2, kernel.convolve_gradient(mu, mu.points) * s**3

    for found, expected in zip(sums(unit), sums(1.0), strict=True):
        close(found, expected, TOLERANCE[dtype])


def test_a_small_cloud_in_single_precision_keeps_its_cosine_forces():
    mu = signed(0, 300, 2)
    agrees(k.Cosine([1, 1]), mu.with_points(x := 1 + 1e-4 * mu.points), x, torch.float32)


def test_a_cosine_series_may_be_long():
    mu = signed(0, 9, 2)
    agrees(k.Cosine(1 / torch.arange(1, 1025) ** 2), mu, mu.points, torch.float64)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_single_precision_works_in_any_unit(unit):
    mu = signed(0, 30, 3)
    agrees(k.Laplace(unit), mu.with_points(mu.points * unit), mu.points * unit, torch.float32)


@every_route
@pytest.mark.parametrize("d", [1, 3])
def test_a_nan_shows_in_the_sum(make, d):
    mu = signed(0, 130, d)
    x = mu.points.clone()
    x[5, 0] = math.nan
    assert make(d).convolve(mu, x)[5].isnan()
    assert make(d).convolve_gradient(mu, x)[5].isnan().any()
    assert make(d).convolve(mu.with_points(x), mu.points).isnan().all()


@pytest.mark.parametrize("name", ["root", "cosine", "square", "fourier"])
def test_a_long_sum_in_single_precision_does_not_drift(name):
    kernel, x = KERNELS[name](3), torch.tensor([[0.1, 0.2, 0.3], [1, 0, -1]])
    mu = sf.Measure(x[1].expand(300_000, 3)).like(x)
    close(kernel.convolve(mu, x), kernel(x.double(), x[1:].double())[:, 0], 5e-6)


@precisions
@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu", "softplus"])
@pytest.mark.parametrize(
    ("inputs", "loss"), [(2, "logistic"), (9, "squared"), (19, "cross-entropy")]
)
def test_a_compiled_network_is_the_network_in_torch(dtype, activation, inputs, loss):
    z, labels = cloud(0, 75, inputs).points, torch.arange(75) % (2 if loss == "logistic" else 3)
    network = sf.functionals.TwoLayerNetwork(z, labels, activation, loss)
    mu = cloud(1, 131, network.dimension, batch=(2,), weighted=True)
    metrics = {"risk": sf.metrics.Objective()}
    training = experiment(langevin(network, 0.0), mu, steps=2, dtype=dtype, metrics=metrics)
    found, expected = training.run(), training.replace(compiled=False).run()
    assert all(way.startswith("compiled") for what, way in found.routes.items() if what != "dt")
    close(found["risk"].values, expected["risk"].values, TOLERANCE[dtype])
    close(found.final.points, expected.final.points, TOLERANCE[dtype])


def test_a_witness_follows_weights_and_targets_that_change_in_place():
    kernel, mu, nu = k.Laplace(), cloud(0, 20, 2, weighted=True), cloud(1, 5, 2)
    for changed in (mu.weights, nu.points, nu.weights, mu.points):
        with torch.no_grad():
            found = kernel.witness(mu, nu, mu.points)
        close(
            found,
            kernel(mu.points, mu.points) @ mu.weights - kernel(mu.points, nu.points) @ nu.weights,
        )
        changed[0] *= 2


def test_a_witness_works_in_inference_mode():
    kernel, nu = k.Laplace(), cloud(1, 5, 2)
    expected = kernel.witness(cloud(0, 20, 2), nu, cloud(0, 20, 2).points)
    with torch.inference_mode():
        mu = cloud(0, 20, 2)
        close(kernel.witness(mu, nu, mu.points), expected)


def test_a_users_energy_gets_the_gradient_of_the_built_in():
    kernel, mu = k.Matern(), cloud(0, 30, 2, batch=(2,), weighted=True)
    x = mu.points.clone().requires_grad_()
    energy = 0.5 * mu.integrate(kernel.convolve(mu.with_points(x), x))
    (found,) = torch.autograd.grad(energy, x, torch.tensor([1.0, 1.0]).double())
    close(found, mu.weights[..., None] * sf.functionals.Interaction(kernel).gradient(mu))


@pytest.mark.parametrize("root", [lambda z: z.norm(dim=-1), lambda z: z.square().sum(-1).sqrt()])
def test_a_stein_discrepancy_refuses_a_root_that_hides_the_curvature(root):
    class Matern(sf.StationaryKernel):
        def profile(self, difference):
            return (1 + root(difference)) * torch.exp(-root(difference))

    with pytest.raises(sf.InputError, match="second derivative"):
        sf.distances.ksd2([0.0], sf.laws.Normal(), Matern())
