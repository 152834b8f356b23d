"""Checks of kernels and functionals."""

import torch
from torch import Tensor

from stochflow.functionals import Functional
from stochflow.kernels import FeatureKernel, Kernel
from stochflow.laws import Euclidean, Measure, Space
from stochflow.numerics.noise import Noise
from stochflow.sums.tiles import whole_sum
from stochflow.testing import require
from stochflow.testing.probing import blamed, dimensions, replicas_apart, same, sample

_MASS, _STEP = 1e-4, 1e-4  # of the atom that is added at a new point, and of its move


def check_kernel(
    kernel: Kernel, *, dimension: int | None = None, space: Space = Euclidean()
) -> None:
    """Symmetry, the claim `definite`, and every convolution against the sum over pairs."""
    name = type(kernel).__name__
    for d in dimensions(kernel, dimension, lambda d: kernel(*[sample(space, d).points[0]] * 2)):
        with blamed(name):
            mu, nu, large = sample(space, d), sample(space, d, 5, 1), sample(space, d, 800, 2)[0]
            local, pairs, symmetric, *_ = kernel.form(space, mu.points)
            require(symmetric, f"{name} is not symmetric: k(x, y) differs from k(y, x)")
            replicas_apart(lambda m: pairs(m.points, m.points[..., :4, :]), mu, f"{name}.__call__")  # noqa: B023
            if isinstance(local, FeatureKernel) and local.definite:
                derived = FeatureKernel.__call__(local, mu.points, nu.points)
                same(
                    local(mu.points, nu.points),
                    derived,
                    f"{name}.__call__ disagrees with its features",
                )
            for scale in (0.1, 1, 10) if kernel.definite else ():
                spectrum = torch.linalg.eigvalsh(pairs(x := scale * large.points[:60], x))
                require(
                    spectrum[0] >= -1e-9 * spectrum.abs().max(),
                    f"{name} claims to be definite, but a matrix of its values has the "
                    f"eigenvalue {spectrum[0]:.3g}",
                )
            for source, x in ((mu, nu.points), (mu, mu.points), (large, large.points)):
                for method, gradient in (("convolve", False), ("convolve_gradient", True)):
                    expected = whole_sum(pairs, gradient, x, source.points, source.weights)
                    same(
                        getattr(kernel, method)(source, x),
                        expected,
                        f"{name}.{method} is not the sum over pairs",
                    )
            for gradient in (False, True):
                own, theirs = (
                    whole_sum(pairs, gradient, mu.points, m.points, m.weights) for m in (mu, nu)
                )
                expected = own - theirs
                same(
                    kernel.witness(mu, nu, mu.points, gradient),
                    expected,
                    f"{name}.witness is wrong",
                )


def check_functional(
    functional: Functional, *, dimension: int | None = None, space: Space = Euclidean()
) -> None:
    """Replicas, weights, the claim `interacts`, and both derivatives against `value`."""
    name = type(functional).__name__
    for d in dimensions(functional, dimension, lambda d: functional.value(sample(space, d)[0])):
        with blamed(name):
            mu, x = sample(space, d), sample(space, d, 5, 1).points
            replicas_apart(functional.value, mu, f"{name}.value")
            variation = Functional.first_variation(functional, mu, x)
            own = functional.first_variation(mu, x)
            same(_centred(own), _centred(variation), f"{name}.first_variation disagrees with value")
            for m in (sample(space, d, weighted=False), mu):
                same(
                    functional.gradient(m),
                    _differences(functional, m),
                    f"{name}.gradient disagrees with value",
                    1e-5,
                )
            both = torch.cat([mu.points[..., :2, :], x], -2)
            same(
                functional.gradient(mu, both),
                Functional.gradient(functional, mu, both),
                f"{name}.gradient(mu, x) disagrees with first_variation",
            )
            _check_new_points(functional, mu, x)
            if not functional.interacts:
                other = functional.first_variation(sample(space, d, seed=2), x)
                same(
                    other,
                    own,
                    f"{name} claims that particles do not interact, but its first variation "
                    "depends on the measure",
                )
            _check_minibatch(functional, mu)


def _check_new_points(functional: Functional, mu: Measure, x: Tensor) -> None:
    """Autograd through empty atoms can be wrong in both methods alike. Differences cannot."""
    name = type(functional).__name__
    same(
        _centred(functional.first_variation(mu, x)),
        _centred(_rise_towards(functional, mu, x)),
        f"{name}.first_variation at new points disagrees with differences of value",
        1e-3,
    )
    slopes = [
        _rise_towards(functional, mu, x + step) - _rise_towards(functional, mu, x - step)
        for step in _STEP * torch.eye(mu.dimension, dtype=torch.float64)
    ]
    same(
        functional.gradient(mu, x),
        torch.stack(slopes, -1) / (2 * _STEP),
        f"{name}.gradient at new points disagrees with differences of value",
        1e-2,
    )


def _rise_towards(functional: Functional, mu: Measure, x: Tensor) -> Tensor:
    """The slope of F((1 − h) μ + h δ_x) at h = 0, for each of the points x."""

    def mixed(point: Tensor, h: float) -> Tensor:
        weights = torch.nn.functional.pad((1 - h) * mu.weights, (0, 1), value=h)
        return functional.value(
            Measure.unchecked(torch.cat([mu.points, point], -2), weights, mu.space)
        )

    base = functional.value(mu)
    rises = [4 * mixed(z, _MASS) - mixed(z, 2 * _MASS) - 3 * base for z in x.split(1, -2)]
    return torch.stack(rises, -1) / (2 * _MASS)


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True) if isinstance(values, Tensor) else values


def _differences(functional: Functional, mu: Measure, h: float = 1e-6) -> Tensor:
    """Central differences, which also catch a `value` that hides a part of itself from autograd."""
    units = torch.eye(mu.size * mu.dimension, dtype=torch.float64).reshape(
        -1, mu.size, mu.dimension
    )
    rises = [
        functional.value(mu.with_points(mu.points + h * e))
        - functional.value(mu.with_points(mu.points - h * e))
        for e in units
    ]
    return torch.stack(rises, -1).reshape(mu.points.shape) / (2 * h * mu.weights[..., None])


def _check_minibatch(functional: Functional, mu: Measure, draws: int = 200) -> None:
    noise, estimates = Noise(0, mu.points), []
    if functional.minibatch(noise) is functional:
        return
    for noise.step in range(draws):
        estimates.append(functional.minibatch(noise).gradient(mu))
    errors = torch.stack(estimates) - functional.gradient(mu)
    require(
        (errors.mean(0).abs() <= 6 * errors.std(0) / draws**0.5 + 1e-12).all(),
        f"{type(functional).__name__}.minibatch is biased: its gradients do not average to the "
        "full one",
    )
