"""Time per step of whole runs through the public API, beside the peers.

Run `python -m tests.benchmarks.particles [WORD...]`. Our times include setting up and checking
each run. The peers' times leave out compilation unless the name says otherwise. Each peer's drift
is checked against ours first.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import ot
import torch
from scipy import stats

import stochflow as sf
from tests.benchmarks import peers
from tests.benchmarks.race import Race, report

DT, SIGMA = 0.01, 1.0
COEFFICIENTS = [1] + [2 / (1 + k) for k in range(1, 6)]
ATOMS = np.arange(-9.0, 10.0, 2.0)


def cloud(n, d=1, scale=5.0, dtype="float64"):
    return (scale * np.random.default_rng(1).standard_normal((n, d))).astype(dtype)


def ours(functional, x0, steps, drifts=(), **options):
    expected = -functional.gradient(sf.Measure(x0)).numpy()
    for drift, x in drifts:
        tolerance = 1e-8 if x0.dtype == np.float64 else 1e-3
        assert (
            abs(np.reshape(drift(x), x0.shape) - expected).max() <= tolerance * abs(expected).max()
        )
    dynamics = sf.dynamics.MeanFieldLangevin(functional, SIGMA)
    return sf.Experiment(
        dynamics, x0, dt=DT, steps=steps, seed=0, dtype=x0.dtype.name, **options
    ).run, steps


def ornstein_uhlenbeck():
    x0 = cloud(10_000, scale=1)
    diffrax = peers.diffrax_euler(lambda x: -x / 50, SIGMA, x0[:, 0], DT, 2000)
    return Race(ours(sf.functionals.Quadratic(0.02), x0, 5000), {"diffrax": (diffrax, 2000)}, 2)


def with_metrics(peer, record, goal):
    x0, target = cloud(10_000, scale=1), torch.distributions.Normal(0.0, 5.0)
    metrics = {"KL": sf.metrics.KL(target)} | {
        f"W{p}": sf.metrics.Wasserstein(target, p) for p in (1, 2)
    }
    quantiles = stats.norm(0, 5).ppf((np.arange(10_000) + 0.5) / 10_000)
    script = peers.numpy_euler(lambda x: -x / 50, SIGMA, x0[:, 0], DT, 300, record(quantiles))
    return Race(
        ours(sf.functionals.Quadratic(0.02), x0, 3000, metrics=metrics), {peer: (script, 300)}, goal
    )


def cosine(n, steps):
    x0, mmd = cloud(n), sf.functionals.MMD(sf.kernels.Cosine(COEFFICIENTS), ATOMS)
    if n == 100:
        drift = peers.cosine_pairwise(COEFFICIENTS, ATOMS)
        diffrax = peers.diffrax_euler(drift, SIGMA, x0[:, 0], DT, steps // 10)
        return Race(
            ours(mmd, x0, steps, [(drift, x0[:, 0])]),
            {"diffrax, pairwise": (diffrax, steps // 10)},
            10,
        )
    drifts = {
        "JAX": peers.cosine_features(COEFFICIENTS, ATOMS),
        "JAX by powers": peers.cosine_powers(COEFFICIENTS, ATOMS),
    }
    solves = {
        name: (peers.jax_euler(f, SIGMA, x0[:, 0], DT, steps // 10), steps // 10)
        for name, f in drifts.items()
    }
    return Race(ours(mmd, x0, steps, [(f, x0[:, 0]) for f in drifts.values()]), solves, 8)


def weighted(functional, d, steps):
    x0 = cloud(10_000, d, 1)
    dynamics = sf.dynamics.MeanFieldLangevin(functional, SIGMA)
    unequal, equal = (
        (sf.Experiment(dynamics, sf.Measure(x0, weights), dt=DT, steps=steps, seed=0).run, steps)
        for weights in (np.random.default_rng(2).uniform(0.5, 1.5, len(x0)), None)
    )
    return Race(unequal, {"equal weights": equal}, 0.8)


def gaussian(d, steps, target):
    x0 = cloud(10_000, d, 5 if d < 3 else 1)
    atoms = ATOMS[:, None] if d == 1 else x0[:10] + 0.5
    blocked = peers.gaussian_blocked(atoms)
    keops = peers.keops_mmd(lambda z: (-0.5 * (z | z)).exp() * z, atoms)
    solves = {
        "JAX, blocked": (peers.jax_euler(blocked, SIGMA, x0, DT, 2), 2),
        "KeOps": (peers.numpy_euler(keops, SIGMA, x0, DT, 1), 1),
    }
    mmd = sf.functionals.MMD(sf.kernels.Gaussian(1.0), atoms)
    return Race(ours(mmd, x0, steps, [(jax.jit(blocked), x0), (keops, x0)]), solves, target)


class Cauchy(sf.StationaryKernel):
    def profile(self, difference):
        return 1 / (1 + difference.square().sum(-1))


def on_the_line(kernel, force, target):
    x0, keops = cloud(10_000), peers.keops_mmd(force, ATOMS[:, None])
    solve = peers.numpy_euler(keops, SIGMA, x0, DT, 1)
    return Race(
        ours(sf.functionals.MMD(kernel, ATOMS), x0, 200, [(keops, x0)]),
        {"KeOps": (solve, 1)},
        target,
    )


def double_well(x):
    return ((x**2 - 1) ** 2 / 4).sum(-1)


class Spread(sf.Functional):
    def value(self, mu):
        mean = (mu.weights[..., None] * mu.points).sum(-2, keepdim=True)
        return mu.integrate((mu.points - mean).square().sum(-1))


def users(kind, n, dtype, target):
    x0, steps = cloud(n, scale=1, dtype=dtype), 10_000 if n == 100 else 3000
    functional = sf.functionals.Potential(double_well) if kind == "potential" else Spread()
    drift = jax.grad(lambda x: -double_well(x) if kind == "potential" else -len(x) * jnp.var(x))
    run, solve = (
        ours(functional, x0, steps, [(drift, x0[:, 0])]),
        partial(peers.diffrax_euler, drift, SIGMA, x0[:, 0], DT, steps),
    )
    return Race(run, {"diffrax": ((lambda: solve()()) if n == 100 else solve(), steps)}, target)


def network():
    inputs = torch.from_numpy(cloud(1000, 10, 1))
    targets, x0 = inputs[:, 0].sin(), cloud(1000, 12, 0.5)
    a, w, b = (
        torch.tensor(part, requires_grad=True) for part in (x0[:, 0], x0[:, 1:-1], x0[:, -1])
    )
    optimiser = torch.optim.SGD([a, w, b], lr=DT * 1000)

    def train():
        for _ in range(30):
            optimiser.zero_grad()
            outputs = torch.nn.functional.linear(inputs, w, b).tanh() @ a / 1000
            (0.5 * (outputs - targets).square().mean()).backward()
            optimiser.step()
            with torch.no_grad():
                for p in (a, w, b):
                    p.add_(torch.randn_like(p), alpha=SIGMA * DT**0.5)

    return Race(
        ours(sf.functionals.TwoLayerNetwork(inputs, targets), x0, 100), {"torch": (train, 30)}, 2
    )


def line_distance():
    x, y = cloud(10**6)[:, 0], np.random.default_rng(2).exponential(size=10**6)
    assert np.isclose(sf.distances.wasserstein(x, y) ** 2, ot.wasserstein_1d(x, y, p=2))
    return Race(
        (lambda: sf.distances.wasserstein(x, y), 1),
        {"POT": (lambda: ot.wasserstein_1d(x, y, p=2), 1)},
        8,
    )


RACES = {
    "Ornstein–Uhlenbeck, N = 10⁴": ornstein_uhlenbeck,
    "The same with KL, W1 and W2 at every step": partial(
        with_metrics, "NumPy with POT", peers.pot_metrics, 8
    ),
    "The same, against a script that shares one sort": partial(
        with_metrics, "NumPy", peers.sorted_metrics, None
    ),
    "Cosine MMD, N = 100": partial(cosine, 100, 10_000),
    "Cosine MMD, N = 10⁴": partial(cosine, 10_000, 4000),
    "Cosine MMD, N = 10⁶": partial(cosine, 10**6, 100),
    "Gaussian MMD, N = 10⁴, d = 1": partial(gaussian, 1, 1000, 100),
    "Gaussian MMD, N = 10⁴, d = 2": partial(gaussian, 2, 200, 15),
    "Gaussian MMD, N = 10⁴, d = 3": partial(gaussian, 3, 200, 5),
    "Gaussian MMD, N = 10⁴, d = 10": partial(gaussian, 10, 100, 2),
    "A user's StationaryKernel, N = 10⁴, d = 1": partial(
        on_the_line, Cauchy(), lambda z: 2 * z / (1 + z * z) ** 2, 20
    ),
    "Laplace MMD, N = 10⁴, d = 1": partial(
        on_the_line, sf.kernels.Laplace(), lambda z: (-z.abs()).exp() * z.sign(), 50
    ),
    "Energy distance, N = 10⁴, d = 1": partial(
        on_the_line, sf.kernels.Energy(), lambda z: z.sign(), 50
    ),
    **{
        f"A user's {kind}, {name}": partial(users, kind, *case)
        for kind in ("potential", "value")
        for name, case in {
            "N = 10⁴, float64": (10_000, "float64", 2),
            "N = 10⁴, float32": (10_000, "float32", 1),
            "N = 100, with the peer's compile time": (100, "float64", 2),
        }.items()
    },
    "Two-layer network, 1,000 neurons and samples": network,
    "W2 on the line, N = 10⁶, one distance": line_distance,
    **{
        f"Weighted particles, {name}, N = 10⁴": partial(weighted, *case)
        for name, case in {
            "a user's potential": (sf.functionals.Potential(double_well), 1, 10_000),
            "a user's value": (Spread(), 2, 5000),
            "cosine MMD": (sf.functionals.MMD(sf.kernels.Cosine(COEFFICIENTS), ATOMS), 1, 4000),
            "Laplace MMD": (sf.functionals.MMD(sf.kernels.Laplace(), ATOMS), 1, 1000),
            "all pairs in d = 5": (sf.functionals.Interaction(sf.kernels.Gaussian()), 5, 8),
        }.items()
    },
}

if __name__ == "__main__":
    report(RACES)
