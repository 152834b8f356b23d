"""Fits the network to the BAR by Levenberg–Marquardt steps on small, fresh batches."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.solvers.holomorphic import loops
from stochflow_rbm.solvers.holomorphic.network import Weights, log1p

ROUNDING = 3e-8
"""The residual per coordinate below which single precision can tell nothing."""


class Batch(NamedTuple):
    """Points x `[n, d]`, and the BAR's coefficients there, divided by its size and by √n."""

    x: np.ndarray
    gamma_faces: np.ndarray  # −γ_k, `[n, d]`
    balance: np.ndarray  # γ_0 − Σγ_k, in which the terms of first order have cancelled


def batches(bar: ScaledBAR, n: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Imaginary points, some stretched into boundary layers, and some moved to γ_0 = 0, where the
    faces alone must balance.

    A slow coordinate acts on a fast one only while it is as small as the fast one. So the layer
    lies at an x that is larger by the ratio of their speeds, and lengths count in that unit.
    """
    pool, d, speed = 25 * n, len(bar.mu), np.sqrt(np.diag(bar.Sigma))
    while True:
        x, k = bar.points(pool, rng), rng.integers(d, size=pool)
        fastest = speed[(abs(x) * speed).argmax(1), None]
        depth = np.sqrt(rng.random((pool, 1))) * (rng.random((pool, 1)) < 0.3)
        x *= np.maximum(fastest / speed, 1) ** depth
        rest = x * (np.arange(d) != k[:, None])
        variance, slope = bar.Sigma[k, k], (rest * bar.Sigma[k]).sum(1) - bar.mu[k]
        root = (np.sqrt(slope**2 + 2 * variance * bar.gamma_0(rest)) - slope) / variance
        moved = (rng.random(pool) < 0.3) & (abs(rest).max(1) > 0.002) & (root.real >= 0)
        x[moved, k[moved]] = root[moved]
        energy = abs(x * speed) ** 2
        length = energy.sum(1) / np.sqrt(energy @ speed**2)
        size = bar.size(x) * (1 + length) / (1 + np.linalg.norm(x, axis=1)) * np.sqrt(n)
        parts = x, x @ bar.R / size[:, None], -0.5 * (x @ bar.Sigma * x).sum(1) / size
        yield from map(Batch, *(np.split(part.astype(np.complex64), 25) for part in parts))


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
    real, imaginary = np.einsum("pnkr,kr->pnk", logs, a)
    log_x = log1p(s * x)
    f = -(real + 1j * imaginary) - log_x @ b.T

    # φ_k / φ_0 − 1, without cancellation near the origin.
    gap = f[:, 1:] - f[:, :1]
    growth, cosine = np.expm1(gap.real.clip(max=30)), -2 * np.sin(gap.imag / 2) ** 2
    excess = growth + cosine + growth * cosine + 1j * ((1 + growth) * np.sin(gap.imag))
    modulus = np.exp(np.minimum(f[:, 0].real, 0))
    residual = modulus * (batch.balance + (batch.gamma_faces * excess).sum(1))

    faces = modulus[:, None] * batch.gamma_faces * (1 + excess)
    terms = np.hstack([-faces.sum(1, keepdims=True), faces])
    loops.jacobian(x, c, u, a, z, logs, terms, jacobian)
    by_b = -terms[..., None] * log_x[:, None]
    by_b[:, 0], by_b[:, np.arange(1, d + 1), np.arange(d)] = faces * log_x, 0
    by_s = -(terms @ b) * s * x / (1 + s * x)
    columns = weights.viewing(jacobian)
    columns.log_s[0], columns.log_s[1] = by_s.real, by_s.imag
    columns.b[0], columns.b[1] = by_b.real, by_b.imag
    return np.concatenate([residual.real, residual.imag])


def misfit(weights: Weights, bar: ScaledBAR) -> float:
    """The root mean square of the residual at 2,500 fresh points."""
    jacobian = np.empty((2, 100, sum(part.size for part in weights)), np.float32)
    fresh = itertools.islice(batches(bar, 100, np.random.default_rng([0, 2])), 25)
    return float(np.linalg.norm([linearise(weights, batch, jacobian) for batch in fresh]) / 5)


def train(
    start: Weights,
    bar: ScaledBAR,
    rng: np.random.Generator,
    *,
    steps: int,
    batch: int,
    seconds: float,
) -> Weights:
    """Each step changes the last direction v as little as will solve J v = −r on the new batch.

    That needs only J Jᵀ, so the cost is linear in the number of weights. The rate falls to zero,
    which averages out the batches' noise, within `steps` or `seconds`, whichever ends first.
    """
    flat = np.concatenate([part.ravel() for part in start])
    weights, began = start.viewing(flat), time.thread_time()
    jacobian = np.empty((2, batch, len(flat)), np.float32)
    J = jacobian.reshape(2 * batch, -1)
    direction, power = np.zeros((2, len(flat)), np.float32)
    for step, points in zip(range(steps), batches(bar, batch, rng), strict=False):
        r = linearise(weights, points, jacobian)
        left = 1 - max(step / steps, 4 * (time.thread_time() - began) / seconds - 3)
        if left <= 0 or not np.linalg.norm(r) > ROUNDING * len(bar.mu):
            break
        if step % 5 == 0:  # weights that the residual hardly feels take larger steps
            power = 0.9 * power + 0.1 * np.einsum("ij,ij->j", J, J)
            units = (power / power.mean() + 1e-3) ** -0.25
        J *= units
        J += 1e-12  # subnormal products are slow
        gram = blas.ssyrk(1.0, J.T, trans=1, lower=True)
        diagonal = np.diag(gram)
        np.fill_diagonal(gram, 1.0001 * diagonal + 1e-5 * diagonal.mean() + 0.1 * (r @ r))
        factor, failed = lapack.spotrf(gram, lower=True, overwrite_a=True, clean=False)
        if failed:
            continue
        direction *= 0.96
        direction -= units * (lapack.spotrs(factor, r + J @ (direction / units), lower=True)[0] @ J)
        flat += direction * min(0.4 * left**1.5, 0.5 / np.linalg.norm(direction))
    return weights
