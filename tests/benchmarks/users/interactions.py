"""Particles that feel each other."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import stochflow as sf
from tests.benchmarks.users.forms import Case, cloud, over_pairs

RNG = np.random.default_rng(2)


def _cucker_smale(n):
    def drift(t, z, mu):
        x, v = z[..., :2], z[..., 2:]
        r2 = (x[..., :, None, :] - x[..., None, :, :]).square().sum(-1, keepdim=True)
        alignment = ((v[..., None, :, :] - v[..., :, None, :]) / (1 + r2).sqrt()).mean(-2)
        return torch.cat([v, alignment], -1)

    peer = over_pairs(
        lambda z, other: (other[2:] - z[2:]) * jax.lax.rsqrt(1 + ((z[:2] - other[:2]) ** 2).sum()),
        lambda z, mean: jnp.concatenate([z[2:], mean]),
    )
    sigma = [0.0, 0.0, 0.3, 0.3]
    return Case(sf.dynamics.McKeanVlasov(drift, sigma), cloud(n, 4), 2e-3, peer, sigma, "pairs")


def cucker_smale_64():
    return _cucker_smale(64)


def cucker_smale_1000():
    return _cucker_smale(1000)


def _by_kernel(profile, start, dt, temperature):
    class Kernel(sf.Kernel):
        def __call__(self, x, y):
            return profile(torch, (x[..., :, None, :] - y[..., None, :, :]).square().sum(-1))

    dynamics = sf.dynamics.MeanFieldLangevin(
        sf.functionals.Interaction(Kernel()), temperature=temperature
    )
    peer = over_pairs(
        lambda x, y: -2 * jax.grad(lambda r2: profile(jnp, r2))(((x - y) ** 2).sum()) * (x - y)
    )
    return Case(dynamics, start, dt, peer, (2 * temperature) ** 0.5, "pairs")


def morse_swarm_10000():
    def profile(xp, r2):
        r = xp.sqrt(r2 + 1e-4)
        return xp.exp(-2 * r) - 0.5 * xp.exp(-r / 2)

    return _by_kernel(profile, cloud(10_000, 3), 1e-2, 0.05)


def kuramoto_512():
    def drift(t, x, mu):
        return 2 * torch.sin(x[..., None, :, :] - x[..., :, None, :]).mean(-2)

    peer = over_pairs(lambda x, y: 2 * jnp.sin(y - x))
    return Case(sf.dynamics.McKeanVlasov(drift, 0.7), cloud(512, 1), 5e-3, peer, 0.7, "pairs")


def stein_descent():
    """Liu and Wang's flow towards a standard normal law in ten dimensions, with a little noise."""

    def drift(t, x, mu):
        k = torch.exp(-(torch.cdist(x, x) ** 2) / 20)
        return (k @ -x + (k.sum(-1, keepdim=True) * x - k @ x) / 10) / x.shape[-2]

    def peer(t, x):
        norms = (x**2).sum(-1)
        k = jnp.exp((2 * x @ x.T - norms - norms[:, None]) / 20)
        return (k.sum(-1, keepdims=True) * x / 10 - 1.1 * k @ x) / len(x)

    pairs = over_pairs(lambda x, y: jnp.exp(-((x - y) ** 2).sum() / 20) * ((x - y) / 10 - y))
    return Case(
        sf.dynamics.McKeanVlasov(drift, 0.1),
        cloud(512, 10),
        2e-2,
        [(peer, 0), *pairs],
        0.1,
        "pairs",
    )


def consensus():
    """Pinnau, Totzeck, Tse and Martin's optimiser, on Rastrigin's function."""

    def gap(xp, softmax, x):
        cost = (x**2 - 3 * xp.cos(2 * np.pi * x)).sum(-1)
        return (softmax(-0.2 * cost)[..., None] * x).sum(-2)[..., None, :] - x

    def drift(t, x, mu):
        return gap(torch, lambda z: z.softmax(-1), x)

    dynamics = sf.dynamics.McKeanVlasov(drift, lambda t, x, mu: 0.7 * drift(t, x, mu) + 0.3)
    peer = [
        (lambda t, x: gap(jnp, jax.nn.softmax, x), 0),
        (lambda t, x: gap(jnp, jax.nn.softmax, x.T).T, 1),
    ]
    return Case(
        dynamics,
        cloud(2000, 10),
        2e-3,
        peer,
        lambda x, dw: (0.7 * gap(jnp, jax.nn.softmax, x) + 0.3) * dw,
        "ensemble",
    )


def ensemble_kalman():
    """Garbuno-Iñigo, Hoffmann, Li and Stuart's sampler, for a forward map with eight outputs."""
    matrix, data = RNG.normal(size=(5, 8)) / 2, RNG.normal(size=8) / 2
    a, y = torch.tensor(matrix), torch.tensor(data)

    def covariance(u, v):
        return (u - u.mean(-2)[..., None, :]).mT @ (v - v.mean(-2)[..., None, :]) / u.shape[-2]

    def drift(t, x, mu):
        g = torch.tanh(x @ a)
        return -(g - y) @ covariance(g, x) - x @ covariance(x, x)

    def diffusion(t, x, mu):
        return torch.linalg.cholesky(2 * covariance(x, x))[..., None, :, :]

    def peer(t, x):
        g = jnp.tanh(x @ matrix)
        return -(g - data) @ covariance(g, x) - x @ covariance(x, x)

    def kick(x, dw):
        return dw @ jnp.linalg.cholesky(2 * covariance(x, x)).T

    dynamics = sf.dynamics.McKeanVlasov(drift, diffusion, "matrix")
    return Case(
        dynamics,
        cloud(1000, 5),
        5e-3,
        [(peer, 0), (lambda t, x: peer(t, x.T).T, 1)],
        kick,
        "ensemble",
    )


def opinions_2000():
    """Hegselmann and Krause's bounded confidence, with a smooth edge."""

    def drift(t, x, mu):
        gaps = x.mT - x
        trust = torch.sigmoid(10 * (0.5 - gaps.abs()))
        return ((trust * gaps).sum(-1) / trust.sum(-1))[..., None]

    def force(x, y):
        trust = jax.nn.sigmoid(10 * (0.5 - jnp.abs(y - x)))
        return jnp.concatenate([trust * (y - x), trust])

    peer = over_pairs(force, lambda x, mean: mean[:1] / mean[1:])
    return Case(sf.dynamics.McKeanVlasov(drift, 0.1), cloud(2000, 1), 1e-2, peer, 0.1, "pairs")


def chemotaxis_300():
    return _by_kernel(lambda xp, r2: 0.5 * xp.log(r2 + 0.05), cloud(300, 2), 2e-3, 1.0)


def neurons():
    """FitzHugh and Nagumo's neurons, coupled through their mean voltage."""

    def change(xp, x, mean):
        v, w = x[..., 0], x[..., 1]
        return xp.stack([v - v**3 / 3 - w + 0.5 + (mean - v), 0.08 * (v + 0.7 - 0.8 * w)], -1)

    dynamics = sf.dynamics.McKeanVlasov(
        lambda t, x, mu: change(torch, x, mu.mean()[..., :1]), [0.5, 0.1]
    )
    peer = [
        (lambda t, x: change(jnp, x, x[:, 0].mean()), 0),
        (lambda t, x: change(jnp, x.T, x[0].mean()).T, 1),
    ]
    return Case(dynamics, cloud(5000, 2), 5e-4, peer, [0.5, 0.1], "ensemble")


TUNED = [
    cucker_smale_64,
    cucker_smale_1000,
    morse_swarm_10000,
    kuramoto_512,
    stein_descent,
    consensus,
    ensemble_kalman,
]
KEPT_ASIDE = [opinions_2000, chemotaxis_300, neurons]
