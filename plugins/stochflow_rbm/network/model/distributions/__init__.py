"""The laws of services, gaps, patience, think times and repairs."""

from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.composite import Mixture
from stochflow_rbm.network.model.distributions.families import (
    Constant,
    Exponential,
    Gamma,
    Hyperexponential,
    Lognormal,
    Pareto,
    Uniform,
    Weibull,
)
from stochflow_rbm.network.model.distributions.measured import Samples

__all__ = [
    "Constant",
    "Distribution",
    "Exponential",
    "Gamma",
    "Hyperexponential",
    "Lognormal",
    "Mixture",
    "Pareto",
    "Samples",
    "Uniform",
    "Weibull",
]
