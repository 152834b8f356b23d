"""What a model of this benchmark consists of, and the ways in which a rival would run it in JAX."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import stochflow as sf

jax.config.update("jax_enable_x64", True)


class Case(NamedTuple):
    """`drifts` holds forms of the peer's drift(t, x), each with the axis of its particles."""

    dynamics: Any
    start: np.ndarray
    dt: float
    drifts: list
    sigma: Any  # a number, one for each coordinate, or a function of (x, dW) for x as [N, d]
    group: str


def cloud(n, d, scale=1.0, centre=0.0):
    return centre + scale * np.random.default_rng(0).normal(size=(n, d))


def per_particle(drift):
    """With the coordinates of a particle side by side, and with each coordinate in a row."""
    return [(jax.vmap(drift, (None, axis), axis), axis) for axis in (0, 1)]


def over_pairs(force, finish=lambda x, mean: mean):
    """finish(x_i, the mean over j of force(x_i, x_j)): whole, in rows, and in blocks of rows."""

    def one(x, others, axis):
        return finish(x, jax.vmap(force, (None, axis), axis)(x, others).mean(axis))

    def whole(axis):
        return lambda t, x: jax.vmap(lambda own: one(own, x, axis), axis, axis)(x)

    def blocked(size):
        return lambda t, x: jax.lax.map(lambda own: one(own, x.T, 1), x, batch_size=size)

    return [(whole(0), 0), (whole(1), 1), (blocked(16), 0), (blocked(128), 0)]


def langevin(potential, peer, start, dt, temperature=1.0, group="potential"):
    """`potential` is torch's, for all particles. The `peer` is JAX's, for one."""
    dynamics = sf.dynamics.MeanFieldLangevin(
        sf.functionals.Potential(potential), temperature=temperature
    )
    drifts = per_particle(lambda t, x: -jax.grad(peer)(x))
    return Case(dynamics, start, dt, drifts, (2 * temperature) ** 0.5, group)


def scan(case, drift, axis, generator):
    """Euler's method, compiled once for any number of steps."""
    sigma = (
        case.sigma
        if callable(case.sigma) or not np.ndim(case.sigma)
        else jnp.expand_dims(jnp.asarray(case.sigma), axis)
    )

    def step(k, x, key):
        dw = case.dt**0.5 * jax.random.normal(jax.random.fold_in(key, k), x.shape)
        kick = (sigma(x.T, dw.T).T if axis else sigma(x, dw)) if callable(sigma) else sigma * dw
        return x + case.dt * drift(k * case.dt, x) + kick

    @jax.jit
    def solve(x, key, steps):
        return jax.lax.fori_loop(0, steps, lambda k, x: step(k, x, key), x)

    start, key = (
        jnp.asarray(case.start.T if axis else case.start),
        jax.random.key(0, impl=generator),
    )
    return lambda steps: solve(start, key, steps).block_until_ready()
