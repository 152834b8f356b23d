"""Functionals of a measure: what a mean-field Langevin dynamics minimises."""

from stochflow.functionals.algebra import Scaled, Sum
from stochflow.functionals.base import Functional
from stochflow.functionals.network import TwoLayerNetwork
from stochflow.functionals.neurons import Neurons
from stochflow.functionals.pairs import KSD, MMD, Interaction
from stochflow.functionals.potentials import Moments, Potential, Quadratic

__all__ = [
    "KSD",
    "MMD",
    "Functional",
    "Interaction",
    "Moments",
    "Neurons",
    "Potential",
    "Quadratic",
    "Scaled",
    "Sum",
    "TwoLayerNetwork",
]
