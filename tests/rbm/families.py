"""Models with exact answers, and random networks. T = I − (ones on the subdiagonal)."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from scipy.special import erf, erfc

from stochflow_rbm import RBM


class Case(NamedTuple):
    """A model, its means, and t ↦ P(weights · Z > t), each where it is known."""

    rbm: RBM
    means: np.ndarray | None = None
    tail: Callable[[np.ndarray], np.ndarray] | None = None
    weights: np.ndarray | None = None


def tandem(d):
    return np.eye(d) - np.eye(d, k=-1)


def dai_zhang(d):
    """Independent Exp(j) coordinates, whose sum is the largest of d unit exponentials."""
    T = tandem(d)
    rbm, means = RBM(-np.ones(d), T + T.T, T), 1 / np.arange(1, d + 1)
    return Case(rbm, means, lambda t: -np.expm1(d * np.log1p(-np.exp(-np.asarray(t)))), np.ones(d))


def harrison():
    """Harrison's tandem. Its covariance is 3/32."""

    def tail(t):
        return erfc(np.sqrt(2 * np.asarray(t))) + np.sqrt(2) * erf(np.sqrt(t)) / np.exp(t)

    return Case(RBM([-1, 0], np.eye(2), tandem(2)), np.array([0.5, 0.75]), tail, np.ones(2))


def wall_tail(rates, t):
    """P(ΣZ > t) in a wall tandem with distinct rates: FitzGerald and Warren's determinant."""
    with mpmath.workdps(40 + 3 * len(rates)):
        a, cdf = [mpmath.mpf(float(rate)) for rate in rates], mpmath.mpf(1)
        decays = [mpmath.exp(-2 * rate * float(t)) for rate in a]
        rows = np.array(
            [
                [rate**j * (1 - (-1) ** j * decay) for j in range(len(a))]
                for rate, decay in zip(a, decays, strict=True)
            ]
        )
        for i, rate in enumerate(a):
            cdf *= rows[i, i] / mpmath.fprod(rate - earlier for earlier in a[:i])
            rows[i + 1 :, i:] -= np.outer(rows[i + 1 :, i] / rows[i, i], rows[i, i:])
        return float(1 - cdf)


def wall(rates, *, means=True):
    """R = T, Σ = T Tᵀ, μ = −T rates. The means cost about d⁴/50 milliseconds."""
    rates, T = np.asarray(rates, float), tandem(len(rates))
    rbm, tail = RBM(-T @ rates, T @ T.T, T), np.vectorize(lambda t: wall_tail(rates, t))
    if not means:
        return Case(rbm, None, tail, np.ones(len(rates)))
    # The first n stations form a wall tandem too. E ΣZ is the integral of its tail over log t.
    step = 0.125
    t = np.exp(np.arange(np.log(1e-3 / rates.max()), np.log(30 / rates.min()) + 1, step))
    sums = [0, 0.5 / rates[0]]
    for n in range(2, len(rates) + 1):
        body = step * t @ [wall_tail(rates[:n], point) for point in t]
        sums.append(body + step * t[0] / np.expm1(step))
    return Case(rbm, np.diff(sums), tail, np.ones(len(rates)))


def symmetric(d, rho, r):
    """Correlation ρ and reflection −r between all coordinates, for (d − 1) r < 1."""
    off = 1 - np.eye(d)
    mean = (1 - (d - 2) * r + (d - 1) * r * rho) / (2 * (1 + r))
    return Case(RBM(-np.ones(d), np.eye(d) + rho * off, np.eye(d) - r * off), np.full(d, mean))


def normal_reflection(d, seed=0, coordinate=0):
    """R = I and a random dense Σ. Every marginal is exponential; the tail is one coordinate's."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(d, 3))
    Sigma = loadings @ loadings.T / 3 + np.diag(rng.uniform(0.5, 1.5, d))
    mu = -rng.uniform(0.5, 2, d)
    means = np.diag(Sigma) / (-2 * mu)
    rbm, weights = RBM(mu, Sigma, np.eye(d)), np.eye(d)[coordinate]
    return Case(rbm, means, lambda t: np.exp(-np.asarray(t) / means[coordinate]), weights)


def network(d, seed=0, *, loads=(0.5, 0.99), scvs=(0, 8)):
    """A random feedback network. With `scvs=(1, 1)` it is Jackson's, with means u / (1 − u)."""
    rng = np.random.default_rng(seed)
    routing = rng.random((d, d)) * (rng.random((d, d)) < 2.5 / d) + 0.2 * np.roll(np.eye(d), 1, 1)
    np.fill_diagonal(routing, 0)
    routing *= rng.uniform(0.4, 0.9, (d, 1)) / routing.sum(1, keepdims=True)
    arrivals = rng.uniform(0.1, 1, d)
    load, (arrival_scv, service_scv) = rng.uniform(*loads, d), rng.uniform(*scvs, (2, d))
    R = np.eye(d) - routing.T
    flow = np.linalg.solve(R, arrivals)
    Sigma = np.diag(arrivals * arrival_scv + flow @ routing) - routing.T * flow @ routing
    rbm = RBM(R @ (flow - flow / load), Sigma + R * (flow * service_scv) @ R.T, R)
    return Case(rbm, load / (1 - load) if scvs == (1, 1) else None)


def correlated(d, seed=0):
    """A dense model without symmetry, in which all coordinates rise and fall together.

    The correlations, of about 0.2 to 0.8, come from three common factors. Each face passes 30% to
    85% of its push on to the others.
    """
    rng = np.random.default_rng([seed, d])
    loadings = rng.dirichlet([3, 1, 1], d) ** 0.5 * rng.uniform(0.5, 0.93, (d, 1))
    correlation = loadings @ loadings.T
    np.fill_diagonal(correlation, 1)
    routing = rng.uniform(0.1, 1, (d, d)) * (1 - np.eye(d))
    R = np.eye(d) - routing / routing.sum(0) * rng.uniform(0.3, 0.85, d)
    noise, push_rates = rng.uniform(0.7, 1.4, d), rng.uniform(0.6, 1.6, d)
    return Case(RBM(-R @ push_rates, correlation * np.outer(noise, noise), R))


def disguised(case, seed=0, *, decades=3):
    """The same case in other units of space, time and push, with its coordinates shuffled."""
    rng, (rbm, means, tail, weights) = np.random.default_rng(seed), case
    order = rng.permutation(rbm.dimension)
    space, push = 10 ** rng.uniform(-decades, decades, (2, rbm.dimension))
    time, pairs = 10 ** rng.uniform(-decades, decades), np.ix_(order, order)
    mu, Sigma = time * space * rbm.mu[order], time * np.outer(space, space) * rbm.Sigma[pairs]
    return Case(
        RBM(mu, Sigma, np.outer(space, push) * rbm.R[pairs]),
        None if means is None else space * means[order],
        tail,
        None if weights is None else weights[order] / space,
    )
