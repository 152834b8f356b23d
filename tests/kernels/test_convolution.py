import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import stochflow as sf
from stochflow import kernels as k
from stochflow.sums.tiles import tiled_sum
from tests.support import close, cloud, measures, seeds


class Cauchy(sf.StationaryKernel):
    definite = True

    def profile(self, difference):
        return 1 / (1 + difference.square().sum(-1))


class Cubic(sf.FeatureKernel):
    def features(self, x):
        return torch.cat([x, x**3], -1)


COSINE = k.Cosine([1, 1, 2 / 3, 0.5])
KERNELS = {
    "gaussian": k.Gaussian(0.7),
    "laplace": k.Laplace(1.3),
    "matern 3/2": k.Matern(0.8, 1.5),
    "matern 5/2": k.Matern(),
    "multiquadric": k.InverseMultiquadric(1.5, 0.7),
    "energy": k.Energy(),
    "cosine": COSINE,
    "indefinite cosine": k.Cosine([0.5, -2, 0, 1]),
    "linear": k.Linear(),
    "polynomial": k.Polynomial(3, 0.5),
    "fourier": k.RandomFourier(frequencies=8),
    "sum": k.Gaussian() + 2 * k.Linear(),
    "feature product": k.Cosine([1, -1]) * k.Linear(),
    "stationary product": k.Gaussian(2) * k.Cosine([1, 1]),
    "mixed product": k.Laplace() * k.Linear(),
    "user stationary": Cauchy(),
    "user features": Cubic(),
}
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def matches_pairs(kernel, mu, x, rtol=1e-10, rows=60):
    local = kernel.on(mu.space, mu.dimension)
    z = x[..., :rows, :].clone().requires_grad_()
    expected = (local(z, mu.points) * mu.weights[..., None, :]).sum(-1)
    close(kernel.convolve(mu, x)[..., :rows], expected, rtol)
    close(
        kernel.convolve_gradient(mu, x)[..., :rows, :],
        torch.autograd.grad(expected.sum(), z)[0],
        rtol,
    )


@every_kernel
@settings(max_examples=10)
@given(
    seeds,
    st.integers(1, 300),
    st.sampled_from([1, 1, 2, 5]),
    st.sampled_from([(), (2,)]),
    st.booleans(),
)
def test_every_route_gives_the_sum_over_pairs(kernel, seed, n, d, batch, own):
    mu = cloud(seed, n, d, 2, batch, weighted=True)
    matches_pairs(kernel, mu, mu.points if own else cloud(seed + 1, 50, d, 2, batch).points, 1e-8)


@every_kernel
@given(seeds, st.integers(1, 3), st.floats(0.01, 20))
def test_a_kernel_that_claims_to_be_definite_is(kernel, seed, d, scale):
    x = cloud(seed, 12, d, scale).points
    matrix = kernel(x, x)
    close(matrix, matrix.T)
    assert not kernel.definite or torch.linalg.eigvalsh(matrix)[0] >= -1e-12 * matrix.abs().max()


@every_kernel
def test_integers_lists_and_float32_give_the_float64_result(kernel):
    x, y = sf.Measure([0, 1]).points, sf.Measure([2]).points
    for pair in (([0, 1], [2]), (x.long(), y.long()), (x.float(), y)):
        assert torch.equal(kernel(*pair), kernel(x, y))


def test_only_indefinite_kernels_lack_the_claim():
    assert {name for name, kernel in KERNELS.items() if not kernel.definite} == {
        "energy",
        "indefinite cosine",
        "feature product",
    }


@settings(max_examples=20)
@given(seeds, st.integers(1, 3), st.floats(-4, 3), st.floats(-2, 2), st.sampled_from([0, 1e6]))
def test_the_gaussian_grid_is_good_to_1e8_at_any_spread(seed, d, spread, length, offset):
    lengths = 10**length * torch.linspace(1, 2, d).double()
    mu = cloud(seed, 9000 if d > 1 else 2000, d, 10 ** (spread + length), weighted=True)
    mu = mu.moved(mu.points + offset * 10**length)
    matches_pairs(k.Gaussian(lengths), mu, mu.points, 1e-8)


@pytest.mark.parametrize(
    ("kernel", "d", "space"),
    [
        (Cauchy(), 1, sf.Euclidean()),
        (Cauchy(), 2, sf.Euclidean()),
        (k.Gaussian(), 1, sf.Torus(3)),
        (k.Gaussian(0.5), 2, sf.Torus()),
        (k.Gaussian(), 3, sf.Euclidean()),
    ],
)
def test_large_smooth_sums_take_the_grid(kernel, d, space, monkeypatch):
    mu = cloud(0, 12_000, d, weighted=True, space=space)
    for name in ("summation.tiled_sum", "summation.generated", "gaussian._over_pairs"):
        monkeypatch.setattr(f"stochflow.sums.{name}", None)
    matches_pairs(kernel, mu, mu.points, 1e-8)


@pytest.mark.parametrize("kernel", [k.Gaussian([2] * 8 + [3]), k.InverseMultiquadric()])
@pytest.mark.parametrize("outlier", [0, 1e9])
def test_sums_in_high_dimension(kernel, outlier):
    mu = cloud(0, 1300, 9, batch=(2,), weighted=True)
    mu.points[:, :2, 0] += outlier
    for x in (mu.points, mu.points[:, :900], mu.points[:, 400:]):
        matches_pairs(kernel, mu, x, rows=1300)


@settings(max_examples=8)
@given(seeds, st.integers(50, 900), st.floats(-5, 3))
def test_a_gaussian_sum_serves_each_replica_alone(seed, n, spread):
    mu = cloud(seed, n, batch=(3,), weighted=True)
    mu = mu.moved(1e3 + mu.points * torch.tensor([1, 10**spread, 30])[:, None, None])
    for r in range(3):
        matches_pairs(k.Gaussian(0.5), mu[r], mu[r].points, 1e-9)
    together = k.Gaussian().convolve_gradient(mu, mu.points)
    close(together[0], k.Gaussian().convolve_gradient(mu[0], mu[0].points), 1e-9)


def test_a_kink_keeps_a_kernel_off_the_grid():
    class Tent(sf.StationaryKernel):
        def profile(self, difference):
            return (1 - difference.abs().sum(-1)).clamp(min=0)

    mu = cloud(0, 1500)
    matches_pairs(Tent(), mu, mu.points, 1e-12)


def test_a_changed_user_kernel_is_not_served_from_a_cache():
    class Bump(sf.StationaryKernel):
        width = 1.0

        def profile(self, difference):
            return torch.exp(-difference.square().sum(-1) / self.width)

    kernel, mu = Bump(), cloud(0, 2000)
    for kernel.width in (1.0, 1.5):
        matches_pairs(kernel, mu, mu.points, 1e-8)


@pytest.mark.parametrize("d", [1, 2])
def test_heavy_tails_and_far_particles_do_not_blow_the_grid_up(d):
    x = sf.as_law(torch.distributions.Cauchy(torch.zeros(d), 1.0)).sample(30_000)
    x[3] = 1e12
    matches_pairs(k.Gaussian(), sf.Measure(x), x, 1e-8)


def test_nothing_cancels_far_from_the_origin():
    x, shift = (
        torch.tensor([[0, 0], [1, 0], [1e9, 0]]).double(),
        torch.tensor([0, 0.1], dtype=torch.float64),
    )
    near = torch.tensor([[0, 0], [1, 0], [50, 0]]).double()
    far_fit, near_fit = (sf.functionals.MMD(k.Gaussian(), y + shift) for y in (x, near))
    close(far_fit.value(sf.Measure(x)), near_fit.value(sf.Measure(near)))
    close(far_fit.gradient(sf.Measure(x)), near_fit.gradient(sf.Measure(near)))


@every_kernel
@pytest.mark.parametrize("n", [3, 2000])
def test_coincident_points_have_finite_values_and_gradients(kernel, n):
    mu = sf.Measure(torch.zeros(n))
    close(kernel.convolve(mu, mu.points), kernel(mu.points[:1], mu.points[:1])[0].expand(n), 1e-8)
    assert kernel.convolve_gradient(mu, mu.points).abs().max() < 1e-10


def test_a_users_square_root_is_guarded_at_zero_distance():
    class Naive(sf.Kernel):
        def __call__(self, x, y):
            return torch.exp(-(x[..., :, None, :] - y[..., None, :, :]).square().sum(-1).sqrt())

    mu = cloud(0, 9, 2, batch=(2,))
    close(Naive().convolve(mu, mu.points), k.Laplace().convolve(mu, mu.points))
    close(Naive().convolve_gradient(mu, mu.points), k.Laplace().convolve_gradient(mu, mu.points))


@given(measures(), st.sampled_from([k.Laplace(), k.Energy()]))
def test_sorting_handles_ties(mu, kernel):
    tied = sf.Measure(mu.points.repeat(50, 1), mu.weights.repeat(50))
    matches_pairs(kernel, tied, tied.points)


@pytest.mark.parametrize("kernel", [k.Gaussian(), COSINE, k.Matern()])
def test_autograd_passes_through_a_compiled_sum_twice(kernel):
    def convolve(y, w, x):
        return kernel.convolve(sf.Measure(y, w), x)

    mu, x = cloud(0, 4, weighted=True), cloud(1, 3).points
    inputs = [t.clone().requires_grad_() for t in (mu.points, mu.weights, x)]
    assert torch.autograd.gradcheck(convolve, inputs)
    assert torch.autograd.gradgradcheck(convolve, inputs)


def test_a_fitted_lengthscale_gets_its_gradient():
    mu = cloud(0, 900)
    assert torch.autograd.gradcheck(
        lambda length: k.Gaussian(length).convolve(mu, mu.points).sum(),
        torch.ones((), dtype=torch.float64, requires_grad=True),
    )


def test_tiles_agree_with_one_block():
    mu = cloud(0, 1700, 2, weighted=True)
    close(
        tiled_sum(k.Matern(), False, mu.points[:300], mu.points, mu.weights),
        k.Matern()(mu.points[:300], mu.points) @ mu.weights,
    )


def test_a_subclass_that_redefines_the_kernel_loses_the_old_fast_path():
    class Doubled(k.Gaussian):
        def __call__(self, x, y):
            return 2 * super().__call__(x, y)

    class Wide(k.Gaussian):
        def profile(self, difference):
            return super().profile(difference / 3)

    class Shifted(k.Cosine):
        def features(self, x):
            return super().features(x) + 1

    mu = cloud(0, 700)
    for kernel in (Doubled(), Wide(), Shifted([1, 1])):
        matches_pairs(kernel, mu, mu.points, 1e-8)


@pytest.mark.parametrize(
    "kernel",
    [k.Gaussian(2), k.Laplace(), k.Matern(0.5), COSINE, k.Gaussian() * COSINE + k.Gaussian()],
)
def test_periodic_forms_are_periodic_and_definite(kernel):
    local, x = kernel.on(sf.Torus(4), 2), cloud(0, 40, 2, 3).points
    close(local(x + torch.tensor([4, -8]), x), local(x, x))
    assert torch.linalg.eigvalsh(local(x, x))[0] > -1e-11


def test_the_wrapped_gaussian_is_a_theta_function():
    x = torch.linspace(0, 6, 7).double()[:, None]
    series = sum(math.exp(-(n**2) / 2) * torch.cos(n * x) for n in range(-9, 10)) / math.sqrt(
        2 * math.pi
    )
    close(k.Gaussian().on(sf.Torus())(x, torch.zeros(1, 1)), series)


@pytest.mark.parametrize("kernel", [k.Linear(), k.Energy(), k.InverseMultiquadric(), Cubic()])
def test_a_kernel_with_no_periodic_form_is_refused_on_a_torus(kernel):
    with pytest.raises(sf.InputError, match="Torus"):
        kernel.on(sf.Torus())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: k.Gaussian(0), "lengthscale must be positive"),
        (lambda: k.Gaussian(math.nan), "lengthscale must be finite"),
        (lambda: k.Matern(nu=2), "0.5, 1.5 or 2.5"),
        (lambda: k.Cosine([]), "coefficients"),
        (
            lambda: k.Gaussian([1, 2, 3]).convolve(cloud(0, 3, 2), cloud(0, 3, 2).points),
            "3 entries",
        ),
        (lambda: k.Gaussian().convolve(cloud(0, 3, 2), cloud(0, 3, 1).points), "coordinates"),
    ],
)
def test_bad_kernel_input_is_named(make, cause):
    with pytest.raises(sf.InputError, match=cause):
        make()
