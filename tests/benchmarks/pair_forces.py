"""Coulomb sums against all pairs in JAX, and cell lists against SciPy's k-d tree.

python -m tests.benchmarks.pair_forces [WORD...]    # the races whose names have one of the words
python -m tests.benchmarks.pair_forces growth       # from 10⁴ to 10⁶ points, with the errors
"""

import math
import sys
import time
from functools import partial

import numpy as np
import torch
from scipy.spatial import KDTree

import stochflow as sf
from stochflow.sums.tiles import tiled_sum
from tests.benchmarks.race import Race, duration, report

COULOMB = sf.kernels.Coulomb()
SOURCES = 4096  # of the N, on which JAX is timed


def coulomb(d, n=10**5):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    mu = sf.Measure(np.random.default_rng(0).standard_normal((n, d)))
    columns = jnp.array(mu.points.numpy().T)

    def add(totals, sources):
        for y in sources:
            z = [y[k] - columns[k] for k in range(d)]
            square = sum(a * a for a in z)
            pull = jnp.where(square > 0, 1 / (square if d == 2 else square * jnp.sqrt(square)), 0)
            totals = tuple(total + a * pull for total, a in zip(totals, z, strict=True))
        return totals, None

    @jax.jit
    def blocked(sources):
        """A few sources at a time against all targets. Blocks of targets were 2 to 10× slower."""
        return jax.lax.scan(add, (jnp.zeros(n),) * d, sources.reshape(-1, 4, d))[0]

    some = columns.T[:SOURCES]
    expected = COULOMB.convolve_gradient(sf.Measure(mu.points[:SOURCES]), mu.points[:9])
    assert np.allclose(np.array(blocked(some)).T[:9] / SOURCES, expected)
    ours = partial(COULOMB.convolve_gradient, mu, mu.points)
    peers = {"JAX": (lambda: jax.block_until_ready(blocked(some)), SOURCES / n)}
    return Race((ours, 1), peers, 50 if d == 2 else 20)


class Confidence(sf.StationaryKernel):
    """Hegselmann and Krause's pull towards the opinions within reach."""

    def __init__(self, support):
        self.support = support

    def profile(self, difference):
        return (difference.square().sum(-1) - self.support**2).clamp(max=0) / 2


def neighbours(d, count, in_run, n=30_000, steps=20):
    """Uniform points, with about `count` within reach of each."""
    x = np.random.default_rng(0).random((n, d))
    radius = (count / n / [2, math.pi, 4 * math.pi / 3][d - 1]) ** (1 / d)
    kernel, mu = Confidence(radius), sf.Measure(x)

    def scipy():
        tree = KDTree(x, balanced_tree=False, compact_nodes=False)
        i, j = tree.query_pairs(radius, output_type="ndarray").T.copy()
        gaps = (column[i] - column[j] for column in x.T.copy())
        return np.stack([np.bincount(i, gap, n) - np.bincount(j, gap, n) for gap in gaps], 1) / n

    call = partial(kernel.convolve_gradient, mu, mu.points)
    assert abs(scipy() - call().numpy()).max() < 1e-14
    model = sf.dynamics.MeanFieldLangevin(sf.functionals.Interaction(kernel), 0.0)
    run = sf.Experiment(model, mu, dt=0.01, steps=steps).run
    return Race((run, steps) if in_run else (call, 1), {"SciPy": (scipy, 1)}, 2)


def clouds(n, d):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((n, d))
    return {
        "normal": sf.Measure(normal),
        "40% in a core of 0.001": sf.Measure(normal * np.where(rng.random((n, 1)) < 0.4, 1e-3, 1)),
        "six decades of scales": sf.Measure(normal * 10 ** (-6 * rng.random((n, 1)))),
        "uniform on a torus": sf.Measure(rng.random((n, d)), space=sf.Torus(1)),
    }


def growth():
    """The error is the largest of 40 points, over the median force or their own if larger."""
    print("| Cloud | d | N | Time | Error |\n| --- | --- | --- | --- | --- |")
    for d, n in ((d, n) for d in (2, 3) for n in (10**4, 10**5, 10**6)):
        for name, mu in clouds(n, d).items():
            best = math.inf
            for _ in range(3 if n < 10**6 else 2):
                began = time.perf_counter()
                forces = COULOMB.convolve_gradient(mu, mu.points)
                best = min(best, time.perf_counter() - began)
            error = ""
            if n <= (10**4 if mu.space.period else 10**5):
                pairs = COULOMB.form(mu.space, mu.points).pairs
                exact = tiled_sum(pairs, True, mu.points[:40], mu.points, mu.weights)
                scale = torch.maximum(exact.norm(dim=-1), forces.norm(dim=-1).median())
                error = f"{((forces[:40] - exact).norm(dim=-1) / scale).max():.0e}"
            print(f"| {name} | {d} | {n:,} | {duration(best)} | {error} |", flush=True)


RACES = {f"Coulomb, N = 10⁵, d = {d}": partial(coulomb, d) for d in (2, 3)} | {
    f"Support, d = {d}, {count} neighbours, {'a step' if in_run else 'one call'}": partial(
        neighbours, d, count, in_run
    )
    for d, count in ((1, 300), (2, 10), (2, 30), (2, 100), (3, 100))
    for in_run in (False, True)
}

if __name__ == "__main__":
    growth() if sys.argv[1:] == ["growth"] else report(RACES)
