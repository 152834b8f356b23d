"""Fits the network to the BAR by Levenberg–Marquardt steps on small, fresh batches."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stochflow_rbm.adjoint.prior import Observations, covariance
from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.solvers.holomorphic import loops
from stochflow_rbm.solvers.holomorphic.network import Weights, log1p
from stochflow_rbm.work import Budget

ROUNDING = 3e-8
"""The residual per coordinate below which single precision can tell nothing."""

# The points. These were tuned on dense, positively correlated models with d from 3 to 30.
POOL = 25  # batches that are drawn at once
RADII = 0.003, 0.1, 100
LAYERED, BALANCED = 0.3, 0.5  # the shares of points in boundary layers, and on γ_0 = 0
ALIGNED, SUM_WEIGHT = 0.9, 3.3  # points with this cosine to the sum count more, for its tail

# The steps.
MOMENTUM, RATE, LONGEST_STEP = 0.96, 0.4, 0.5


class Batch(NamedTuple):
    """Points x `[n, d]`, and the BAR's coefficients there, divided by its size and by √n."""

    x: np.ndarray
    gamma_faces: np.ndarray  # −γ_k, `[n, d]`
    balance: np.ndarray  # γ_0 − Σγ_k, in which the terms of first order have cancelled


def batches(bar: ScaledBAR, n: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Batches of n points, each weighted as the means feel it.

    Near a corner, the solution of a mean's Poisson equation grows like the squared distance, so a
    residual at x costs |x|⁻². Only the diagonal of Σ measures that length: all of it would
    overweight the directions of little noise, which a correlated model has many of.
    """
    pool, d = POOL * n, len(bar.mu)
    while True:
        x = bar.in_layers(bar.points(pool, rng, RADII), LAYERED, rng)
        x = bar.balanced(x, rng.integers(d, size=pool), rng.random(pool) < BALANCED)
        size = abs(x) ** 2 @ np.diag(bar.Sigma) * np.sqrt(n)
        along_sum = abs(x.sum(1)) ** 2 > ALIGNED**2 * d * (abs(x) ** 2).sum(1)
        size[along_sum] /= SUM_WEIGHT
        parts = x, x @ bar.R / size[:, None], -0.5 * (x @ bar.Sigma * x).sum(1) / size
        yield from map(Batch, *(np.split(part.astype(np.complex64), POOL) for part in parts))


def linearise(weights: Weights, batch: Batch, jacobian: np.ndarray) -> np.ndarray:
    """The residual `[2n]`, real parts first. Its derivatives go to `jacobian`, `[2, n, weights]`.

    The residual is |φ_0| times the BAR over φ_0, and that first factor is not differentiated:
    otherwise the fit would gain by shrinking φ_0.
    """
    x, (n, d) = batch.x, batch.x.shape
    a, b = (part.astype(np.float32) for part in weights.exponents())
    s, c = np.exp(weights.log_s, dtype=np.float32), np.exp(weights.log_c, dtype=np.float32)
    u = weights.u.astype(np.float32)

    z, logs = np.empty((2, n, len(c)), np.float32), np.empty((2, n, d + 1, len(c)), np.float32)
    loops.arguments(x, c, u, z, logs)
    np.multiply(np.log1p(logs[0], out=logs[0]), 0.5, out=logs[0])
    np.arctan(logs[1], out=logs[1])
    residual, terms = loops.residual(*batch, s, b, a, log1p(s * x), logs, jacobian)
    loops.jacobian(x, c, u, a, z, logs, terms, jacobian)
    return residual


def misfit(weights: Weights, bar: ScaledBAR) -> float:
    """The root mean square of the residual at 2,500 fresh points."""
    jacobian = np.empty((2, 100, sum(part.size for part in weights)), np.float32)
    fresh = itertools.islice(batches(bar, 100, np.random.default_rng([0, 2])), 25)
    return float(np.linalg.norm([linearise(weights, batch, jacobian) for batch in fresh]) / 5)


@functools.cache
def compile_loops() -> None:
    """Take one tiny step, so that compiling does not count against a budget."""
    bar, rng = ScaledBAR(-np.ones(1), np.eye(1), np.eye(1), np.ones(1)), np.random.default_rng(0)
    train(Weights.independent(1), bar, rng, steps=1, batch=2, budget=Budget(np.inf))
    covariance(Observations(np.ones((1, 1), complex), np.ones((1, 2), complex)), np.ones(1))


def train(
    start: Weights,
    bar: ScaledBAR,
    rng: np.random.Generator,
    *,
    steps: int,
    batch: int,
    budget: Budget,
) -> Weights:
    """Each step changes the last direction v as little as will solve J v = −r on the new batch.

    That needs only J Jᵀ, so the cost is linear in the number of weights. The rate falls to zero
    over the `steps`, which averages out the batches' noise.
    """
    flat = np.concatenate([part.ravel() for part in start])
    weights = start.viewing(flat)
    jacobian = np.empty((2, batch, len(flat)), np.float32)
    J = jacobian.reshape(2 * batch, -1)
    direction, power = np.zeros((2, len(flat)), np.float32)
    for step, points in zip(range(steps), batches(bar, batch, rng), strict=False):
        r = linearise(weights, points, jacobian)
        if budget.is_overdue() or not np.linalg.norm(r) > ROUNDING * len(bar.mu):
            break
        if step % 5 == 0:  # weights that the residual hardly feels take larger steps
            power = 0.9 * power + 0.1 * np.einsum("ij,ij->j", J, J)
            units = (power / power.mean() + 1e-3) ** -0.25
        wanted = loops.rescale(J, units, r, MOMENTUM * direction)
        try:
            change = loops.damped_solve(J @ J.T, 0.1 * (r @ r), wanted) @ J
        except np.linalg.LinAlgError:
            continue
        direction = MOMENTUM * direction - units * change
        rate = RATE * (1 - step / steps) ** 1.5
        flat += direction * min(rate, LONGEST_STEP / np.linalg.norm(direction))
    return weights
