"""The posteriors of the races against BlackJAX, each written for torch and for JAX.

Importing this gives JAX two devices, so that `pmap` can keep both cores busy, and float64.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special

from tests.posteriors import EFFECTS, ERRORS, eight_schools

jax.config.update("jax_enable_x64", True)


class Target(NamedTuple):
    """An energy for `[..., d]` in torch, and for `[d]` in JAX."""

    dimension: int
    ours: Callable
    theirs: Callable


def logistic_loss():
    """1,000 examples of 25 features."""
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((1000, 25))
    labels = rng.random(1000) < special.expit(inputs @ rng.standard_normal(25) / 2)
    signed = (inputs * (2 * labels - 1)[:, None]).T.copy()
    columns = torch.tensor(signed)
    return Target(
        25,
        lambda w: torch.nn.functional.softplus(-(w @ columns)).sum(-1),
        lambda w: _softplus(-(w @ signed)).sum(),
    )


@jax.custom_jvp
def _softplus(z):
    """XLA is faster with this than with `jax.nn.softplus`."""
    return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-abs(z)))


_softplus.defjvps(lambda dz, _, z: dz / (1 + jnp.exp(-z)))


def logistic():
    """With a standard normal prior."""
    d, ours, theirs = logistic_loss()
    return Target(d, lambda w: ours(w) + (w * w).sum(-1) / 2, lambda w: theirs(w) + w @ w / 2)


def schools():
    def theirs(x):
        mu, tau, z = x[0], jnp.exp(x[1]), x[2:]
        residuals = (EFFECTS - mu - tau * z) / ERRORS
        return mu**2 / 50 + jnp.log1p(tau**2 / 25) - x[1] + (z @ z + residuals @ residuals) / 2

    return Target(10, eight_schools(), theirs)


def gaussian(rotated):
    """Standard deviations from 0.1 to 10, so the covariance has the condition number 10⁴."""
    precisions = np.geomspace(0.1, 10, 100) ** -2
    if not rotated:
        own = torch.tensor(precisions)
        return Target(100, lambda x: (x * x * own).sum(-1) / 2, lambda x: x @ (precisions * x) / 2)
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((100, 100)))[0]
    root = axes * precisions**0.5
    own = torch.tensor(root)
    return Target(
        100, lambda x: ((x @ own) ** 2).sum(-1) / 2, lambda x: ((x @ root) ** 2).sum() / 2
    )
