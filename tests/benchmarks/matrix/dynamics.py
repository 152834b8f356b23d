"""Euler's steps of each kind of dynamics, with constant, cooling and multiplicative noise."""

import numpy as np
import torch

import stochflow as sf
from tests.benchmarks import peers
from tests.benchmarks.matrix import runs, scripts
from tests.benchmarks.matrix.cells import Cell, Row
from tests.benchmarks.matrix.runs import DT, cloud
from tests.benchmarks.matrix.scripts import normal

QUADRATIC = sf.functionals.Quadratic()


def interfaces(built_in, own, table, *size, **options):
    """The sides for a built-in dynamics, a user's `own` version, and a file's `table`."""
    return {
        "built-in": lambda: runs.stepping(runs.scripted(built_in, *size, **options)),
        "subclass": lambda: runs.stepping(runs.scripted(own, *size, **options)),
        "command": lambda: runs.stepping(runs.from_file(table, *size, **options)),
    }


class Annealed(sf.Dynamics):
    def drift(self, t, mu):
        return -mu.points

    def diffusion(self, t, mu):
        return 1 / (1 + t)


def mean_field_langevin(*size):
    def step(state, key):
        x, t = state
        return x - DT * x + DT**0.5 / (1 + t) * normal(key, x), t + DT

    x0, built_in = cloud(*size), sf.dynamics.MeanFieldLangevin(QUADRATIC, sf.schedules.Power())
    table = {"type": "mean-field-langevin", "functional": "quadratic", "sigma": "power"}
    return Cell(
        interfaces(built_in, Annealed(), table, *size),
        {
            "JAX": lambda: scripts.jax_loop(step, (x0, x0.dtype.type(0))),
        }
        | scripts.in_numpy(np.negative, x0),
    )


class Kinetic(sf.Dynamics):
    """A particle is its position followed by its velocity. Only the velocity has noise."""

    def lift(self, mu, noise):
        return sf.Measure(torch.cat([mu.points, noise.normal("velocity")], -1)).like(mu.points)

    def drift(self, t, mu):
        x, v = mu.points.chunk(2, -1)
        return torch.cat([v, -x - v], -1)

    def diffusion(self, t, mu):
        x, v = mu.points.chunk(2, -1)
        return torch.cat([torch.zeros_like(x), 2**0.5 * torch.ones_like(v)], -1)


def underdamped(*size):
    def step(state, key):
        x, v = state
        return x + DT * v, v - DT * (x + v) + (2 * DT) ** 0.5 * normal(key, v)

    x0, built_in = cloud(*size), sf.dynamics.Underdamped(QUADRATIC, 1, 1)
    table = {"type": "underdamped", "functional": "quadratic", "friction": 1, "temperature": 1}
    return Cell(
        interfaces(built_in, Kinetic(), table, *size, integrator="euler-maruyama"),
        {"JAX": lambda: scripts.jax_loop(step, (x0, x0))},
    )


def well(x):
    return x - x * x * x


def spread(x):
    return (1 + x * x) ** 0.5 / 2


class Multiplicative(sf.Dynamics):
    def drift(self, t, mu):
        return well(mu.points)

    def diffusion(self, t, mu):
        return spread(mu.points)


class PluginSDE(sf.dynamics.SDE):
    """A file can reach a Python function only through a plugin."""

    def __init__(self):
        super().__init__(lambda t, x: well(x), lambda t, x: spread(x))


def sde(n, d, dtype):
    def step(x, key):
        return x + DT * well(x) + DT**0.5 * spread(x) * normal(key, x)

    x0, built_in = cloud(n, d, dtype), sf.dynamics.SDE(lambda t, x: well(x), lambda t, x: spread(x))
    others = {
        "diffrax": lambda: peers.diffrax_steps("Euler", well, spread, x0, DT),
        "torchsde": lambda: peers.torchsde_steps("euler", well, spread, x0, DT),
    }
    return Cell(
        interfaces(built_in, Multiplicative(), "plugin-sde", n, d, dtype),
        {"JAX": lambda: scripts.jax_loop(step, x0)} | (others if d == 1 and n < 10**6 else {}),
    )


class Flocking(sf.Dynamics):
    def drift(self, t, mu):
        return well(mu.points) + mu.mean()[..., None, :] - mu.points

    def diffusion(self, t, mu):
        return 1.0


def flocking(t, x, mu):
    return well(x) + mu.mean()[..., None, :] - x


class PluginFlocking(sf.dynamics.McKeanVlasov):
    def __init__(self):
        super().__init__(flocking, 1.0)


def mckean_vlasov(*size):
    def drift(x):
        return well(x) + x.mean(0) - x

    x0, built_in = cloud(*size), sf.dynamics.McKeanVlasov(flocking, 1.0)
    return Cell(
        interfaces(built_in, Flocking(), "plugin-flocking", *size),
        {"JAX": lambda: scripts.jax_euler(drift, x0)} | scripts.in_numpy(drift, x0),
    )


runs.offer("dynamics", "plugin-sde", f"{__name__}:PluginSDE")
runs.offer("dynamics", "plugin-flocking", f"{__name__}:PluginFlocking")

ROWS = {
    "mean-field-langevin": Row(mean_field_langevin),
    "underdamped": Row(underdamped),
    "sde": Row(sde),
    "mckean-vlasov": Row(mckean_vlasov),
}
