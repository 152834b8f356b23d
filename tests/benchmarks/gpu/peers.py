"""Euler's method on a GPU as rivals would write it. Each gives `solve(steps)`, compiled beforehand.

`steps` is a multiple of the peer's `unit`. Matrix products are at full precision, as ours are.
"""

import functools
import itertools
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import torch

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


class Peer(NamedTuple):
    name: str
    solve: Any
    unit: int = 1


def placed(xp, dtype, values):
    if xp is jnp:
        return jnp.asarray(values, dtype)
    return torch.tensor(np.ascontiguousarray(values), dtype=getattr(torch, dtype), device="cuda")


def prepared(model, form, xp, dtype):
    """The drift in this library, and the start in its layout."""
    drift, axis = form
    if hasattr(drift, "prepare"):
        drift.prepare(xp, functools.partial(placed, xp, dtype))
    return functools.partial(drift, xp), placed(xp, dtype, model.start.T if axis else model.start)


def euler(model, drift, x, normal):
    b, kick = drift(x), model.sigma * model.dt**0.5 * normal
    return x + model.dt * b + (model.spread(b) * kick if model.spread else kick)


def by_scan(model, form, dtype, unit, generator, unroll):
    """XLA can fuse the steps that are unrolled, and replays a scan's body as a CUDA graph."""
    drift, start = prepared(model, form, jnp, dtype)

    def step(x, key):
        return euler(model, drift, x, jax.random.normal(key, x.shape, x.dtype)), None

    @functools.partial(jax.jit, static_argnums=2)
    def block(x, key, steps):
        return jax.lax.scan(step, x, jax.random.split(key, steps), unroll=unroll)[0]

    key = jax.random.key(0, impl=generator)

    def solve(steps):
        x = start
        for _ in range(steps // unit):
            x = block(x, key, unit)
        x.block_until_ready()

    return Peer("lax.scan", solve, unit)


def by_diffrax(model, form, dtype, unit):
    drift, start = prepared(model, form, jnp, dtype)

    def diffusion(t, x, _):
        sizes = model.spread(drift(x)) if model.spread else jnp.full_like(x, model.sigma)
        return lineax.DiagonalLinearOperator(sizes.ravel())

    @jax.jit
    def block(x, key):
        path = diffrax.UnsafeBrownianPath(jax.ShapeDtypeStruct((x.size,), x.dtype), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, _: drift(y.reshape(x.shape)).ravel()),
            diffrax.ControlTerm(lambda t, y, _: diffusion(t, y.reshape(x.shape), _), path),
        )
        times = (jnp.asarray(t, x.dtype) for t in (0, model.dt * unit, model.dt))
        options = {"adjoint": diffrax.ForwardMode(), "max_steps": unit + 8}
        solution = diffrax.diffeqsolve(terms, diffrax.Euler(), *times, x.ravel(), **options)
        return solution.ys.reshape(x.shape)

    def solve(steps):
        x = start
        for _ in range(steps // unit):
            x = block(x, jax.random.key(0))
        x.block_until_ready()

    return Peer("diffrax", solve, unit)


def by_inductor(model, form, dtype, unit):
    """A compiled step, of which a CUDA graph replays `unit` at a time."""
    drift, x = prepared(model, form, torch, dtype)
    step = torch.compile(lambda x: euler(model, drift, x, torch.randn_like(x)), dynamic=False)
    step(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.copy_(functools.reduce(lambda y, _: step(y), range(unit), x))

    def solve(steps):
        for _ in range(steps // unit):
            graph.replay()
        torch.cuda.synchronize()

    return Peer("torch.compile", solve, unit)


def builders(model, dtype):
    """A function for each form of each peer, which compiles it."""
    unit = 2 if model.is_heavy else 256 if model.start.size > 10**5 else 4096
    ways = itertools.product(("threefry2x32", "rbg"), (1, 16))
    ways = [("threefry2x32", 1)] if model.is_heavy else [*ways]
    for form in model.forms:
        yield from (functools.partial(by_scan, model, form, dtype, unit, *way) for way in ways)
        yield functools.partial(by_diffrax, model, form, dtype, unit)
        yield functools.partial(by_inductor, model, form, dtype, min(unit, 128))
