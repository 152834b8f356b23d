"""Generated models, the questions put to their laws, and the right answers."""

import resource
import time
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from stochflow import Estimate
from stochflow_rbm import RBM
from stochflow_rbm.solvers import Simulation
from tests.rbm import families
from tests.rbm.families import Case

KINDS = "mean", "covariance", "tail", "quantile"


class Stopwatch:
    """Times a block: by the wall, on both threads together, and on the calling thread alone."""

    CLOCKS = time.perf_counter, time.process_time, time.thread_time

    def __enter__(self):
        self.began = np.array([clock() for clock in self.CLOCKS])
        return self

    def __exit__(self, *_):
        self.wall, self.cpu, self.caller = [clock() for clock in self.CLOCKS] - self.began

    def __str__(self):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        return f"{self.wall:.1f} s (CPU {self.cpu:.1f}, caller {self.caller:.1f}), {peak:.2f} GB"


def wall(rng, d):
    spans = [(0, 0.1), (-0.3, 0.3), (-1, 1), (-2.5, 0.5)]
    return families.wall(10 ** rng.uniform(*spans[rng.integers(4)], d))


def symmetric(rng, d):
    return families.symmetric(
        d, rng.uniform(-0.9 / (d - 1), 0.8), rng.uniform(-0.5, 0.95) / (d - 1)
    )


def normal(rng, d):
    return families.normal_reflection(d, rng.integers(2**32), rng.integers(d))


def network(rng, d):
    return families.network(d, rng.integers(2**32))


def dense(rng, d):
    """Random correlations of either sign, and an M-matrix R whose columns return 30% to 80%."""
    loadings, routing = rng.normal(size=(d, 2 * d)), rng.random((d, d)) * (1 - np.eye(d))
    R = np.eye(d) - routing / routing.sum(0) * rng.uniform(0.3, 0.8, d)
    return Case(RBM(-R @ rng.uniform(0.5, 2, d), loadings @ loadings.T / (2 * d), R))


def correlated(rng, d):
    return families.correlated(d, rng.integers(2**32))


def singular(rng, d):
    """A network with one source of noise too few."""
    rbm = network(rng, min(d, 4)).rbm
    loadings = rbm.volatility[:, 1:]
    return Case(RBM(rbm.mu, loadings @ loadings.T, rbm.R))


def blocks(rng, d):
    """A wall tandem beside Harrison's. Only the wall's sum has a known tail."""
    parts = wall(rng, max(d - 2, 2)), families.harrison()
    mu, means = np.r_[*(c.rbm.mu for c in parts)], np.r_[*(c.means for c in parts)]
    rbm = RBM(mu, block_diag(*(c.rbm.Sigma for c in parts)), block_diag(*(c.rbm.R for c in parts)))
    return Case(rbm, means, parts[0].tail, np.r_[parts[0].weights, 0, 0])


def harrison(rng, d):
    return families.harrison()


def product(rng, d):
    return families.dai_zhang(d)


CYCLE = [wall, network, normal, correlated, symmetric] * 2
CYCLE += [wall, correlated, dense, wall, correlated, dense, singular, blocks, harrison, product]
SIZES = [2, 3, 3, 4, 4, 5, 6, 8, 10, 12, 16]
SIMULATED = {network: 4.0, singular: 3.0, dense: 4.0, correlated: 4.0, symmetric: 2.0}
"""The seconds of a reference simulation. The other families have exact tails, and get one."""


def generate(seed):
    """The family of model `seed`, and the model: shuffled, with units of up to 1e±3."""
    rng, family = np.random.default_rng([seed, 5]), CYCLE[seed % len(CYCLE)]
    case = family(rng, int(rng.choice(SIZES)))
    return family, families.disguised(case, seed, decades=rng.choice([0, 1, 3]))


class Question(NamedTuple):
    """Tails of weights · Z at `t`, and its quantiles at `q`."""

    weights: np.ndarray
    t: np.ndarray
    q: np.ndarray


def answers(law, questions):
    """Flat Estimates by kind."""
    upper = np.triu_indices(law.rbm.dimension)
    tails = [law.tail(one.t, one.weights) for one in questions]
    quantiles = [law.quantile(one.q, one.weights) for one in questions]
    found = [[law.mean()], [law.covariance()[upper]], tails, quantiles]
    return {
        kind: Estimate(np.r_[*(e.value for e in parts)], np.r_[*(e.error for e in parts)])
        for kind, parts in zip(KINDS, found, strict=True)
    }


def reference(family, case):
    """Questions and their answers: exact where known, and otherwise from a long simulation.

    No fit enters them, and the simulation has a seed of its own.
    """
    rbm, d = case.rbm, case.rbm.dimension
    law = Simulation().solve(rbm, rtol=1e-5, budget=SIMULATED.get(family, 1.0), seed=10**6)
    mean, covariance, rng = law.mean().value, law.covariance().value, np.random.default_rng(d)
    some = rng.exponential(size=d) * (rng.permutation(d) <= d // 2) / mean
    questions = []
    for w in np.ones(d) if case.tail is None else case.weights, some:
        t = w @ mean + np.sqrt(w @ covariance @ w) * np.array([-0.6, 0.3, 1.5, 3, 5, 7.5, 10.5])
        questions.append(Question(w, t[t > 0], np.array([0.5, 0.99, 0.999])))
    if case.tail is not None:
        w, t, _ = questions[0]
        tail = case.tail(t)
        questions[0] = Question(w, t[tail > 1e-7], 1 - tail[[1, 3, 4]])

    truth = answers(law, questions)
    exact = {"mean": case.means}
    if case.tail is not None:
        exact |= {"tail": tail[tail > 1e-7], "quantile": t[[1, 3, 4]]}
    for kind, values in exact.items():
        if values is not None:
            truth[kind].value[: len(values)], truth[kind].error[: len(values)] = (
                values,
                1e-9 * values,
            )
    return questions, truth
