"""The peers of the metrics: a researcher's own estimators, in NumPy, SciPy, JAX and POT.

Each takes the points, prepares what concerns only the target, and returns the call to be timed.
"""

import functools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import ot
from scipy import spatial, special

jax.config.update("jax_enable_x64", True)


def jitted(f, x):
    """Its `work` is one compiled loop. One number changes by nothing, so that XLA repeats f."""

    @functools.partial(jax.jit, donate_argnums=0)
    def loop(x, count, nothing):
        def record(_, both):
            x = both[0].at[0, 0].add(nothing * both[1].sum().astype(nothing.dtype))
            return x, f(x)

        return jax.lax.fori_loop(0, count, record, (x, jnp.zeros_like(jax.eval_shape(f, x))))

    def work(count):
        nonlocal points
        points, value = jax.block_until_ready(loop(points, count, x.dtype.type(0)))
        return value

    points = jnp.array(x)
    return types.SimpleNamespace(work=work)


def equal_weights(x):
    return np.full(len(x), 1 / len(x), x.dtype)


def mean(x):
    w = equal_weights(x)
    return lambda: w @ x


def variance(x):
    w = equal_weights(x)
    return lambda: w @ np.square(z := x - w @ x, z)


def half_square(x):
    """One long float32 sum would lose its digits."""
    rows = x.reshape(-1, min(x.size, 10**4))
    if len(rows) == 1:
        return lambda: np.vdot(x, x) * (0.5 / len(x))
    return lambda: np.vecdot(rows, rows).sum() * (0.5 / len(x))


def by_sorting(x):
    """The distance from each point to its fourth neighbour."""
    ends, n = np.full(4, np.inf, x.dtype), len(x)
    z = np.concatenate([-ends, x := np.sort(x[:, 0]), ends])
    radii = np.minimum(x - z[:n], z[8:] - x)
    for j in (1, 2, 3):
        np.minimum(radii, np.maximum(x - z[j : n + j], z[j + 4 : n + j + 4] - x), out=radii)
    return radii


def by_tree(x):
    tree = spatial.cKDTree(x, balanced_tree=False)
    return tree.query(tree.data[tree.indices], [5], workers=-1)[0]


def by_products(x):
    squares, doubled, radii = np.vecdot(x, x), -2 * x.T, []
    for rows in np.split(x, range(200, len(x), 200)):
        block = rows @ doubled
        block += squares
        block.partition(4)
        radii.append(block[:, 4].copy())
    return np.sqrt(np.concatenate(radii) + squares)


def entropy(radii, x):
    """Kozachenko and Leonenko's estimate, with each coordinate in units of its spread."""
    (n, d), spread = x.shape, variance(x)
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    constant = ball + special.digamma(n) - special.digamma(4)

    def estimate():
        if d == 1:
            return constant + np.log(np.maximum(radii(x), 1e-12)).mean()
        scale = np.sqrt(spread())
        return constant + np.log(scale).sum() + d * np.log(radii(x / scale)).mean()

    return estimate


def binned_kl(scale, x):
    """Against a centred normal law, on bins between quantiles that lie closer in the tails."""
    n, bins = len(x), round(2 * len(x) ** (1 / 3))
    ranks = np.ceil(n * (1 - np.cos(np.pi * np.arange(1, bins) / bins)) / 2 - 1e-8).astype(int)
    p, levels = np.diff(ranks, prepend=0, append=n) / n, np.arange(bins + 1.0) / bins

    def estimate():
        z = np.sort(x[:, 0])
        levels[1:-1] = special.ndtr((z[ranks - 1] + z[ranks]) * np.float64(0.5 / scale))
        return p @ np.log(p / (levels[1:] - levels[:-1]))

    return estimate


def sliced(directions, y, x):
    """W2 by sorting. The size of x is a multiple of that of y. No directions mean the line."""
    directions = None if x.shape[1] == 1 else directions.astype(x.dtype)

    def project(z):
        z = z.T.copy() if directions is None else directions @ z.T
        z.sort()
        return z.reshape(len(z), len(y), -1)

    theirs = project(y.astype(x.dtype))

    def distance():
        gaps = project(x)
        gaps -= theirs
        return math.sqrt(np.vecdot(gaps := gaps.reshape(-1, len(y)), gaps).mean() / len(y))

    return distance


def pot_line(y, x):
    """The weights are in float64, or their cumulative sums would be off by percents."""
    theirs, weights = np.sort(y[:, 0]), [np.full(len(z), 1 / len(z)) for z in (x, y)]
    return lambda: (
        ot.wasserstein_1d(np.sort(x[:, 0]).astype(float), theirs, *weights, 2, False) ** 0.5
    )


def sinkhorn(epsilon, y, x, transport):
    y = y.astype(x.dtype)
    tolerance = 1e-4 if x.dtype == np.float64 else 1e-3  # the value errs by about its square
    known = transport(y, y, epsilon, tolerance)
    return lambda: (
        transport(x, y, epsilon, tolerance) - (transport(x, x, epsilon, tolerance) + known) / 2
    )


def scaled_transport(x, y, epsilon, tolerance):
    """Plain scalings, with the averaged update that suits a symmetric problem."""
    a, b = equal_weights(x), equal_weights(y)
    rows = np.column_stack([2 * x, -np.vecdot(x, x), -np.ones_like(a)]) / epsilon
    kernel = rows @ np.column_stack([y, np.ones_like(b), np.vecdot(y, y)]).T
    np.exp(kernel, kernel)
    u, v = np.ones_like(a), np.ones_like(b)
    while a @ abs(u * (sums := kernel @ (b * v)) - 1) > tolerance:
        u = np.sqrt(u / sums) if x is y else 1 / sums
        v = u if x is y else 1 / ((a * u) @ kernel)
    return epsilon * (a @ np.log(u) + b @ np.log(v) + 1 - a @ (u * sums))


def pot_transport(x, y, epsilon, tolerance):
    a, b = equal_weights(x), equal_weights(y)
    stop = tolerance / math.sqrt(len(y))
    log = ot.sinkhorn(a, b, ot.dist(x, y), epsilon, stopThr=stop, log=True, warn=False)[1]
    return epsilon * (a @ np.log(log["u"] / a) + b @ np.log(log["v"] / b))


def in_blocks(library, f, x):
    """The mean of f over blocks of rows that stay in the cache."""
    blocks = x.reshape(-1, min(len(x), 125 if library is jnp else 500), x.shape[1])
    if len(blocks) == 1:
        return f(x)
    return jax.lax.map(f, blocks).mean(0) if library is jnp else np.mean(list(map(f, blocks)), 0)


def squared_distances(x, y):
    if x.shape[1] <= 2:
        return sum((x[:, k, None] - y[:, k]) ** 2 for k in range(x.shape[1]))
    return (x * x).sum(1)[:, None] + (y * y).sum(1) + (-2 * x) @ y.T


def mmd(library, y, x):
    """The Gaussian kernel with a squared lengthscale of d. Returns a function of x."""
    y, rate = y.astype(x.dtype), -0.5 / x.shape[1]

    def energy(x, y):
        return in_blocks(library, lambda z: library.exp(rate * squared_distances(z, y)).mean(), x)

    known = energy(y, y)
    return lambda x: library.sqrt(energy(x, x) - 2 * energy(x, y) + known)


def ksd(library, score, x):
    """The kernel (1 + r²)^−½."""
    s, d = score(x), x.shape[1]
    own = (s * x).sum(1)

    def products(a, b):
        return a @ b.T if d > 2 else sum(a[:, k, None] * b[:, k] for k in range(a.shape[1]))

    def rows(both):
        z, t = both[:, :d], both[:, d:]
        r2 = squared_distances(z, x)
        u = 1 / (1 + r2)
        across = (z * t).sum(1)[:, None] + own - products(both, library.hstack([s, x]))
        return (library.sqrt(u) * (products(t, s) + u * (across + d - 3 * r2 * u))).mean()

    return library.sqrt(in_blocks(library, rows, library.hstack([x, s])))


def gibbs_residual(library, score, waves, x):
    unit = x.std(0) if library is jnp else np.sqrt(variance(x)())

    def sums(z):
        phases, loads = z @ (waves / unit[:, None]), score(z).T
        cos, sin = library.cos(phases), library.sin(phases)
        real = loads @ cos * unit[:, None] - sin.sum(0) * waves
        return library.stack([real, loads @ sin * unit[:, None] + cos.sum(0) * waves]) / len(z)

    return library.linalg.norm(in_blocks(library, sums, x)) / math.sqrt(waves.shape[1])
