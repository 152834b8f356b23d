"""Euler's steps down each functional."""

import jax
import jax.numpy as jnp
import torch

import stochflow as sf
from tests.benchmarks.matrix import pair_functionals, runs, scripts
from tests.benchmarks.matrix.cells import Cell, Row
from tests.benchmarks.matrix.dynamics import well
from tests.benchmarks.matrix.integrators import double_well
from tests.benchmarks.matrix.runs import cloud


def langevin(functional, own, table, drift, n, d, dtype, in_numpy=None):
    """The cell of a built-in `functional`, a user's `own` version, and a file's `table`."""
    x0, few = cloud(n, d, dtype), cloud(n, d, dtype)[:100]
    for version in (functional, own):
        with torch.no_grad():
            gradient = version.gradient(sf.Measure(few).like(torch.from_numpy(few)))
        scripts.require_close(jax.jit(drift)(few), -gradient.numpy())

    def scripted(version):
        dynamics = sf.dynamics.MeanFieldLangevin(version, 1.0)
        return lambda: runs.stepping(runs.scripted(dynamics, n, d, dtype))

    settings = {"type": "mean-field-langevin", "sigma": 1, "functional": table}
    return Cell(
        {
            "built-in": scripted(functional),
            "subclass": scripted(own),
            "command": lambda: runs.stepping(runs.from_file(settings, n, d, dtype)),
        },
        {"JAX": lambda: scripts.jax_euler(drift, x0)}
        | (scripts.in_numpy(in_numpy, x0) if in_numpy else {}),
    )


class Harmonic(sf.Functional):
    def value(self, mu):
        return mu.integrate(0.5 * mu.points.square().sum(-1))


def quadratic(*size):
    built_in = sf.functionals.Quadratic()
    return langevin(built_in, Harmonic(), "quadratic", jnp.negative, *size, lambda x: -x)


class Well(sf.Functional):
    def value(self, mu):
        return mu.integrate(double_well)


def potential(*size):
    return langevin(sf.functionals.Potential(double_well), Well(), "double-well", well, *size, well)


def waves(x):
    return torch.cat([x.cos(), x.sin()], -1)


class PluginMoments(sf.functionals.Moments):
    def __init__(self):
        super().__init__(waves, lambda means: -0.5 * means.square().sum(-1))


class Kuramoto(sf.Functional):
    def value(self, mu):
        order = mu.integrate(mu.points.cos()) ** 2 + mu.integrate(mu.points.sin()) ** 2
        return -0.5 * order.sum(-1)


def moments(*size):
    def drift(x):
        cos, sin = jax.lax.optimization_barrier((jnp.cos(x), jnp.sin(x)))
        return sin.mean(0) * cos - cos.mean(0) * sin

    return langevin(PluginMoments(), Kuramoto(), "plugin-moments", drift, *size)


def summed(*size):
    table = {"type": "sum", "terms": ["quadratic", "double-well"]}
    built_in = sf.functionals.Quadratic() + sf.functionals.Potential(double_well)
    return langevin(
        built_in, Harmonic() + Well(), table, drift := lambda x: -x * x * x, *size, drift
    )


def scaled(*size):
    table = {"type": "scaled", "functional": "double-well", "factor": 2}
    built_in = 2 * sf.functionals.Potential(double_well)
    return langevin(built_in, 2 * Well(), table, drift := lambda x: 2 * well(x), *size, drift)


runs.offer("functional", "plugin-moments", f"{__name__}:PluginMoments")

ROWS = {
    "quadratic": Row(quadratic),
    "potential": Row(potential),
    "moments": Row(moments),
    "sum": Row(summed),
    "scaled": Row(scaled),
    **pair_functionals.ROWS,
}
