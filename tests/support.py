"""Strategies and small models that several test modules share."""

import contextlib
import math

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import stochflow as sf

seeds = st.integers(0, 2**31)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def cloud(seed, n, d=1, scale=1.0, batch=(), weighted=False, space=sf.Euclidean()):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.1, 1, (*batch, n)) if weighted else None
    return sf.Measure(scale * rng.standard_normal((*batch, n, d)), weights, space)


@st.composite
def measures(draw, d=1, space=sf.Euclidean()):
    """Small measures with ties, unequal weights and empty atoms."""
    n = draw(st.integers(1, 6))
    coordinate = st.one_of(st.integers(-2, 2), st.floats(-3, 3, width=32))
    points = draw(st.lists(st.lists(coordinate, min_size=d, max_size=d), min_size=n, max_size=n))
    weights = [1, *draw(st.lists(st.integers(0, 4), min_size=n - 1, max_size=n - 1))]
    return sf.Measure(points, weights, space)


def close(actual, expected, rtol=1e-10, atol=1e-14):
    """Equal shapes, and an error relative to the largest expected value."""
    actual, expected = (
        torch.as_tensor(np.array(x) if isinstance(x, list) else x).double()
        for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= rtol * expected.abs().max() + atol


def langevin(functional, temperature=1.0, **options):
    return sf.dynamics.MeanFieldLangevin(functional, temperature=temperature, **options)


def harmonic(stiffness=1.0, temperature=1.0):
    return langevin(sf.functionals.Quadratic(stiffness), temperature)


def kuramoto(coupling, temperature=1.0):
    energy = sf.functionals.Interaction(sf.kernels.Cosine([0, -coupling]))
    return langevin(energy, temperature, space=sf.Torus())


def desai_zwanzig(temperature):
    def moments(x):
        return torch.cat([x, x**2, x**4], -1)

    def energy(m):  # ¼∬(x − y)² is half the variance
        return m[..., 2] / 4 - m[..., 1] / 2 + (m[..., 1] - m[..., 0] ** 2) / 2

    return langevin(sf.functionals.Moments(moments, energy), temperature)


def experiment(dynamics=None, initial=None, **options):
    defaults = {"dt": 0.01, "steps": 20, "seed": 0}
    if initial is None:
        initial, defaults["particles"] = sf.laws.Normal(), 50
    return sf.Experiment(dynamics or harmonic(), initial, **defaults | options)


def final(dynamics=None, initial=None, **options):
    return experiment(dynamics, initial, **options).run().final


def within_errors(samples, expected, sigmas=4.0, bias=0.0):
    """The mean of independent samples is within a few standard errors of `expected`."""
    samples = torch.as_tensor(samples).flatten()
    return abs(samples.mean() - expected) <= sigmas * samples.std() / math.sqrt(len(samples)) + bias


def identical(a, b):
    assert a.keys() == b.keys()
    assert torch.equal(a.final.points, b.final.points)
    for name in a:
        assert a[name].equals(b[name])


@contextlib.contextmanager
def full_disk(room=0):
    """No file can grow past `room` bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


class Reweighting(sf.Integrator):
    """Euler's step, which also tilts the weights."""

    def step(self, dynamics, state, t, dt, noise):
        mu = sf.integrators.EulerMaruyama().step(dynamics, state, t, dt, noise).measure
        return sf.State(sf.Measure(mu.points, mu.weights * torch.exp(dt * mu.points[..., 0])))
