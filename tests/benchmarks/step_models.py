"""Random models whose means and variances are known: exactly, or from a density on a fine grid."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.integrate import solve_ivp

import stochflow as sf


class Model(NamedTuple):
    """`moments(times)` gives the means and the variances, each `[times, d]`."""

    dynamics: Any
    initial: Any
    until: float
    rate: float  # the fastest one
    moments: Any


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def by_ode(change, start, d, breaks=()):
    def moments(times):
        y, t, rows = start, 0.0, {}
        for end in sorted({*times, *(b for b in breaks if b < times[-1])} - {0}):
            y = solve_ivp(change, (t + 1e-12, end - 1e-12), y, rtol=1e-9, atol=1e-12).y[:, -1]
            t, rows[end] = end, y
        y = np.array([rows.get(t, start) for t in times])
        return y[:, :d], np.array([np.diag(row[d:].reshape(d, d)) for row in y])

    return moments


def linear(rng):
    """A stable matrix that may rotate, with a wave or a pulse as its forcing."""
    d = int(rng.integers(1, 5))
    skew = rng.normal(size=(d, d)) * log_uniform(rng, 0.1, 5)
    a = -np.diag([log_uniform(rng, 0.1, 30) for _ in range(d)]) + skew - skew.T
    sigma = rng.normal(size=(d, d)) * log_uniform(rng, 0.1, 2)
    until, push, kind = log_uniform(rng, 1, 20), rng.normal(size=d), rng.integers(3)
    onset, width, wave = (
        rng.uniform(0.2, 0.8) * until,
        log_uniform(rng, 1e-3, 0.1),
        log_uniform(rng, 1, 20),
    )

    def force(t):
        if kind == 1:
            return math.sin(wave * t)
        return 1 / width if kind == 2 and onset < t < onset + width else 0.0

    def change(t, y):
        mean, covariance = y[:d], y[d:].reshape(d, d)
        spread = a @ covariance + covariance @ a.T + sigma @ sigma.T
        return np.r_[a @ mean + force(t) * push, spread.ravel()]

    matrix, vector = torch.tensor(a), torch.tensor(push)
    dynamics = sf.dynamics.SDE(lambda t, x: x @ matrix.T + force(t) * vector, sigma, "matrix")
    loc, scale = rng.normal(size=d) * 3, log_uniform(rng, 0.05, 2)
    start = np.r_[loc, (scale**2 * np.eye(d)).ravel()]
    moments = by_ode(change, start, d, (onset, onset + width))
    return Model(
        dynamics, sf.laws.Normal(loc, scale), until, abs(np.linalg.eigvals(a)).max(), moments
    )


def kinetic(rng):
    stiffness, friction = log_uniform(rng, 0.5, 50), log_uniform(rng, 0.05, 5)
    a, loc = np.array([[0, 1], [-stiffness, -friction]]), rng.normal() * 2

    def change(t, y):
        covariance = y[2:].reshape(2, 2)
        return np.r_[
            a @ y[:2], (a @ covariance + covariance @ a.T + np.diag([0, 2 * friction])).ravel()
        ]

    both = by_ode(change, np.array([loc, 0, 0.25, 0, 0, 1]), 2)
    dynamics = sf.dynamics.Underdamped(sf.functionals.Quadratic(stiffness), friction, 1.0)
    return Model(
        dynamics,
        sf.laws.Normal(loc, 0.5),
        log_uniform(rng, 2, 30),
        max(stiffness**0.5, friction),
        lambda times: [part[:, :1] for part in both(times)],
    )


def affine(rng):
    """dX = κ (θ − X) dt + σ X^γ dW for γ = 1 or ½, whose first two moments close."""
    rate, level, is_root = (
        log_uniform(rng, 0.3, 10),
        log_uniform(rng, 0.04, 2),
        bool(rng.integers(2)),
    )
    sigma = math.sqrt(
        rate * (level * log_uniform(rng, 0.3, 8) if is_root else rng.uniform(0.05, 0.5))
    )

    def change(t, y):
        mean, variance = y
        noise = mean if is_root else variance + mean**2
        return [rate * (level - mean), sigma**2 * noise - 2 * rate * variance]

    dynamics = sf.dynamics.SDE(
        lambda t, x: rate * (level - x),
        lambda t, x: sigma * (x.sqrt() if is_root else x),
        space=sf.Box(0, math.inf) if is_root else sf.Euclidean(),
    )
    start = level * log_uniform(rng, 0.3, 3)
    moments = by_ode(change, np.array([start, 0.0]), 1)
    return Model(dynamics, start, log_uniform(rng, 1, 10) / rate, rate, moments)


def by_density(dynamics, initial, bounds):
    def moments(times):
        grid = sf.density.Grid([bounds], 3000)
        laws = [
            law.measure for law in sf.density.evolve(dynamics, grid, initial, times, tolerance=1e-5)
        ]
        return [
            np.array([f(mu).numpy() for mu in laws]) for f in (sf.Measure.mean, sf.Measure.variance)
        ]

    return moments


def wells(rng):
    """A quartic with a narrow dip, in a box or not, and maybe with an attraction to the mean."""
    height, depth, width = (
        log_uniform(rng, 0.3, 3),
        rng.uniform(0, 2.5),
        log_uniform(rng, 0.08, 0.5),
    )
    centre, tilt, is_boxed = rng.uniform(-1, 1), rng.normal() / 2, rng.random() < 0.3

    def potential(x):
        return (
            height * (x * x - 1) ** 2
            + tilt * x
            - depth * torch.exp(-(((x - centre) / width) ** 2) / 2)
        )

    functional = sf.functionals.Potential(potential)
    if rng.random() < 0.4:
        functional = functional + -rng.uniform(0.2, 1) * sf.functionals.Interaction(
            sf.kernels.Linear()
        )
    space = sf.Box(-1.5, 0.8) if is_boxed else sf.Euclidean()
    dynamics = sf.dynamics.MeanFieldLangevin(
        functional, temperature=log_uniform(rng, 0.3, 1.5), space=space
    )
    initial = sf.laws.Uniform(-1, 0.5)
    moments = by_density(dynamics, initial, (-1.5, 0.8) if is_boxed else (-4.5, 4.5))
    return Model(
        dynamics, initial, log_uniform(rng, 0.5, 4), 8 * height + depth / width**2, moments
    )


FAMILIES = (linear, linear, kinetic, affine, wells)


def model(number):
    return FAMILIES[number % len(FAMILIES)](np.random.default_rng(number))
