"""Each model as a stochflow user writes it, and its drift in the forms that a rival would try.

A form takes `xp`, which is `jax.numpy` or `torch`, and the particles as `[N, d]` or `[d, N]`.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

import stochflow as sf


class Model(NamedTuple):
    """`forms` holds `(drift, axis of the particles)`. Any `spread(drift)` scales the noise."""

    dynamics: Any
    start: np.ndarray
    dt: float
    sigma: float
    forms: list
    spread: Any = None
    is_heavy: bool = False  # a step takes a millisecond or more


def cloud(n, d, scale=1.0, centre=0.0):
    return centre + scale * np.random.default_rng(0).normal(size=(n, d))


def langevin(functional, start, dt, temperature, forms):
    dynamics = sf.dynamics.MeanFieldLangevin(functional, temperature=temperature)
    return Model(dynamics, start, dt, math.sqrt(2 * temperature), forms)


def both_layouts(drift):
    return [(functools.partial(drift, axis=axis), axis) for axis in (0, 1)]


def potential(n):
    """Müller and Brown's. The peers get its gradient by hand."""
    wells = [
        (-200, -1, 0, -10, 1, 0),
        (-100, -1, 0, -10, 0, 0.5),
        (-170, -6.5, 11, -6.5, -0.5, 1.5),
        (15, 0.7, 0.6, 0.7, -1, 1),
    ]

    def energy(z):
        total = 0
        for height, a, b, c, x0, y0 in wells:
            x, y = z[..., 0] - x0, z[..., 1] - y0
            total += height * torch.exp(a * x**2 + b * x * y + c * y**2)
        return total

    def drift(xp, z, axis):
        rows, along, up = z if axis else z.T, 0, 0
        for height, a, b, c, x0, y0 in wells:
            x, y = rows[0] - x0, rows[1] - y0
            value = height * xp.exp(a * x * x + b * x * y + c * y * y)
            along, up = along - value * (2 * a * x + b * y), up - value * (b * x + 2 * c * y)
        return xp.stack([along, up], 1 - axis)

    start = cloud(n, 2, 0.05, [-0.55, 1.44])
    return langevin(sf.functionals.Potential(energy), start, 1e-5, 15.0, both_layouts(drift))


def cosine(n):
    coefficients, atoms = [1.0] + [2 / (1 + k) for k in range(1, 6)], np.arange(-9.0, 10.0, 2.0)
    targets = [(float(np.cos(k * atoms).mean()), float(np.sin(k * atoms).mean())) for k in range(6)]

    def by_recurrence(xp, x):
        first = wave = xp.cos(x), xp.sin(x)
        for _ in range(5):
            yield wave
            wave = wave[0] * first[0] - wave[1] * first[1], wave[1] * first[0] + wave[0] * first[1]

    def directly(xp, x):
        return [(xp.cos(k * x), xp.sin(k * x)) for k in range(1, 6)]

    def drift(waves, xp, x):
        total = 0
        for k, (cos, sin) in enumerate(waves(xp, x), 1):
            gaps = cos.mean() - targets[k][0], sin.mean() - targets[k][1]
            total = total + k * coefficients[k] * (sin * gaps[0] - cos * gaps[1])
        return total

    forms = [(functools.partial(drift, waves), 1) for waves in (by_recurrence, directly)]
    fit = sf.functionals.MMD(sf.kernels.Cosine(coefficients), atoms)
    return langevin(fit, cloud(n, 1, 3), 1e-2, 0.02, forms)


def consensus(n, d):
    """Pinnau, Totzeck, Tse and Martin's optimiser, on Rastrigin's function."""

    def ours(t, x, mu):
        cost = (x**2 - 3 * torch.cos(2 * math.pi * x)).sum(-1, keepdim=True)
        return ((-0.2 * cost).softmax(-2) * x).sum(-2, keepdim=True) - x

    def drift(xp, x, axis):
        logits = -0.2 * (x**2 - 3 * xp.cos(2 * math.pi * x)).sum(1 - axis, keepdims=True)
        weights = xp.exp(logits - logits.max())
        return (weights * x).sum(axis, keepdims=True) / weights.sum() - x

    dynamics = sf.dynamics.McKeanVlasov(ours, lambda t, x, mu: 0.7 * ours(t, x, mu) + 0.3)
    return Model(dynamics, cloud(n, d), 2e-3, 1.0, both_layouts(drift), lambda b: 0.7 * b + 0.3)


def pairs(n, d):
    """Morse's attraction and repulsion, as a user's own kernel."""

    class Morse(sf.Kernel):
        def __call__(self, x, y):
            r = ((x[..., :, None, :] - y[..., None, :, :]).square().sum(-1) + 1e-4).sqrt()
            return torch.exp(-2 * r) - 0.5 * torch.exp(-r / 2)

    def push(xp, squares):
        r = xp.sqrt(squares + 1e-4)
        return (2 * xp.exp(-2 * r) - 0.25 * xp.exp(-r / 2)) / r

    def written_out(xp, x):
        gaps = [row[:, None] - row for row in x]
        strength = push(xp, sum(gap * gap for gap in gaps))
        return xp.stack([(strength * gap).mean(1) for gap in gaps])

    def in_blocks(form, xp, x):
        return xp.concatenate([form(xp, x[k : k + 4096], x) for k in range(0, len(x), 4096)])

    def broadcast(xp, x, y):
        gaps = x[:, None] - y
        return (push(xp, (gaps * gaps).sum(-1, keepdims=True)) * gaps).mean(1)

    def by_products(xp, x, y):
        strength = push(xp, sum((x[:, k, None] - y[:, k]) ** 2 for k in range(d)))
        return (strength.sum(1, keepdims=True) * x - strength @ y) / len(y)

    blocked = [(functools.partial(in_blocks, form), 0) for form in (broadcast, by_products)]
    energy = sf.functionals.Interaction(Morse())
    model = langevin(energy, cloud(n, d), 1e-2, 0.05, [(written_out, 1), *blocked])
    return model._replace(is_heavy=True)


def network(n, inputs):
    """As many samples as neurons."""
    z = cloud(n, inputs + 1, inputs**-0.5)[::-1].copy()
    z[:, -1], y = 1, np.sin(z[:, :5].sum(1))
    data = {}

    def drift(xp, x):
        features, targets = data[xp]
        hidden = xp.tanh(features @ x[:, 1:].T)
        pull = (hidden @ x[:, 0] / len(x) - targets) / n
        inner = (1 - hidden * hidden).T @ (pull[:, None] * features)
        return -xp.concatenate([(pull @ hidden)[:, None], x[:, :1] * inner], axis=1)

    drift.prepare = lambda xp, placed: data.update({xp: (placed(z), placed(y))})
    risk = sf.functionals.TwoLayerNetwork(z[:, :-1], y)
    return langevin(risk, cloud(n, inputs + 2), 0.1, 1e-3, [(drift, 0)])._replace(is_heavy=True)


ROWS = {
    "A user's potential, N = 10⁴": (functools.partial(potential, 10**4), 10),
    "A user's potential, N = 10⁶": (functools.partial(potential, 10**6), 3),
    "The cosine flow, N = 10⁶": (functools.partial(cosine, 10**6), 2),
    "Consensus, N = 10⁶, d = 2": (functools.partial(consensus, 10**6, 2), 2),
    "Consensus, N = 10⁶, d = 10": (functools.partial(consensus, 10**6, 10), 2),
    "A user's pair kernel, N = 65,536, d = 2": (functools.partial(pairs, 2**16, 2), 2),
    "A user's pair kernel, N = 65,536, d = 10": (functools.partial(pairs, 2**16, 10), 2),
    "A network, 10⁴ neurons and samples, 100 inputs": (functools.partial(network, 10**4, 100), 1.5),
}
"""Each model, and the ratio that is its goal."""
