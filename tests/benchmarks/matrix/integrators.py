"""A step of each integrator in a double well. The subclass is the method as a user would write it.

diffrax and BlackJAX, which lose to a hand-written JAX loop, run on the line for N ≤ 10⁴.
"""

import math
from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import torch

import stochflow as sf
from tests.benchmarks import peers
from tests.benchmarks.matrix import runs, scripts
from tests.benchmarks.matrix.cells import Cell, Row
from tests.benchmarks.matrix.dynamics import PluginSDE, spread, well
from tests.benchmarks.matrix.runs import DT, cloud
from tests.benchmarks.matrix.scripts import normal

ROOT = DT**0.5


def double_well(x):
    return ((x**2 - 1) ** 2 / 4).sum(-1)


class DoubleWell(sf.functionals.Potential):
    def __init__(self):
        super().__init__(double_well)


runs.offer("functional", "double-well", f"{__name__}:DoubleWell")

WELL = {"functional": "double-well", "temperature": 0.5}
ADDITIVE = sf.dynamics.MeanFieldLangevin(DoubleWell(), 1.0), {"type": "mean-field-langevin"} | WELL
KINETIC = (
    sf.dynamics.Underdamped(DoubleWell(), 1, 0.5),
    {"type": "underdamped", "friction": 1} | WELL,
)
MULTIPLICATIVE = PluginSDE(), "plugin-sde"


class Euler(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        kick = dynamics.diffusion(t, mu) * noise.increment()
        return state.moved(mu.points + dt * dynamics.drift(t, mu) + kick)


def euler(x, key):
    return x + DT * well(x) + ROOT * normal(key, x)


class Tamed(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        move = dt * dynamics.drift(t, mu)
        move = move / (1 + move.norm(dim=-1, keepdim=True))
        return state.moved(mu.points + move + dynamics.diffusion(t, mu) * noise.increment())


def tamed(x, key):
    move = DT * well(x)
    return x + move / (1 + jnp.linalg.norm(move, axis=-1, keepdims=True)) + ROOT * normal(key, x)


class Milstein(sf.Integrator):
    """The form that needs no derivative."""

    def step(self, dynamics, state, t, dt, noise):
        mu, dw = state.measure, noise.increment()
        sigma = dynamics.diffusion(t, mu)
        slope = dynamics.diffusion(t, mu.with_points(mu.points + sigma * dt**0.5)) - sigma
        correction = slope * (dw * dw - dt) / (2 * dt**0.5)
        return state.moved(mu.points + dt * dynamics.drift(t, mu) + sigma * dw + correction)


def milstein(x, key):
    dw, (sigma, slope) = ROOT * normal(key, x), jax.jvp(spread, (x,), (jnp.ones_like(x),))
    return x + DT * well(x) + sigma * (dw + 0.5 * slope * (dw * dw - DT))


class Heun(sf.Integrator):
    """For additive noise."""

    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        first, start = (
            dynamics.drift(t, mu),
            mu.points + dynamics.diffusion(t, mu) * noise.increment(),
        )
        second = dynamics.drift(t + dt, mu.moved(start + dt * first))
        return state.moved(start + dt / 2 * (first + second))


def heun(x, key):
    first, start = well(x), x + ROOT * normal(key, x)
    return start + DT / 2 * (first + well(start + DT * first))


class SRA1(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        first, sigma = dynamics.drift(t, mu), dynamics.diffusion(t, mu)
        stage = mu.points + 0.75 * dt * first + 1.5 * sigma / dt * noise.integral()
        second = dynamics.drift(t + 0.75 * dt, mu.moved(stage))
        return state.moved(mu.points + dt / 3 * (first + 2 * second) + sigma * noise.increment())


def sra1(x, key):
    (z, area), first = (normal(k, x) for k in jax.random.split(key)), well(x)
    second = well(x + 0.75 * DT * first + 0.75 * ROOT * (z + area / 3**0.5))
    return x + DT / 3 * (first + 2 * second) + ROOT * z


class LeimkuhlerMatthews(sf.Integrator):
    def start(self, dynamics, measure, noise):
        return sf.State(measure, {"previous": noise.normal("previous") * noise.dt**0.5})

    def step(self, dynamics, state, t, dt, noise):
        mu, dw = state.measure, noise.increment()
        kick = dynamics.diffusion(t, mu) / 2 * (dw + state.extras["previous"])
        return state.moved(mu.points + dt * dynamics.drift(t, mu) + kick, previous=dw)


def leimkuhler_matthews(state, key):
    (x, previous), z = state, normal(key, state[0])
    return x + DT * well(x) + ROOT / 2 * (z + previous), z


class BAOAB(sf.Integrator):
    """With the two half kicks joined, and the velocity kept beside an overdamped dynamics."""

    def start(self, dynamics, measure, noise):
        return sf.State(measure, {"velocity": noise.normal("velocity")})

    def step(self, dynamics, state, t, dt, noise):
        mu, kept = state.measure, math.exp(-dt)
        before = state.extras["velocity"] + dt * dynamics.drift(t, mu)
        after = kept * before + math.sqrt((1 - kept**2) / 2) * noise.normal()
        return state.moved(mu.points + dt / 2 * (before + after), velocity=after)


def baoab(state, key):
    (x, v), kept = state, math.exp(-DT)
    before = v + DT * well(x)
    after = kept * before + math.sqrt((1 - kept**2) / 2) * normal(key, x)
    return x + DT / 2 * (before + after), after


class MALA(sf.Integrator):
    """For particles that do not interact, at σ = 1."""

    def step(self, dynamics, state, t, dt, noise):
        mu, dw = state.measure, noise.increment()
        drift = dynamics.drift(t, mu)
        new = mu.moved(mu.points + dt * drift + dw)
        back = dw + dt * (drift + dynamics.drift(t, new))
        gain = 2 * (dynamics.potential(t, mu) - dynamics.potential(t, new))
        accept = noise.uniform().log() < gain + (dw * dw - back * back).sum(-1) / (2 * dt)
        return state.moved(torch.where(accept[..., None], new.points, mu.points))


def mala(x, key):
    first, second = jax.random.split(key)
    dw, drift = ROOT * normal(first, x), well(x)
    new = x + DT * drift + dw
    back = dw + DT * (drift + well(new))
    gain = 2 * (double_well(x) - double_well(new)) + (dw * dw - back * back).sum(-1) / (2 * DT)
    accept = jnp.log(jax.random.uniform(second, gain.shape, x.dtype)) < gain
    return jnp.where(accept[:, None], new, x)


def in_blackjax(x0):
    sampler = blackjax.mala(lambda x: -2 * double_well(x), DT / 2)

    def step(state, key):
        return jax.vmap(sampler.step)(jax.random.split(key, len(x0)), state)[0]

    side = {"BlackJAX": lambda: scripts.jax_loop(step, jax.vmap(sampler.init)(x0))}
    return side if x0.dtype == "float64" else {}  # it draws its noise in JAX's widest type


def in_diffrax(solver):
    return lambda x0: {"diffrax": lambda: peers.diffrax_steps(solver, well, jnp.ones_like, x0, DT)}


def cell(name, model, own, step, n, d, dtype, *, arrays=1, own_model=None, libraries=None):
    x0, size = cloud(n, d, dtype), (n, d, dtype)
    mine = (own_model or model)[0]
    return Cell(
        {
            "built-in": lambda: runs.stepping(runs.scripted(model[0], *size, integrator=name)),
            "subclass": lambda: runs.stepping(runs.scripted(mine, *size, integrator=own())),
            "command": lambda: runs.stepping(runs.from_file(model[1], *size, integrator=name)),
        },
        {"JAX": lambda: scripts.jax_loop(step, x0 if arrays == 1 else (x0, x0))}
        | (scripts.in_numpy(well, x0) if step is euler else {})
        | (libraries(x0) if libraries and d == 1 and n < 10**6 else {}),
    )


def row(name, *arguments, **options):
    return name, Row(partial(cell, name, *arguments, **options))


ROWS = dict(
    [
        row("euler-maruyama", ADDITIVE, Euler, euler, libraries=in_diffrax("Euler")),
        row("tamed", ADDITIVE, Tamed, tamed),
        row("milstein", MULTIPLICATIVE, Milstein, milstein),
        row("heun", ADDITIVE, Heun, heun, libraries=in_diffrax("Heun")),
        row("sra1", ADDITIVE, SRA1, sra1, libraries=in_diffrax("SRA1")),
        row("leimkuhler-matthews", ADDITIVE, LeimkuhlerMatthews, leimkuhler_matthews, arrays=2),
        row("baoab", KINETIC, BAOAB, baoab, arrays=2, own_model=ADDITIVE),
        row("mala", ADDITIVE, MALA, mala, libraries=in_blackjax),
    ]
)
