"""Effective samples a second of `HMC` and of BlackJAX, warm-up included, on two cores.

Run `python -m tests.benchmarks.hamiltonian [WORD...]`. BlackJAX's compile time is left out, and
stochflow records its model within the time. A size is the least over up to 25 coordinates, which
include the first and the last.
"""

import sys
import time
from functools import partial

from tests.benchmarks import targets  # isort: skip (it sets up JAX)

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn

import stochflow as sf
from stochflow.experiment.results.diagnostics import effective_size, normal_scores
from tests.posteriors import gibbs


def ours(target, chains, warmup, draws, **options):
    experiment = sf.Experiment(
        gibbs(target.ours),
        sf.laws.Normal(),
        dimension=target.dimension,
        particles=chains,
        dt=0.1,
        steps=warmup + draws,
        integrator=sf.integrators.HMC(warmup, **options),
    )
    experiment.replace(steps=3, integrator=sf.integrators.HMC(1, **options)).run()
    return lambda seed: experiment.replace(seed=seed).run().variables["mixing__draws"][1]


def on_both_cores(run):
    """`run(key)` gives `[chain, draw, d]`."""
    compiled = jax.pmap(run).lower(jax.random.split(jax.random.key(0))).compile()

    def sample(seed):
        draws = np.asarray(compiled(jax.random.split(jax.random.key(seed))))
        return draws.reshape(-1, *draws.shape[2:])

    return sample


def chees(target, chains, warmup, draws):
    """All chains of a core share the number of leaps, so that the loop needs no masks."""

    def log_density(x):
        return -target.theirs(x)

    def run(key):
        keys, own = jax.random.split(key, 3), chains // 2
        adaptation = blackjax.chees_adaptation(
            log_density,
            own,
            mass_matrix_estimation="diagonal",
            adaptation_info_fn=get_filter_adapt_info_fn(),
        )
        start = jax.random.normal(keys[0], (own, target.dimension))
        (states, tuned), _ = adaptation.run(keys[1], start, 0.1, optax.adam(0.1, b1=0), warmup)
        kernel = blackjax.hmc.build_kernel()

        def step(states, inputs):
            key, count = inputs
            leaps = tuned["integration_steps_fn"](count, *tuned["integration_steps_params"])
            move = partial(
                kernel,
                logdensity_fn=log_density,
                step_size=tuned["step_size"],
                inverse_mass_matrix=tuned["inverse_mass_matrix"],
                num_integration_steps=leaps,
            )
            states = jax.vmap(move)(jax.random.split(key, own), states)[0]
            return states, states.position

        first = jax.vmap(lambda x: blackjax.hmc.init(x, log_density))(states.position)
        inputs = jax.random.split(keys[2], draws), jnp.arange(draws)
        return jax.lax.scan(step, first, inputs)[1].swapaxes(0, 1)

    return on_both_cores(run)


def windowed(target, chains, warmup, draws, dense=False, leaps=None):
    """One chain on each core adapts as Stan's does. It goes on as NUTS, or else as `chains` chains
    of HMC with about so many `leaps`.
    """

    def log_density(x):
        return -target.theirs(x)

    def run(key):
        keys, own = jax.random.split(key, 3), chains // 2
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, log_density, not dense, adaptation_info_fn=get_filter_adapt_info_fn()
        )
        start = jax.random.normal(keys[0], (target.dimension,))
        (state, tuned), _ = adaptation.run(keys[1], start, warmup)

        def nuts(state, key):
            state = blackjax.nuts(log_density, **tuned).step(key, state)[0]
            return state, state.position[None]

        def hmc(states, key):
            count = jax.random.randint(key, (), leaps // 2 + 1, leaps + leaps // 2 + 1)
            move = blackjax.hmc(log_density, **tuned, num_integration_steps=count).step
            states = jax.vmap(move)(jax.random.split(key, own), states)[0]
            return states, states.position

        if leaps:
            state = jax.tree.map(lambda x: jnp.broadcast_to(x, (own, *x.shape)), state)
        found = jax.lax.scan(hmc if leaps else nuts, state, jax.random.split(keys[2], draws))[1]
        return found[10:].swapaxes(0, 1)  # copies of one chain must first part

    return on_both_cores(run)


def form(sampler, *sizes, **options):
    label = ", ".join([*map(str, sizes), *(f"{k}={v}" for k, v in options.items())])
    return f"{sampler.__name__}({label})", lambda target: sampler(target, *sizes, **options)


# Each form has its chains, warm-up steps and draws. They were the best of those tried.
RACES = {
    "Logistic regression": (
        targets.logistic,
        [
            form(ours, 128, 60, 1500),
            form(ours, 128, 60, 1500, dense=True),
            form(chees, 64, 100, 1500),
            form(windowed, 64, 500, 1500, dense=True, leaps=3),
        ],
    ),
    "Eight schools": (
        targets.schools,
        [
            form(ours, 2048, 100, 800),
            form(chees, 64, 200, 15_000),
            form(windowed, 256, 500, 5000, leaps=6),
        ],
    ),
    "Gaussian along the axes": (
        partial(targets.gaussian, rotated=False),
        [
            form(ours, 256, 60, 600),
            form(chees, 128, 200, 1000),
            form(windowed, 128, 500, 1200, leaps=5),
        ],
    ),
    "Rotated Gaussian": (
        partial(targets.gaussian, rotated=True),
        [
            form(ours, 64, 100, 500),
            form(ours, 128, 60, 1300, dense=True),
            form(chees, 32, 200, 800),
            form(windowed, 64, 1000, 2500, dense=True, leaps=5),
        ],
    ),
}


def sizes(draws):
    """The least bulk and tail ESS."""
    bulk, tail = [], []
    for k in np.unique(np.linspace(0, draws.shape[-1] - 1, 25).round().astype(int)):
        x = draws[..., k]
        x = np.concatenate(np.split(x[:, : x.shape[1] // 2 * 2], 2, 1))
        bulk.append(effective_size(normal_scores(x)))
        tail += [effective_size((x <= level) * 1.0) for level in np.quantile(x, [0.05, 0.95])]
    return min(bulk), min(tail)


def measure(sample, seeds):
    """The median seconds, and bulk and tail ESS a second."""
    rows = []
    for seed in range(seeds):
        began = time.perf_counter()
        draws = sample(seed)
        seconds = time.perf_counter() - began
        rows.append([seconds, *(size / seconds for size in sizes(draws))])
    return np.median(rows, 0)


def main(words):
    print("| Target | Form | Seconds | Bulk ESS/s | Tail ESS/s |\n| --- | --- | --- | --- | --- |")
    for name, (build, forms) in RACES.items():
        if not words or any(word in name for word in words):
            for label, sampler in forms:
                seconds, bulk, tail = measure(sampler(build()), 2)
                print(
                    f"| {name} | {label} | {seconds:.2f} | {bulk:,.0f} | {tail:,.0f} |", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:])
