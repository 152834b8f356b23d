"""Euler's steps down the functionals that see no pairs."""

import jax
import jax.numpy as jnp
import torch

import stochflow as sf
from tests.benchmarks.matrix import runs, scripts
from tests.benchmarks.matrix.cells import Cell, Row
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
        | ({"NumPy": lambda: scripts.numpy_euler(in_numpy, x0)} if in_numpy else {}),
    )


class Harmonic(sf.Functional):
    def value(self, mu):
        return mu.integrate(0.5 * mu.points.square().sum(-1))


def quadratic(*size):
    built_in = sf.functionals.Quadratic()
    return langevin(built_in, Harmonic(), "quadratic", jnp.negative, *size, lambda x: -x)


ROWS = {"quadratic": Row(quadratic)}
