"""Independent particles."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.scipy import special, stats
from torch import distributions, nn

import stochflow as sf
from tests.benchmarks.users.forms import Case, cloud, langevin, per_particle

N = 10_000
RNG = np.random.default_rng(1)


def muller_brown():
    terms = [
        (-200, -1, 0, -10, 1, 0),
        (-100, -1, 0, -10, 0, 0.5),
        (-170, -6.5, 11, -6.5, -0.5, 1.5),
        (15, 0.7, 0.6, 0.7, -1, 1),
    ]

    def energy(exp):
        def potential(z):
            total = 0
            for height, a, b, c, x0, y0 in terms:
                x, y = z[..., 0] - x0, z[..., 1] - y0
                total += height * exp(a * x**2 + b * x * y + c * y**2)
            return total

        return potential

    return langevin(
        energy(torch.exp), energy(jnp.exp), cloud(N, 2, 0.05, [-0.55, 1.44]), 1e-5, 15.0
    )


def rosenbrock():
    def potential(x):
        total = torch.zeros_like(x[..., 0])
        for i in range(x.shape[-1] - 1):
            total += 5 * (x[..., i + 1] - x[..., i] ** 2) ** 2 + (1 - x[..., i]) ** 2
        return total

    def peer(x):
        return (5 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return langevin(potential, peer, cloud(2000, 10, 0.3), 2e-4)


def mixture_by_einsum():
    means, roots = RNG.normal(size=(5, 3)) * 2, RNG.normal(size=(5, 3, 3)) / 3 + np.eye(3)
    precisions = roots @ roots.transpose(0, 2, 1)
    centres, forms = torch.tensor(means), torch.tensor(precisions)

    def potential(x):
        gaps = x[..., None, :] - centres
        return -torch.logsumexp(-0.5 * torch.einsum("...ki,kij,...kj->...k", gaps, forms, gaps), -1)

    def peer(x):
        gaps = x - means
        return -special.logsumexp(
            -0.5 * (gaps[:, :, None] * precisions * gaps[:, None]).sum((1, 2))
        )

    return langevin(potential, peer, cloud(N, 3, 2), 2e-3)


def eight_schools():
    effects, errors = (
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
        np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
    )
    y, scales = torch.tensor(effects), torch.tensor(errors)

    def potential(x):
        mu, log_tau, z = x[..., 0], x[..., 1], x[..., 2:]
        theta = mu[..., None] + log_tau.exp()[..., None] * z
        return -(
            distributions.Normal(0.0, 5.0).log_prob(mu)
            + distributions.HalfCauchy(5.0).log_prob(log_tau.exp())
            + log_tau
            + distributions.Normal(0.0, 1.0).log_prob(z).sum(-1)
            + distributions.Normal(theta, scales).log_prob(y).sum(-1)
        )

    def peer(x):
        mu, tau, z = x[0], jnp.exp(x[1]), x[2:]
        prior = stats.norm.logpdf(mu, 0, 5) + stats.cauchy.logpdf(tau, 0, 5) + x[1]
        return -(
            prior
            + stats.norm.logpdf(z).sum()
            + stats.norm.logpdf(effects, mu + tau * z, errors).sum()
        )

    return langevin(potential, peer, cloud(2000, 10), 2e-3)


def special_functions():
    """The shape of a gamma law, and a probit threshold."""

    def energy(xp, lgamma, erf):
        def potential(x):
            shape, probit = xp.exp(x[..., 0]), 0.5 * (1 + erf(x[..., 1] / 2**0.5))
            return (
                4 * lgamma(shape) - 3 * shape - x[..., 0] - 3 * xp.log(probit) + x[..., 1] ** 2 / 2
            )

        return potential

    ours, peer = energy(torch, torch.lgamma, torch.erf), energy(jnp, special.gammaln, special.erf)
    return langevin(ours, peer, cloud(N, 2, 0.2, 0.8), 1e-3)


def _network(widths, activation, peer_activation, start):
    torch.manual_seed(0)
    layers = [nn.Linear(a, b).double() for a, b in itertools.pairwise(widths)]
    net = nn.Sequential(*[part for layer in layers for part in (layer, activation())][:-1])
    weights = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]

    def peer(x):
        h = x
        for k, (w, b) in enumerate(weights):
            h = w @ (peer_activation(h) if k else h) + b
        return h[0] + 0.5 * (x**2).sum()

    return langevin(lambda x: net(x).squeeze(-1) + 0.5 * x.square().sum(-1), peer, start, 5e-3)


def learned_energy():
    return _network([2, 16, 16, 1], nn.Tanh, jnp.tanh, cloud(4000, 2))


def duffing():
    def drift(t, x):
        q, p = x[..., 0], x[..., 1]
        return torch.stack([p, q - q**3 - 0.3 * p + 0.4 * math.sin(1.2 * t)], -1)

    def peer(t, x):
        return jnp.stack([x[1], x[0] - x[0] ** 3 - 0.3 * x[1] + 0.4 * jnp.sin(1.2 * t)])

    return Case(
        sf.dynamics.SDE(drift, [0.1, 0.4]),
        cloud(N, 2),
        1e-3,
        per_particle(peer),
        [0.1, 0.4],
        "potential",
    )


def lorenz_96():
    def drift(t, x):
        return (x.roll(-1, -1) - x.roll(2, -1)) * x.roll(1, -1) - x + 8

    def peer(t, x):
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8

    return Case(
        sf.dynamics.SDE(drift, 1.0),
        cloud(500, 40, 3, 2),
        2e-4,
        per_particle(peer),
        1.0,
        "potential",
    )


def _regression(likelihood, peer_likelihood, draw):
    rows = RNG.normal(size=(1000, 25)) / 5
    labels = draw(rows @ RNG.normal(size=25) / 2).astype(float)
    inputs, targets = torch.tensor(rows), torch.tensor(labels)

    def potential(w):
        return 0.5 * w.square().sum(-1) - likelihood(w @ inputs.T).log_prob(targets).sum(-1)

    def peer(w):
        return 0.5 * (w**2).sum() - peer_likelihood(rows @ w, labels).sum()

    return langevin(potential, peer, cloud(256, 25, 0.3), 5e-4, group="likelihood"), rows, labels


def logistic_regression():
    case, rows, labels = _regression(
        lambda logits: distributions.Bernoulli(logits=logits),
        lambda logits, y: y * logits - jax.nn.softplus(logits),
        lambda logits: RNG.random(1000) < 1 / (1 + np.exp(-logits)),
    )
    by_hand = (lambda t, w: (labels - jax.nn.sigmoid(w @ rows.T)) @ rows - w, 0)
    return case._replace(drifts=[*case.drifts, by_hand])


def ackley():
    def energy(xp):
        def potential(x):
            bowl = -20 * xp.exp(-0.2 * xp.sqrt((x**2).mean(-1) + 1e-2))
            return bowl - xp.exp(xp.cos(2 * math.pi * x).mean(-1)) + 0.05 * (x**2).sum(-1)

        return potential

    return langevin(energy(torch), energy(jnp), cloud(4000, 5), 1e-3)


def morse_cluster():
    """Seven atoms in the plane. A particle is a whole configuration."""
    first, second = np.triu_indices(7, 1)

    def potential(x):
        atoms = x.unflatten(-1, (7, 2))
        i, j = torch.triu_indices(7, 7, 1)
        r = (atoms[..., i, :] - atoms[..., j, :]).norm(dim=-1)
        return ((1 - torch.exp(-2 * (r - 1))) ** 2).sum(-1) + 0.05 * x.square().sum(-1)

    def peer(x):
        atoms = x.reshape(7, 2)
        r = jnp.linalg.norm(atoms[first] - atoms[second], axis=-1)
        return ((1 - jnp.exp(-2 * (r - 1))) ** 2).sum() + 0.05 * (x**2).sum()

    angles = np.arange(6) * np.pi / 3
    hexagon = np.r_[0, 0, np.c_[np.cos(angles), np.sin(angles)].ravel()]
    return langevin(potential, peer, cloud(1000, 14, 0.05, hexagon), 5e-4, 0.1)


def correlated_normals():
    means, root = (
        RNG.normal(size=(3, 4)) * 2,
        np.tril(RNG.normal(size=(4, 4))) / 3 + 1.5 * np.eye(4),
    )
    parts = distributions.MultivariateNormal(torch.tensor(means), scale_tril=torch.tensor(root))
    law = distributions.MixtureSameFamily(distributions.Categorical(torch.ones(3).double()), parts)
    whitening = np.linalg.inv(root)

    def peer(x):
        return -special.logsumexp(-0.5 * (((x - means) @ whitening.T) ** 2).sum(-1))

    return langevin(lambda x: -law.log_prob(x), peer, cloud(4000, 4, 2), 5e-3)


def softplus_energy():
    return _network([4, 32, 1], nn.Softplus, jax.nn.softplus, cloud(4000, 4))


def stochastic_resonance():
    dynamics = sf.dynamics.SDE(lambda t, x: x - x**3 + 0.3 * math.sin(0.1 * t), 0.6)
    peer = per_particle(lambda t, x: x - x**3 + 0.3 * jnp.sin(0.1 * t))
    return Case(dynamics, cloud(1000, 1), 2e-3, peer, 0.6, "potential")


def poisson_regression():
    case, rows, counts = _regression(
        lambda logs: distributions.Poisson(logs.exp()),
        lambda logs, y: y * logs - jnp.exp(logs),
        lambda logs: RNG.poisson(np.exp(logs)),
    )
    by_hand = (lambda t, w: (counts - jnp.exp(w @ rows.T)) @ rows - w, 0)
    return case._replace(dt=1e-4, drifts=[*case.drifts, by_hand])


TUNED = [
    muller_brown,
    rosenbrock,
    mixture_by_einsum,
    eight_schools,
    special_functions,
    learned_energy,
    duffing,
    lorenz_96,
    logistic_regression,
]
KEPT_ASIDE = [
    ackley,
    morse_cluster,
    correlated_normals,
    softplus_energy,
    stochastic_resonance,
    poisson_regression,
]
