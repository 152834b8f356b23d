"""Counterparts of torch and SciPy distributions, for the methods that the originals lack."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution

from stochflow.errors import InputError

MAX_ATOMS = 10**7
_NEGLIGIBLE = 1e-18  # the mass of an atom that is left out


class GeneralizedPareto(distributions.GeneralizedPareto):
    """torch's law, whose own density and distribution function fail in float64."""

    def log_survival_function(self, value: Tensor) -> Tensor:
        z, exponential = (value - self.loc) / self.scale, self.concentration == 0
        shape = self.concentration.masked_fill(exponential, 1)
        return -torch.where(exponential, z, torch.log1p(shape * z) / shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()


def scipy_counterpart(law: Distribution) -> Any:
    """The frozen SciPy law of a torch one that has no distribution function, or `None`."""
    from scipy import stats

    def values(*names: str) -> list[np.ndarray]:
        return [getattr(law, name).numpy(force=True) for name in names]

    match type(law):
        case distributions.Beta:
            return stats.beta(*values("concentration1", "concentration0"))
        case distributions.FisherSnedecor:
            return stats.f(*values("df1", "df2"))
        case distributions.StudentT:
            return stats.t(*values("df", "loc", "scale"))
    return None


def kernel_mixture(estimate: Any) -> Distribution:
    """SciPy's `gaussian_kde` as the mixture of normal laws that it is."""
    centres, covariance = torch.tensor(estimate.dataset.T), torch.tensor(estimate.covariance)
    components = (
        distributions.Normal(centres[:, 0].double(), covariance.sqrt().squeeze())
        if estimate.d == 1
        else distributions.MultivariateNormal(centres.double(), covariance)
    )
    shares = distributions.Categorical(torch.tensor(estimate.weights))
    return distributions.MixtureSameFamily(shares, components)


def integer_atoms(law: Distribution) -> tuple[Tensor, Tensor]:
    """The atoms and masses of a torch law on the natural numbers."""
    if law.has_enumerate_support:
        atoms = law.enumerate_support().flatten().double()
    else:
        end = 2 * law.mean.detach().double().ceil().flatten() + 8
        while end < MAX_ATOMS and law.log_prob(end).exp() > _NEGLIGIBLE:
            end = 2 * end
        if not end < MAX_ATOMS:
            raise InputError(f"{law} has too many atoms to list; pass a sample")
        atoms = torch.arange(end.item(), dtype=torch.float64)
    masses = law.log_prob(atoms).exp()
    return atoms[masses > _NEGLIGIBLE], masses[masses > _NEGLIGIBLE]
