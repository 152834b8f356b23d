import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import stochflow as sf
from stochflow import functionals as f
from stochflow import kernels as k
from tests.support import close, cloud, experiment, final, langevin, seeds


class Spread(sf.Functional):
    def value(self, mu):
        mean = (mu.weights[..., None] * mu.points).sum(-2, keepdim=True)
        return mu.integrate((mu.points - mean).square().sum(-1))


class Pairs(sf.Functional):
    def value(self, mu):
        return mu.integrate(k.Gaussian().convolve(mu, mu.points)).log()


class Unweighted(sf.Functional):
    def value(self, mu):
        return 0.5 * mu.points.mean(-2).square().sum(-1)


class Coulomb(sf.Kernel):
    def __call__(self, x, y):
        return -(x[..., :, None, :] - y[..., None, :, :]).norm(dim=-1).log()


DATA = np.linspace(-1, 1, 9)
FUNCTIONALS = {
    "potential": f.Potential(lambda x: (x.sin() + x**2).sum(-1)),
    "quadratic": f.Quadratic([1, 2, 3]),
    "moments": f.Moments(torch.cos, lambda m: m.prod(-1)),
    "interaction": f.Interaction(k.Matern() * k.Linear()),
    "mmd": f.MMD(k.Gaussian() + k.Cosine([1, 0.5]), cloud(9, 4, 3)),
    "ksd": f.KSD(sf.laws.Normal(1, 2)),
    "network": f.TwoLayerNetwork(DATA, DATA**2),
    "logistic network": f.TwoLayerNetwork(DATA, DATA > 0, "softplus", "logistic"),
    "sigmoid network": f.TwoLayerNetwork(DATA, DATA, "sigmoid"),
    "own activation": f.TwoLayerNetwork(DATA, DATA, torch.sin, lambda a, y: (a - y).cosh().sum(-1)),
    "value only": Spread(),
    "value with a kernel": Pairs(),
    "sum": f.Quadratic() + 0.1 * Spread() - Pairs() / 2,
}
every_functional = pytest.mark.parametrize("functional", FUNCTIONALS.values(), ids=FUNCTIONALS)


@every_functional
@settings(max_examples=10)
@given(seeds, st.sampled_from([(), (2,)]))
def test_the_first_variation_is_the_derivative_along_a_mixture(functional, seed, batch):
    mu, nu, h = cloud(seed, 5, 3, 1, batch, True), cloud(seed + 1, 3, 3, 1, batch, True), 1e-5
    points = torch.cat([mu.points, nu.points], -2)

    def mixed(share):
        return functional.value(
            sf.Measure(points, torch.cat([(1 - share) * mu.weights, share * nu.weights], -1))
        )

    variation = functional.first_variation(mu, points)
    slope = nu.integrate(variation[..., 5:]) - mu.integrate(variation[..., :5])
    close(slope, (4 * mixed(h) - mixed(2 * h) - 3 * functional.value(mu)) / (2 * h), 1e-6, 1e-8)


@every_functional
@settings(max_examples=10)
@given(seeds, st.booleans(), st.booleans())
def test_the_gradient_is_the_derivative_along_a_displacement(functional, seed, weighted, recording):
    mu, v, h = cloud(seed, 5, 3, 1, (2,), weighted), cloud(seed + 1, 5, 3, 1, (2,)).points, 1e-5
    rise = functional.value(mu.moved(mu.points + h * v)) - functional.value(
        mu.moved(mu.points - h * v)
    )
    with torch.set_grad_enabled(recording):
        gradient = functional.gradient(mu)
    assert not gradient.requires_grad
    close(mu.integrate((gradient * v).sum(-1)), rise / (2 * h), 1e-6, 1e-9)


@every_functional
def test_built_ins_keep_the_contract(functional):
    sf.testing.check(functional, dimension=3)


def test_a_scipy_target_has_the_gradient_of_the_torch_one():
    mu = cloud(0, 5, 2)
    ours, theirs = (
        f.KSD(law).gradient(mu) for law in (stats.t(4), torch.distributions.StudentT(4.0))
    )
    close(ours, theirs, 1e-5)


@pytest.mark.parametrize(
    "functional",
    [f.Quadratic(2), f.Potential(torch.square), f.Moments(torch.square, lambda m: m[..., 0])],
)
def test_other_points_are_read_as_a_measures_are(functional):
    mu = cloud(0, 4, batch=(2,))
    close(functional.first_variation(mu, [1, 2]).diff(), [[3], [3]])
    close(functional.gradient(mu, torch.tensor([1, 2])), [[[2], [4]]] * 2)


def test_a_first_variation_of_ones_own_gives_the_gradient():
    class Opaque(sf.Functional):
        def value(self, mu):
            return torch.tensor(np.square(mu.points.numpy()).mean())

        def first_variation(self, mu, x):
            return x[..., 0] ** 2

    close(Opaque().gradient(sf.Measure([1, 2])), [[2], [4]])


def test_an_empty_atom_feels_the_others():
    close(Spread().gradient(sf.Measure([0, 5, 2], [1, 0, 1])), [[-2], [8], [2]])


def test_a_value_that_ignores_the_weights_has_a_gradient_but_no_first_variation():
    mu = sf.Measure([0, 2])
    close(Unweighted().gradient(mu), [[1], [1]])
    asks = [
        lambda g: g.first_variation(mu, mu.points),
        lambda g: g.first_variation(mu, torch.ones(1, 1)),
        lambda g: g.gradient(mu, torch.ones(1, 1)),
        lambda g: g.gradient(sf.Measure([0, 2], [1, 3])),
    ]
    for ask in asks:
        for functional in (Unweighted(), Unweighted() + f.Quadratic()):
            with pytest.raises(sf.InputError, match="ignores the weights"):
                ask(functional)


def test_a_value_may_take_the_log_of_the_weights():
    class Soft(sf.Functional):
        def value(self, mu):
            return (mu.weights.log() + mu.points[..., 0]).logsumexp(-1)

    mu = sf.Measure([0, 2])
    close(Soft().gradient(mu), [[0.238406], [1.761594]], 1e-6)
    close(Soft().gradient(mu, mu.points.clone()), [[0.238406], [1.761594]], 1e-6)
    close(Soft().first_variation(mu, mu.points.clone()).diff(), [1.523188], 1e-6)


@pytest.mark.parametrize(
    "value",
    [
        lambda mu: mu.points.square().sum(),
        lambda mu: mu.integrate((mu.points[..., 0] - mu.points.mean()) ** 2),
    ],
)
def test_a_value_that_mixes_replicas_is_refused_before_the_first_step(value):
    mixing = type("Mixing", (sf.Functional,), {"value": staticmethod(value)})
    with pytest.raises(sf.InputError, match="replica"):
        experiment(langevin(mixing()), replicas=2).run()


def test_a_singular_kernel_leaves_out_self_pairs():
    energy, mu = f.Interaction(Coulomb()), sf.Measure([-1, 1])
    close(energy.gradient(mu), [[0.25], [-0.25]])
    assert energy.value(mu) == pytest.approx(-np.log(2) / 4)


def test_a_log_gas_settles_on_the_semicircle():
    gas = langevin(f.Quadratic() + f.Interaction(Coulomb()), 0)
    x = final(gas, np.linspace(-1, 1, 40), dt=0.01, steps=500)
    assert x.variance() == pytest.approx(39 / 80, rel=1e-3)  # the zeros of a Hermite polynomial


def test_a_subclass_that_redefines_the_value_loses_the_old_gradient():
    class Quartic(f.Quadratic):
        def value(self, mu):
            return mu.integrate(mu.points[..., 0] ** 4)

    close(Quartic().gradient(sf.Measure([1, 2])), [[4], [32]])


@pytest.mark.parametrize(
    ("functional", "cause"),
    [
        (f.Potential(lambda x: (x**2).sum()), r"sum\(-1\)"),
        (f.Potential(lambda x: x**2), r"sum\(-1\)"),
        (f.Potential(lambda x: torch.tensor(np.sin(x.numpy()).sum(-1))), "NumPy"),
        (f.Potential(lambda x: x.detach().sum(-1)), "cannot differentiate"),
        (
            f.Interaction(
                type("Odd", (sf.StationaryKernel,), {"profile": lambda _, z: z.sum(-1)})()
            ),
            "not symmetric",
        ),
        (f.MMD(k.Gaussian(), [1, 2, 3]), "coordinates"),
        (f.TwoLayerNetwork(DATA, DATA), "dimension=network.dimension"),
    ],
)
def test_a_faulty_functional_is_named(functional, cause):
    with pytest.raises(sf.InputError, match=cause):
        experiment(langevin(functional), dimension=2).run()


def test_a_network_learns_classes_from_minibatches():
    z = cloud(0, 300, 2).points
    labels = (z[:, 0] > 0).long() + (z[:, 1] > 0).long()
    network = f.TwoLayerNetwork(z, labels, "relu", "cross-entropy", batch_size=32)
    sf.testing.check(network)
    neurons = final(
        langevin(network, 1e-5), dimension=network.dimension, dt=0.5, steps=400, replicas=2
    )
    assert (network.predict(neurons, z).argmax(-1) == labels).double().mean() > 0.85
