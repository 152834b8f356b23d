import math

import pytest
import torch

import stochflow as sf
from tests.support import harmonic, kuramoto


class WrongGradient(sf.Functional):
    def value(self, mu):
        return mu.integrate(mu.points.square().sum(-1))

    def gradient(self, mu, x=None):
        return mu.points if x is None else x


class HiddenTerm(sf.Functional):
    def value(self, mu):
        return mu.integrate((mu.points * mu.points.detach()).sum(-1))


class FalselyLinear(sf.Functional):
    interacts = False

    def value(self, mu):
        return mu.mean().square().sum(-1)


class FalselyDefinite(sf.StationaryKernel):
    definite = True

    def profile(self, difference):
        return torch.exp(-(difference**4).sum(-1))


class WrongConvolution(sf.Kernel):
    def __call__(self, x, y):
        return x @ y.mT

    def convolve(self, mu, x):
        return self(x, mu.points).mean(-1)


class SharedNoise(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu, dw = state.measure, noise.increment()
        dw = dw.reshape(-1, *dw.shape[-2:])[0]
        return state.moved(mu.points + dt * dynamics.drift(t, mu) + dynamics.diffusion(t, mu) * dw)


class WrongScale(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        mu = state.measure
        return state.moved(
            mu.points + dt * (dynamics.drift(t, mu) + dynamics.diffusion(t, mu) * noise.normal())
        )


class GlobalNoise(sf.Integrator):
    def step(self, dynamics, state, t, dt, noise):
        return state.moved(torch.randn_like(state.measure.points))


class Mixing(sf.Dynamics):
    def drift(self, t, mu):
        return mu.points.mean() - mu.points

    def diffusion(self, t, mu):
        return 1.0


class Pooled(sf.Metric):
    def __call__(self, snapshot):
        return snapshot.measure.points.std()


class Counting(sf.Schedule):
    calls = 0

    def __call__(self, t):
        self.calls += 1
        return 1 / self.calls


class WrongDensity(sf.Law):
    def cdf(self, x):
        return torch.sigmoid(x)

    def log_density(self, x):
        return -(x[..., 0] ** 2) / 2 - math.log(2 * math.pi) / 2


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        (WrongGradient, "gradient disagrees with value"),
        (HiddenTerm, "gradient disagrees with value"),
        (FalselyLinear, "do not interact"),
        (FalselyDefinite, "claims to be definite.*eigenvalue"),
        (WrongConvolution, "convolve is not the sum over pairs"),
        (SharedNoise, "ignores replicas"),
        (WrongScale, "variance"),
        (GlobalNoise, "not reproducible"),
        (Mixing, "mixes replicas"),
        (Pooled, "replicas"),
        (Counting, "keeps state"),
        (WrongDensity, "not the slope of cdf"),
    ],
)
def test_a_planted_fault_is_caught_by_name(planted, message):
    with pytest.raises(AssertionError, match=f"{planted.__name__}.*{message}"):
        sf.testing.check(planted())


@pytest.mark.parametrize(
    "component",
    [
        harmonic(),
        kuramoto(2),
        sf.dynamics.Underdamped(sf.functionals.Quadratic(), 1, 1),
        sf.dynamics.SDE(lambda t, x: -x, 1),
        sf.kernels.Gaussian(),
        sf.kernels.Laplace() + sf.kernels.Polynomial(),
        sf.schedules.Power(),
        sf.Box(0, [1, 2]),
        sf.Torus(),
    ],
)
def test_sound_components_pass(component):
    assert sf.testing.check(component) is None


def test_what_is_no_component_is_refused():
    with pytest.raises(sf.InputError, match="no kind"):
        sf.testing.check(3)
