"""Random networks with 2 to 20 stations, loads from 0.3 to 0.95, SCVs from 0 to 4 and feedback."""

import math

import numpy as np

from stochflow_rbm.network import Network, Route

SCVS = [0, 0.25, 0.5, 1, 1.5, 2, 3, 4]


def suite(seed, count):
    """Networks whose sizes and highest loads spread evenly. Every fifth has fixed routes."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(np.geomspace(2, 20, count).round().astype(int))
    peaks = rng.permutation(np.linspace(0.5, 0.95, count))
    return [
        (reentrant if n % 5 == 4 else randomly_routed)(rng, size, peak)
        for n, (size, peak) in enumerate(zip(sizes, peaks, strict=True))
    ]


def _stations(rng, size, peak):
    loads = rng.uniform(0.3, peak, size)
    loads[rng.integers(size)] = peak
    return loads, rng.choice([1.0, 1, 1, 1, 2, 3, 8], size)


def randomly_routed(rng, size, peak):
    """A chain with skips, feedback, a second entrance and, in some, a pure delay."""
    routing = np.zeros((size, size))
    for k in range(size):
        if k + 1 < size:
            routing[k, k + 1] = rng.uniform(0.5, 1)
            routing[k, rng.integers(k + 1, size)] += rng.uniform(0, 1 - routing[k, k + 1])
        if k == size - 1 or rng.random() < 0.3:
            back = rng.uniform(0.05, 0.35)
            routing[k] *= 1 - back
            routing[k, rng.integers(k + 1)] += back
    arrivals = np.eye(size)[0]
    arrivals[rng.integers(size)] += rng.uniform(0, 0.6)
    loads, servers = _stations(rng, size, peak)
    means = loads * servers / np.linalg.solve(np.eye(size) - routing.T, arrivals)
    if size > 3 and rng.random() < 0.4:
        servers[np.argsort(loads)[size // 2]] = math.inf
    return Network(
        arrivals, means, routing, rng.choice(SCVS, size), rng.choice(SCVS, size), servers
    )


def reentrant(rng, size, peak):
    """Two products: one passes every station and returns to some, one takes a part of the line."""
    again = np.sort(rng.choice(size, max(1, size // 3), replace=False))
    paths = [np.r_[np.arange(size), again], rng.permutation(size)[: max(2, size // 2)]]
    rates = [1.0, rng.uniform(0.2, 0.8)]
    times = [rng.uniform(0.5, 1.5, len(path)) for path in paths]
    loads, servers = _stations(rng, size, peak)
    busy = sum(np.bincount(p, r * t, size) for p, r, t in zip(paths, rates, times, strict=True))
    routes = {
        name: Route(
            rate,
            path,
            time * (loads * servers / busy)[path],
            rng.choice(SCVS, len(path)),
            rng.choice(SCVS),
        )
        for name, rate, path, time in zip("AB", rates, paths, times, strict=True)
    }
    return Network(0, [None] * size, servers=servers, routes=routes)
