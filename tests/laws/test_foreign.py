import pytest
import torch
from scipy import stats
from torch import distributions as d

import stochflow as sf
from tests.support import close, final, within_errors

TWINS = [
    (d.Gumbel(0.0, 1.0), stats.gumbel_r()),
    (d.TransformedDistribution(d.Gamma(3.0, 1.0), [d.ExpTransform().inv]), stats.loggamma(3)),
    (d.Weibull(1.0, 2.0), stats.weibull_min(2)),
    (d.GeneralizedPareto(0.0, 1.0, 0.125), stats.genpareto(0.125)),
    (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
    (stats.truncate(stats.Normal(), -1, 2), stats.truncnorm(-1, 2)),
    (stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=2)]), stats.uniform(0, 2)),
]


@pytest.mark.parametrize(("law", "twin"), TWINS)
def test_a_law_acts_as_its_classic_scipy_twin(law, twin):
    x = final(sf.dynamics.SDE(0.0, 0.0), law, particles=500, steps=1).points
    assert within_errors(x, twin.mean())
    for distance in (sf.distances.kl, sf.distances.wasserstein):
        close(distance(x, law), distance(x, twin), 1e-3)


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
