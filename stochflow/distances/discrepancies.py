"""Distances that a kernel defines."""

import torch
from torch import Tensor

from stochflow.distances.pairs import pair
from stochflow.errors import InputError
from stochflow.kernels import Kernel
from stochflow.kernels.stein import Stein
from stochflow.laws import Law, Measure, Space, as_law
from stochflow.laws.adoption import adopt, require_positive_density
from stochflow.laws.convert import LawLike, as_measure
from stochflow.laws.measure import joint_batch
from stochflow.numerics.inputs import placed
from stochflow.numerics.memo import per_run
from stochflow.validation import of_type


def mmd2(mu: LawLike, nu: LawLike, kernel: Kernel, *, unbiased: bool = False) -> Tensor:
    """∬ k d(μ − ν) d(μ − ν) for each replica.

    With `unbiased`, the points are read as samples, and the pairs of a point with itself are
    left out. That estimate can be negative.
    """
    mu, nu = pair(mu, nu)
    nu, kernel = as_measure(nu, "nu, for the MMD,"), of_type("kernel", kernel, base=Kernel)
    atoms, masses = (placed(part, mu.points) for part in (nu.points, nu.weights))
    nu = Measure.unchecked(atoms, masses, nu.space, nu.equal_weights)
    if unbiased:
        across = mu.expand((both := kernel.convolve(nu, mu.points)).shape[:-1]).integrate(both)
        return _without_diagonal(kernel, mu) + _without_diagonal(kernel, nu) - 2 * across
    mu = mu.expand(joint_batch(mu.batch, nu.batch))
    both = nu.expand(mu.batch)
    points, weights = (
        torch.cat([mu.points, both.points], -2),
        torch.cat([mu.weights, -both.weights], -1),
    )
    total = (weights * kernel.witness(mu, nu, points)).sum(-1)
    # Rounding can take a zero below zero. The slope is left alone.
    return total - total.detach().clamp(max=0) if kernel.definite else total


def _without_diagonal(kernel: Kernel, mu: Measure) -> Tensor:
    x, distinct = mu.points[..., None, :], 1 - mu.integrate(mu.weights)
    if not (distinct > 0).all():
        raise InputError("the unbiased estimate needs at least two points in each measure")
    diagonal = kernel.form(mu.space, mu.points).pairs(x, x)[..., 0, 0]
    return mu.integrate(kernel.convolve(mu, mu.points) - mu.weights * diagonal) / distinct


def stein_kernel(target: LawLike, kernel: Kernel, mu: Measure) -> Kernel:
    """The Stein kernel of `target`, for the points of μ."""
    if mu.space.bounded:
        raise InputError("Stein's identity fails at walls; in a box, use MMD or KL")
    return _stein_kernel(as_law(target, "target"), kernel, mu.space, mu.dimension)


@per_run
def _stein_kernel(target: Law, kernel: Kernel, space: Space, dimension: int) -> Kernel:
    law = adopt(target, space, dimension)
    require_positive_density(law, space, "the target of a Stein discrepancy")
    return Stein(kernel.on(space, dimension), law)


def ksd2(mu: LawLike, target: LawLike, kernel: Kernel) -> Tensor:
    """The squared kernel Stein discrepancy from `target`, of which only the score is needed."""
    mu = as_measure(mu, "mu")
    stein = stein_kernel(target, of_type("kernel", kernel, base=Kernel), mu)
    return mu.integrate(stein.convolve(mu, mu.points))
