"""Targets whose moments or normalising constants are known."""

import math

import numpy as np
import torch
from scipy import special, stats

import stochflow as sf

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def gibbs(f, **options):
    return sf.dynamics.MeanFieldLangevin(sf.functionals.Potential(f), temperature=1.0, **options)


def eight_schools():
    """Non-centred, in the coordinates μ, log τ and the eight standardised effects."""
    effects, precisions = torch.tensor(EFFECTS), torch.tensor(1 / ERRORS)

    def energy(x):
        mu, log_tau, z = x[..., 0], x[..., 1], x[..., 2:]
        tau = log_tau.exp()
        residuals = (effects - mu[..., None] - tau[..., None] * z) * precisions
        prior = mu**2 / 50 + (tau**2 / 25).log1p() - log_tau
        return prior + 0.5 * (z**2 + residuals**2).sum(-1)

    return energy


def funnel(x):
    """Neal's: v ~ N(0, 9), and the other coordinates N(0, exp v)."""
    v, rest = x[..., 0], x[..., 1:]
    return v**2 / 18 + 0.5 * (rest**2).sum(-1) * (-v).exp() + 0.5 * rest.shape[-1] * v


def shifted_normal(dimension):
    """A prior, an energy and log Z: N(0, I) and 2 ‖x − 2‖²."""
    log_z = dimension * (-0.5 * math.log(5) - 8 / 5)
    return sf.laws.Normal([0.0] * dimension), lambda x: 2 * ((x - 2) ** 2).sum(-1), log_z


def two_modes(dimension):
    """The same for the prior N(0, 9 I) and 0.2 N(−2, 0.3² I) + 0.8 N(2, 0.5² I) in two
    coordinates. The others have the likelihood N(1, I).
    """
    modes = [(0.2, -2.0, 0.3), (0.8, 2.0, 0.5)]

    def energy(x):
        near, far = (
            math.log(p / (2 * math.pi * s**2)) - ((x[..., :2] - m) ** 2).sum(-1) / (2 * s**2)
            for p, m, s in modes
        )
        return 0.5 * ((x[..., 2:] - 1) ** 2).sum(-1) - torch.logaddexp(near, far)

    masses = [math.log(p) + 2 * stats.norm(0, math.hypot(3, s)).logpdf(m) for p, m, s in modes]
    log_z = special.logsumexp(masses) + (dimension - 2) * (-0.5 * math.log(10) - 1 / 20)
    return sf.laws.Normal([0.0] * dimension, 3), energy, log_z


def regression(dimension, rows=100):
    """The same for a linear model with unit noise, a standard prior and correlated columns."""
    rng = np.random.default_rng(dimension)
    design = 0.5 * (rng.standard_normal((rows, dimension)) + 0.5 * rng.standard_normal((rows, 1)))
    y = design @ rng.standard_normal(dimension) + rng.standard_normal(rows)
    log_z = stats.multivariate_normal(cov=np.eye(rows) + design @ design.T).logpdf(y)
    columns, targets = torch.tensor(design.T.copy()), torch.tensor(y)

    def energy(w):
        return 0.5 * ((w @ columns - targets) ** 2).sum(-1) + rows / 2 * math.log(2 * math.pi)

    return sf.laws.Normal([0.0] * dimension), energy, log_z
