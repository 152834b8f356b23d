"""Euler's steps down the functionals that sum over pairs, or over a network's examples.

"interaction" has the Gaussian kernel and "mmd" the linear one, since the kernels have a family of
their own. Their subclasses write only `value`. The subclass of "ksd" has a user's kernel, and that
of the network a user's activation. A network has d inputs, and 1,000 examples, or 32 at N = 10⁶.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch

import stochflow as sf
from tests.benchmarks.matrix import forces, kernels
from tests.benchmarks.matrix.cells import Row
from tests.benchmarks.matrix.kernels import flow


class PairEnergy(sf.Functional):
    def __init__(self, kernel):
        self.kernel = kernel

    def value(self, mu):
        return 0.5 * mu.integrate(self.kernel.convolve(mu, mu.points))


def interaction(n, d, dtype):
    if n == 10**6 and d > 2:
        return None
    table = kernels.gaussian(math.sqrt(d))
    kernel, forms = kernels.build(table), kernels.in_jax(kernels.bell, n, d, True)
    ours = {"built-in": sf.functionals.Interaction(kernel), "subclass": PairEnergy(kernel)}
    drifts = {name: kernels.toward(drift, np.empty((0, d))) for name, drift in forms.items()}
    return flow(ours, {"type": "interaction", "kernel": table}, drifts, n, d, dtype)


class MeanGap(sf.Functional):
    def __init__(self, mean):
        self.mean = mean

    def value(self, mu):
        return 0.5 * (mu.mean() - self.mean).square().sum(-1)


def mmd(n, d, dtype):
    atoms = kernels.atoms_in(d)
    ours = {
        "built-in": sf.functionals.MMD(sf.kernels.Linear(), atoms),
        "subclass": MeanGap(torch.from_numpy(atoms.mean(0).astype(dtype))),
    }
    table = {"type": "mmd", "kernel": "linear", "target": atoms}
    return flow(
        ours,
        table,
        dict.fromkeys(("JAX", "NumPy"), kernels.toward(forces.linear, atoms)),
        n,
        d,
        dtype,
    )


def stein_drift(xp, x):
    """For the kernel (1 + r²)^−½ and the score s = −x, whose Jacobian is −1."""
    (n, d), s = x.shape, -x

    def factors(r2, product, across):
        v = 1 / (1 + r2)
        f = xp.sqrt(v)
        first, second = -f * v, 3 * f * v * v
        return f, first, first * product + second * (across - d - 2 + 5 * v * r2)

    def by_coordinates(z, t):
        gaps = [(z[:, k, None] - x[:, k], t[:, k, None] - s[:, k]) for k in range(d)]
        product = sum(t[:, k, None] * s[:, k] for k in range(d))
        f, first, c = factors(sum(a * a for a, _ in gaps), product, -sum(a * b for a, b in gaps))
        terms = [c * a - first * (b - a) - f * s[:, k] for k, (a, b) in enumerate(gaps)]
        return xp.stack([term.sum(1) for term in terms], 1)

    def by_products(z, t):
        r2 = (z * z).sum(1)[:, None] + (x * x).sum(1) - 2 * z @ x.T
        across = z @ s.T + t @ x.T - (z * t).sum(1)[:, None] - (x * s).sum(1)
        f, first, c = factors(r2, t @ s.T, across)
        sums = [matrix.sum(1, keepdims=True) for matrix in (c + first, first)]
        return z * sums[0] - t * sums[1] - (c + first) @ x + (first - f) @ s

    return forces.blocked(xp, by_coordinates if d == 1 else by_products, x, s) / -n


def ksd(n, d, dtype):
    if n == 10**6:
        return None
    own = kernels.OfDistance(lambda r2: (1 + r2) ** -0.5, 1.0)
    target = sf.laws.Normal()
    ours = {"built-in": sf.functionals.KSD(target), "subclass": sf.functionals.KSD(target, own)}
    return flow(ours, {"type": "ksd", "target": "normal"}, {"JAX": stein_drift}, n, d, dtype)


def network(n, d, dtype):
    inputs = np.random.default_rng(4).standard_normal((1000 if n < 10**6 else 32, d)) / math.sqrt(d)
    targets = np.sin(inputs[:, 0])

    def part(x, z, y):
        hidden = jnp.tanh(z @ x[:, 1:].T)
        error = (y - hidden @ x[:, 0] / len(x)) / len(targets)
        inner = (error * z.T) @ (1 - hidden * hidden) * x[:, 0]
        return jnp.concatenate([(error @ hidden)[None], inner]).T

    def data(xp, x):
        return [
            xp.asarray(a, dtype=x.dtype) for a in (np.c_[inputs, np.ones(len(inputs))], targets)
        ]

    def whole(xp, x):
        z, y = data(xp, x)
        hidden = xp.tanh(x[:, 1:] @ z.T)
        error = (y - x[:, 0] @ hidden / len(x)) / len(y)
        inner = (1 - hidden * hidden) @ (error[:, None] * z) * x[:, :1]
        return xp.concatenate([(hidden @ error)[:, None], inner], 1)

    def blocked(xp, x):
        """A few examples at a time, whose activations stay in cache."""
        blocks = [a.reshape(-1, 20, *a.shape[1:]) for a in data(jnp, x)]
        return jax.lax.scan(lambda total, b: (total + part(x, *b), None), 0 * x, blocks)[0]

    drifts = {"JAX": whole, "torch": whole} | ({"JAX, blocked": blocked} if n == 10**4 else {})
    ours = {
        "built-in": sf.functionals.TwoLayerNetwork(inputs, targets),
        "subclass": sf.functionals.TwoLayerNetwork(inputs, targets, lambda z: torch.tanh(z)),
    }
    table = {"type": "two-layer-network", "inputs": inputs, "targets": targets}
    return flow(ours, table, drifts, n, d + 2, dtype)


ROWS = {
    "interaction": Row(interaction),
    "mmd": Row(mmd),
    "ksd": Row(ksd),
    "two-layer-network": Row(network),
}
