import math

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow.density import Grid, equilibrium, stationary
from stochflow.density.low_rank import low_rank_point
from stochflow.density.scheme import Scheme
from stochflow.functionals import Interaction, Moments, Potential, Quadratic
from stochflow.kernels import Cosine, Gaussian, Linear
from stochflow.laws import Normal
from tests.support import close, desai_zwanzig, kuramoto, langevin

LINE, PLANE = Grid([(-3, 3)], 2000), Grid([(-3, 3)] * 2, (100, 90))
CIRCLE, QUARTIC = Grid([(0, 2 * math.pi)], 1500), Potential(lambda x: (x**4).sum(-1) / 4)


def ring(*coefficients):
    return langevin(Interaction(Cosine(coefficients)), space=sf.Torus())


@pytest.mark.parametrize(
    ("dynamics", "grid", "initial"),
    [
        (desai_zwanzig(0.25), LINE, None),
        (desai_zwanzig(0.25), LINE, -0.01),
        (desai_zwanzig(0.456), LINE, Normal(-1, 0.2)),
        (langevin(QUARTIC - Interaction(Linear()), 0.25), PLANE, Normal([0.5, -0.2], 0.3)),
        (langevin(Quadratic(4) + 50 * Interaction(Linear()) + Potential(torch.sin)), LINE, 1.0),
        (
            langevin(QUARTIC - Interaction(Linear()), 0.3, space=sf.Box(-3, 1)),
            Grid([(-3, 1)], 1601),
            0.5,
        ),
        (kuramoto(4), CIRCLE, Normal(2, 0.5)),
        (ring(0, -1, -3), CIRCLE, Normal(2, 0.5)),
    ],
)
def test_a_few_moments_give_the_law_of_the_general_solver(dynamics, grid, initial, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(equilibrium, "_stable_point", None)
        found = stationary(dynamics, grid, initial).masses
    monkeypatch.setattr(equilibrium, "low_rank_point", lambda *_: None)
    expected = stationary(dynamics, grid, initial).masses
    if dynamics.space.period:  # the bump may turn
        assert abs(found.argmax() % 750 - expected.argmax() % 750) < 30
        found, expected = (abs(np.fft.rfft(masses)) for masses in (found, expected))
    close(found, expected, 1e-6)


@pytest.mark.parametrize(
    "energy",
    [Interaction(Gaussian(0.3)), Moments(torch.clone, lambda m: -m[..., 0].cosh())],
    ids=["high rank", "not quadratic"],
)
def test_other_mean_fields_are_left_to_the_general_solver(energy):
    scheme = Scheme(langevin(QUARTIC + energy, 0.3), Grid([(-3, 3)], 300))
    assert low_rank_point(scheme, scheme.start(0.5), np.arange(300)) is None


def test_a_large_grid_gets_the_same_law_from_compiled_code():
    large = Grid([(-3, 3)], 200_000)
    close(
        stationary(desai_zwanzig(0.25), large).mean(), stationary(desai_zwanzig(0.25), LINE).mean()
    )
    assert Scheme(desai_zwanzig(0.25), large)._compiled is not None


def test_a_value_that_ignores_the_weights_is_refused_on_a_large_grid_too():
    class Careless(sf.Functional):
        def value(self, mu):
            return mu.points.square().mean((-2, -1))

    with pytest.raises(sf.InputError, match="ignores the weights"):
        stationary(langevin(Careless()), Grid([(-3, 3)], 200_000))
