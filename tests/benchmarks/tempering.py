"""`Tempering` against BlackJAX's adaptive tempered SMC, at equal error in log Z, on two cores.

Run `python -m tests.benchmarks.tempering [RUNS] [WORD...]`. A run is several independent clouds,
whose estimates of Z are averaged. Its squared error falls as the inverse of their number, so the
cost of a given error is the time for a cloud times the mean squared error of one.
BlackJAX's compile time is left out, and it is given the step and the length that suit each model.
stochflow records its model and tunes its moves within the time.
"""

import math
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from tests.benchmarks import targets  # isort: skip (it sets up JAX)

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import torch
from blackjax.smc import extend_params, resampling
from scipy import integrate, special, stats

import stochflow as sf
from tests.posteriors import EFFECTS, ERRORS


class Model(NamedTuple):
    """Minus a log likelihood, a prior in both libraries, and log Z."""

    loss: targets.Target
    prior: sf.Law
    log_prior: Callable
    draw: Callable
    exact: float


def with_normal_prior(loss, scale, exact):
    return Model(
        loss,
        sf.laws.Normal([0.0] * loss.dimension, scale),
        lambda x: -x @ x / (2 * scale**2),
        lambda key, n: scale * jax.random.normal(key, (n, loss.dimension)),
        exact,
    )


def logistic():
    """The reference is by importance sampling about the mode, and is good to about 0.002."""
    energy, mode = targets.logistic().ours, torch.zeros(25).double()
    for _ in range(12):
        curvature = torch.func.hessian(energy)(mode)
        mode = mode - torch.linalg.solve(curvature, torch.func.grad(energy)(mode))
    proposal = stats.multivariate_normal(mode, 1.1 * curvature.inverse(), seed=0)
    points = proposal.rvs(200_000)
    energies = torch.cat([energy(part) for part in torch.tensor(points).split(1000)]).numpy()
    logs = -energies - 12.5 * math.log(2 * math.pi) - proposal.logpdf(points)
    return with_normal_prior(targets.logistic_loss(), 1, special.logsumexp(logs) - np.log(2e5))


def gaussian():
    exact = -0.5 * np.log1p(100 * np.geomspace(0.1, 10, 100) ** -2).sum()
    return with_normal_prior(targets.gaussian(rotated=False), 10, exact)


class SchoolsPrior(sf.Law):
    """Of μ, log τ and the eight standardised effects."""

    dimension = 10

    def draw(self, noise, n, stream="sample"):
        z = noise.normal(stream, (n, 10))
        log_tau = (5 * (math.pi / 2 * noise.uniform(stream, (n, 1))).tan()).log()
        return torch.cat([5 * z[..., :1], log_tau, z[..., 2:]], -1)

    def log_density(self, x):
        mu, log_tau, z = x[..., 0], x[..., 1], x[..., 2:]
        logs = log_tau - ((2 * log_tau).exp() / 25).log1p() - mu**2 / 50 - (z * z).sum(-1) / 2
        return logs + math.log(2 / (25 * math.pi)) - 4.5 * math.log(2 * math.pi)


def schools():
    effects, errors = torch.tensor(EFFECTS), torch.tensor(ERRORS)

    def our_loss(x):
        return (((effects - x[..., :1] - x[..., 1:2].exp() * x[..., 2:]) / errors) ** 2).sum(-1) / 2

    def their_loss(x):
        return (((EFFECTS - x[0] - jnp.exp(x[1]) * x[2:]) / ERRORS) ** 2).sum() / 2

    def log_prior(x):
        return x[1] - jnp.log1p(jnp.exp(2 * x[1]) / 25) - x[0] ** 2 / 50 - x[2:] @ x[2:] / 2

    def draw(key, n):
        z = jax.random.normal(key, (n, 10))
        log_tau = jnp.log(5 * jnp.tan(math.pi / 2 * jax.scipy.stats.norm.cdf(z[:, 1])))
        return z.at[:, 0].multiply(5).at[:, 1].set(log_tau)

    def marginal(tau):
        data = stats.multivariate_normal(cov=25 + np.diag(ERRORS**2 + tau**2)).pdf(EFFECTS)
        return data * stats.halfcauchy(scale=5).pdf(tau) * np.prod(ERRORS * math.sqrt(2 * math.pi))

    exact = math.log(integrate.quad(marginal, 0, 1000, points=[5, 50])[0])
    return Model(targets.Target(10, our_loss, their_loss), SchoolsPrior(), log_prior, draw, exact)


def ours(model, clouds, particles, **options):
    dynamics = sf.dynamics.Tempering(model.prior, sf.functionals.Potential(model.loss.ours))
    integrator = sf.integrators.SMC(**options)
    run = sf.Experiment(
        dynamics, model.prior, particles=particles, replicas=clouds, until=1, integrator=integrator
    )
    return lambda seed: run.replace(seed=seed).run().variables["final__log_normaliser"][1]


def theirs(model, clouds, particles, ess, moves, step, leaps):
    """Half the clouds on each core. The mass follows the variance at each temperature."""

    def advance(carry):
        state, log_z, key = carry
        key, own = jax.random.split(key)
        parameters = {
            "step_size": jnp.asarray(step),
            "inverse_mass_matrix": state.particles.var(0),
        }

        def move(key, state, log_density, **shared):
            return blackjax.hmc.build_kernel()(
                key, state, log_density, num_integration_steps=leaps, **shared
            )

        smc = blackjax.adaptive_tempered_smc(
            model.log_prior,
            lambda x: -model.loss.theirs(x),
            move,
            blackjax.hmc.init,
            extend_params(parameters),
            resampling.systematic,
            ess,
            num_mcmc_steps=moves,
        )
        state, info = smc.step(own, state)
        return state, log_z + info.log_likelihood_increment, key

    def run(key):
        first, rest = jax.random.split(key)
        state = blackjax.smc.tempered.init(model.draw(first, particles))
        return jax.lax.while_loop(lambda c: c[0].tempering_param < 1, advance, (state, 0.0, rest))[
            1
        ]

    def several(key):
        return jax.lax.map(run, jax.random.split(key, clouds // 2))

    compiled = jax.pmap(several).lower(jax.random.split(jax.random.key(0))).compile()
    return lambda seed: np.ravel(compiled(jax.random.split(jax.random.key(seed))))


# Our clouds and particles; BlackJAX's, and the best ESS, moves, step and leaps that were tried.
RACES = {
    "Logistic regression": (logistic, (24, 500), (24, 500, 0.9, 1, 0.5, 3)),
    "Eight schools": (schools, (64, 1000), (64, 1000, 0.5, 1, 0.4, 4)),
    "Gaussian": (gaussian, (24, 500), (24, 500, 0.95, 1, 0.35, 4)),
}


def measure(sample, exact, runs):
    """The median seconds for a cloud, and the mean squared error of its Z over the true one."""
    seconds, errors = [], []
    for seed in range(runs):
        began = time.perf_counter()
        errors.append(np.expm1(sample(seed) - exact))
        seconds.append((time.perf_counter() - began) / len(errors[-1]))
    return np.median(seconds), np.mean(np.square(errors))


def main(runs, words):
    print("| Model | stochflow | BlackJAX | Ratio |\n| --- | --- | --- | --- |")
    for name, (build, sizes, settings) in RACES.items():
        if not words or any(word in name for word in words):
            model = build()
            sides = ours(model, *sizes), theirs(model, *settings)
            found = [measure(side, model.exact, runs) for side in sides]
            cells = " | ".join(f"± {math.sqrt(mse):.2g} in {t:.2g} s" for t, mse in found)
            print(
                f"| {name} | {cells} | {math.prod(found[1]) / math.prod(found[0]):.2g}× |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4, sys.argv[2:])
