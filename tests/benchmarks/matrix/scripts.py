"""A researcher's own loops, as sides of a cell."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from tests.benchmarks.matrix.runs import DT

jax.config.update("jax_enable_x64", True)

BLOCK = 100_000


def jax_loop(step, start):
    """All steps in one compiled call. `step(state, key)` returns the next state.

    Arrays `[N, d]` are stored transposed, which XLA runs up to seven times faster.
    """

    def transposed(state):
        return jax.tree.map(jnp.transpose, state)

    @functools.partial(jax.jit, donate_argnums=0)
    def run(state, count):
        def body(k, state):
            return transposed(step(transposed(state), jax.random.fold_in(jax.random.key(0), k)))

        return jax.lax.fori_loop(0, count, body, state)

    state = jax.tree.map(lambda x: jnp.array(x).T, start)

    def work(count):
        nonlocal state
        state = jax.block_until_ready(run(state, count))

    work.least = 2 if len(jax.tree.leaves(start)[0]) >= 10**6 else 1  # each call maps its buffers
    return work


def normal(key, x):
    """Noise in the layout that `jax_loop` gives to x. Much of it is drawn in blocks, in cache."""
    if x.size <= BLOCK or x.size % BLOCK:
        return jax.random.normal(key, x.shape[::-1], x.dtype).T
    keys = jax.random.split(key, x.size // BLOCK)
    blocks = jax.lax.map(lambda key: jax.random.normal(key, (BLOCK,), x.dtype), keys)
    return blocks.reshape(x.shape[::-1]).T


def jax_euler(drift, x0, sigma=1.0):
    return jax_loop(lambda x, key: x + DT * drift(x) + sigma * DT**0.5 * normal(key, x), x0)


def numpy_euler(drift, x0, sigma=1.0):
    """In place, with NumPy's fastest generator."""
    rng, noise = np.random.Generator(np.random.SFC64(0)), np.empty_like(x0)

    def work(count):
        x = x0.copy()
        for _ in range(count):
            x += DT * drift(x)
            x += np.multiply(rng.standard_normal(dtype=x.dtype, out=noise), sigma * DT**0.5, noise)

    return work


def in_numpy(drift, x0):
    """The NumPy side where it can beat JAX: in float64, and short of gigabytes."""
    wins = x0.dtype == np.float64 and x0.size <= 10**7
    return {"NumPy": lambda: numpy_euler(drift, x0)} if wins else {}


def require_close(theirs, ours, tolerance=None):
    """Equal accuracy: the sides agree to 1e-8 of the largest value, or 1e-3 in float32."""
    ours = np.asarray(ours)
    tolerance = tolerance or (1e-3 if ours.dtype == np.float32 else 1e-8)
    gap = abs(np.reshape(theirs, ours.shape) - ours).max()
    assert gap <= tolerance * abs(ours).max(), (gap, abs(ours).max())
