"""A researcher's own loops, as sides of a cell."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.benchmarks.matrix.runs import DT

jax.config.update("jax_enable_x64", True)


def jax_loop(step, start):
    """All steps in one compiled call. `step(state, key)` returns the next state."""

    @jax.jit
    def run(state, count):
        key = jax.random.key(0)
        return jax.lax.fori_loop(0, count, lambda k, s: step(s, jax.random.fold_in(key, k)), state)

    start = jax.tree.map(jnp.asarray, start)
    return lambda count: jax.block_until_ready(run(start, count))


def jax_euler(drift, x0, sigma=1.0):
    def step(x, key):
        return x + DT * drift(x) + sigma * DT**0.5 * jax.random.normal(key, x.shape, x.dtype)

    return jax_loop(step, x0)


def numpy_euler(drift, x0, sigma=1.0):
    """In place, with NumPy's fastest generator."""
    rng, noise = np.random.Generator(np.random.SFC64(0)), np.empty_like(x0)

    def work(count):
        x = x0.copy()
        for _ in range(count):
            x += DT * drift(x)
            x += np.multiply(rng.standard_normal(dtype=x.dtype, out=noise), sigma * DT**0.5, noise)

    return work


def require_close(theirs, ours, tolerance=None):
    """Equal accuracy: the sides agree to 1e-8 of the largest value, or 1e-3 in float32."""
    ours = np.asarray(ours)
    tolerance = tolerance or (1e-3 if ours.dtype == np.float32 else 1e-8)
    gap = abs(np.reshape(theirs, ours.shape) - ours).max()
    assert gap <= tolerance * abs(ours).max(), (gap, abs(ours).max())
