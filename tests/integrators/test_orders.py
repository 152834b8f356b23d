"""Each order is the slope of the error against dt, on one Brownian path."""

import math

import numpy as np
import pytest
import torch

import stochflow as sf
from stochflow import integrators as i
from stochflow.dynamics import SDE, Underdamped
from tests.support import close, final, harmonic, within_errors

GEOMETRIC = SDE(lambda t, x: 0.2 * x, lambda t, x: 0.8 * x)
COMMUTING = SDE(
    lambda t, x: -x,
    lambda t, x: x[..., None] * torch.tensor([[0.5, 0.3], [0.2, -0.6]]).double(),
    "matrix",
)
ADDITIVE = SDE(lambda t, x: torch.sin(3 * x), lambda t, x: 1 + 0.5 * t)
COUNTS = np.array([16, 32, 64])


def slope(errors, counts=COUNTS):
    return -np.polyfit(np.log(counts), np.log(np.abs(errors)), 1)[0]


def strong_order(dynamics, integrator, reference, d=1):
    def solve(method, steps):
        options = {"dt": 1 / steps, "steps": steps, "brownian_dt": 1 / 512}
        return final(
            dynamics, 1.0, particles=1000, dimension=d, integrator=method, **options
        ).points

    exact = solve(reference, 512)
    return slope([(solve(integrator, int(n)) - exact).abs().mean() for n in COUNTS])


STRONG = [
    ("geometric", GEOMETRIC, i.EulerMaruyama(), i.Milstein(), 0.5),
    ("geometric", GEOMETRIC, i.Tamed(), i.Milstein(), 0.5),
    ("geometric", GEOMETRIC, i.Milstein(), i.Heun(), 1),
    ("geometric", GEOMETRIC, i.Heun(), i.Milstein(), 1),
    ("commuting", COMMUTING, i.Milstein(), i.Heun(), 1),
    ("additive", ADDITIVE, i.EulerMaruyama(), i.SRA1(), 1),
    ("additive", ADDITIVE, i.SRA1(), i.SRA1(), 1.5),
    ("additive", harmonic(), i.MALA(), i.SRA1(), 1),
]


@pytest.mark.parametrize(("name", "dynamics", "integrator", "reference", "order"), STRONG)
def test_strong_order(name, dynamics, integrator, reference, order):
    measured = strong_order(dynamics, integrator, reference, 2 if name == "commuting" else 1)
    assert order - 0.12 < measured < order + 0.25


class Impulses:
    """Noise that kicks particle k + 1 once, at step k. A linear method's variance is then exact."""

    def __init__(self, steps, dt):
        self.kicks, self.dt, self.step = (
            torch.eye(steps + 2, dtype=torch.float64)[1:, :, None],
            dt,
            0,
        )

    def unit_increment(self):
        return self.kicks[self.step]

    def increment(self):
        return self.unit_increment() * self.dt**0.5

    def normal(self, stream, shape):
        return self.kicks[-1 if stream == "previous" else self.step]


def second_moment(dynamics, integrator, horizon, steps):
    noise = Impulses(steps, dt := horizon / steps)
    start = [1.0, 0.0] if isinstance(dynamics, Underdamped) else [1.0]
    state = integrator.start(dynamics, sf.Measure([start] * (steps + 2)), noise)
    for noise.step in range(steps):
        state = integrator.step(dynamics, state, noise.step * dt, dt, noise)
    x = state.measure.points[:, 0]
    return (x[0] ** 2 + (x[1:] - x[0]).square().sum()).item()


KINETIC = Underdamped(sf.functionals.Quadratic(), 2, 0.5)
WEAK = [
    (harmonic(1, 0.3), i.EulerMaruyama(), 0.3 + 0.7 * math.exp(-2), 1),
    (harmonic(1, 0.3), i.Heun(), 0.3 + 0.7 * math.exp(-2), 2),
    (KINETIC, i.BAOAB(), 0.5 + 1.5 * math.exp(-2), 2),
]


def weak_order(dynamics, integrator, exact):
    return slope([second_moment(dynamics, integrator, 1, int(n)) - exact for n in COUNTS])


@pytest.mark.parametrize(("dynamics", "integrator", "exact", "order"), WEAK)
def test_weak_order(dynamics, integrator, exact, order):
    assert weak_order(dynamics, integrator, exact) == pytest.approx(order, abs=0.1)


def test_stationary_variances_in_a_harmonic_well():
    assert second_moment(harmonic(2, 0.3), i.EulerMaruyama(), 40, 100) == pytest.approx(
        0.3 / (2 * (1 - 0.4))
    )
    assert second_moment(harmonic(2, 0.3), i.LeimkuhlerMatthews(), 40, 100) == pytest.approx(0.15)
    assert second_moment(KINETIC, i.BAOAB(), 570, 300) == pytest.approx(0.5)


def stationary_order(integrator):
    """The bias of E cos x in the well −cos x on the circle, whose exact value is I₁(1) / I₀(1)."""
    dynamics = sf.dynamics.MeanFieldLangevin(
        sf.functionals.Potential(lambda x: -x.cos()), temperature=1, space=sf.Torus()
    )
    steps, errors = np.array([0.6, 0.3]), []
    for dt in steps:
        metrics = {"c": sf.metrics.Expectation(lambda x: x[..., 0].cos())}
        result = sf.Experiment(
            dynamics,
            0,
            particles=40_000,
            dt=dt,
            steps=600,
            metrics=metrics,
            integrator=integrator,
            seed=0,
            check_step=False,
        ).run()
        errors.append(result.average("c", 20).value - 0.4463899659)
    return slope(errors, 1 / steps)


def test_leimkuhler_matthews_has_stationary_order_two():
    assert stationary_order(i.LeimkuhlerMatthews()) == pytest.approx(2, abs=0.3)


def test_milstein_on_the_shared_path_approaches_the_closed_form():
    path = final(SDE(0, 1), 0.0, particles=500, dt=1.0, steps=1, brownian_dt=1e-3).points
    x = final(GEOMETRIC, 1.0, particles=500, dt=1e-3, steps=1000, integrator="milstein").points
    close(x, torch.exp(0.2 - 0.32 + 0.8 * path), 2e-3)


def test_baoab_is_allowed_its_large_steps():
    assert within_errors(final(KINETIC, particles=20_000, dt=1.9, steps=200).points ** 2, 0.5)
