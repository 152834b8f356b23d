import math

import pytest
import torch
from scipy import stats
from torch import distributions as td

import stochflow as sf
from stochflow.laws.adoption import adopt
from tests.support import close, final, harmonic, within_errors

MIXTURE = td.MixtureSameFamily(
    td.Categorical(torch.ones(2)), td.Normal(torch.tensor([-1.0, 3]), 1.0)
)
LAWS = {
    "number": (2.5, 2.5),
    "array": ([1, 2, 6], 3),
    "measure": (sf.Measure([0, 1], [1, 3]), 0.75),
    "torch normal": (td.Normal(1.0, 2.0), 1),
    "torch lognormal": (td.LogNormal(0.0, 0.5), math.exp(0.125)),
    "torch gamma": (td.Gamma(3.0, 2.0), 1.5),
    "torch beta": (td.Beta(1.0, 3.0), 0.25),
    "torch mixture": (MIXTURE, 1),
    "torch multivariate": (td.MultivariateNormal(torch.ones(2), torch.eye(2)), 1),
    "torch batch": (td.Exponential(torch.ones(3)), 1),
    "scipy": (stats.gamma(2), 2),
    "scipy discrete": (stats.poisson(3), 3),
    "scipy multivariate": (stats.multivariate_normal([2, 2]), 2),
    "uniform": (sf.laws.Uniform(0, [2, 2]), 1),
}


@pytest.mark.parametrize("name", LAWS)
def test_every_kind_of_law_samples_in_float64_without_global_state(name):
    given, mean = LAWS[name]
    law, state = sf.as_law(given), torch.get_rng_state()
    x = law.sample(5000)
    assert x.dtype == torch.float64
    assert within_errors(x, mean)
    assert torch.equal(state, torch.get_rng_state())
    sf.testing.check(law)


def test_dimension_repeats_a_law_with_independent_coordinates():
    x = final(
        harmonic(), td.Gamma(2.0, 1.0), particles=5000, dimension=2, replicas=2, steps=0
    ).points
    assert (x.transpose(1, 2).reshape(4, -1).corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_a_subclass_needs_only_a_sampler():
    class Coin(sf.Law):
        def sample(self, n, seed=0):
            return torch.randint(2, (n, 1), generator=torch.Generator().manual_seed(seed))

    x = final(harmonic(), Coin(), particles=2000, replicas=2, steps=0).points
    assert within_errors(x, 0.5)
    assert not torch.equal(x[0], x[1])


@pytest.mark.parametrize(
    "given",
    [td.VonMises(0.0, 2.0), stats.vonmises(2.0), td.Normal(0.0, 3.0), td.Uniform(-1.0, 1.0)],
)
def test_a_torus_adopts_a_law_with_unit_mass(given):
    law, x = adopt(sf.as_law(given), sf.Torus(), 1), torch.linspace(0, 2 * math.pi, 20_001).double()
    density = law.log_density(x[:, None]).exp()
    close(law.cdf(x)[1:], torch.cumulative_trapezoid(density, x), 5e-4)


@pytest.mark.parametrize(
    "bad", ["normal", None, stats.norm, td.Normal(torch.zeros(2, 2), 1.0), stats.norm(0, -1)]
)
def test_what_is_no_law_is_refused(bad):
    with pytest.raises(sf.InputError):
        sf.as_law(bad)
