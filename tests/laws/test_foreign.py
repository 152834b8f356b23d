import pytest
import torch
from scipy import stats
from torch import distributions as d

import stochflow as sf
from tests.support import close, cloud, final, within_errors

TWINS = [
    (d.Gumbel(0.0, 1.0), stats.gumbel_r()),
    (d.TransformedDistribution(d.Gamma(3.0, 1.0), [d.ExpTransform().inv]), stats.loggamma(3)),
    (d.Weibull(1.0, 2.0), stats.weibull_min(2)),
    (d.GeneralizedPareto(0.0, 1.0, 0.125), stats.genpareto(0.125)),
    (d.Beta(2.0, 3.0), stats.beta(2, 3)),
    (d.StudentT(9.0, 1.0, 2.0), stats.t(9, 1, 2)),
    (d.FisherSnedecor(5.0, 30.0), stats.f(5, 30)),
    (stats.rv_histogram(([1, 1], [0, 1, 2])), stats.uniform(0, 2)),
    (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
    (stats.exp(stats.Normal() / 2), stats.lognorm(0.5)),
    (stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=2)]), stats.uniform(0, 2)),
]


@pytest.mark.parametrize(("law", "twin"), TWINS)
def test_a_law_acts_as_its_classic_scipy_twin(law, twin):
    x = final(sf.dynamics.SDE(0.0, 0.0), law, particles=500, steps=1).points
    assert within_errors(x, twin.mean())
    for distance in (sf.distances.kl, sf.distances.wasserstein):
        close(distance(x, law), distance(x, twin), 1e-3)


@pytest.mark.parametrize(
    ("law", "twin"),
    [
        (d.Poisson(3.0), stats.poisson(3)),
        (d.Geometric(0.125), stats.geom(0.125, -1)),
        (d.NegativeBinomial(0.5, torch.tensor(0.875)), stats.nbinom(0.5, 0.125)),
        (d.Binomial(5, torch.tensor([0.25])), stats.binom(5, 0.25)),
        (d.Categorical(torch.tensor([0.25, 0.75])), stats.bernoulli(0.75)),
        (stats.rv_discrete(values=([0, 1], [0.25, 0.75])), stats.bernoulli(0.75)),
    ],
)
def test_a_discrete_law_is_a_target(law, twin):
    x = [0.0, 1.0, 1.0]
    close(sf.distances.wasserstein([0.0], law), twin.moment(2) ** 0.5, 1e-6)
    close(sf.distances.kl(x, law), sf.distances.kl(x, twin), 1e-6)
    energies = [sf.functionals.MMD(sf.kernels.Gaussian(), target) for target in (law, twin)]
    close(*(energy.value(sf.Measure(x)) for energy in energies), 1e-6)


@pytest.mark.parametrize("dimension", [1, 2])
def test_a_kernel_density_estimate_is_a_law(dimension):
    sample = cloud(0, 20, dimension).points
    estimate = stats.gaussian_kde(sample.T.numpy(), weights=range(1, 21))
    close(sf.as_law(estimate).log_density(sample), estimate.logpdf(sample.T.numpy()))


def test_a_discrete_law_is_a_start_of_any_size():
    x = final(sf.dynamics.SDE(0.0, 0.0), stats.poisson(3), particles=500, steps=1).points
    assert within_errors(x, 3.0)


@pytest.mark.parametrize(
    "law", [stats.dirichlet([2, 3]), stats.uniform_direction(2), d.Dirichlet(torch.ones(2))]
)
def test_a_law_on_a_surface_can_be_sampled_but_has_no_density(law):
    x = sf.as_law(law).sample(50)
    with pytest.raises(sf.InputError, match="needs a target with a density"):
        sf.distances.kl(x, law)


def test_a_law_of_matrices_is_refused():
    with pytest.raises(sf.InputError, match="must be a vector"):
        sf.as_law(stats.ortho_group(2))
