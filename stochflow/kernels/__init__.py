"""Kernels, and their convolutions with measures."""

from stochflow.kernels.algebra import Product, Scaled, Sum
from stochflow.kernels.base import Kernel
from stochflow.kernels.cosine import Cosine
from stochflow.kernels.coulomb import Coulomb
from stochflow.kernels.features import FeatureKernel, Linear, Polynomial, RandomFourier
from stochflow.kernels.gaussian import Gaussian
from stochflow.kernels.radial import Energy, InverseMultiquadric, Laplace, Matern
from stochflow.kernels.stationary import StationaryKernel

__all__ = [
    "Cosine",
    "Coulomb",
    "Energy",
    "FeatureKernel",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Laplace",
    "Linear",
    "Matern",
    "Polynomial",
    "Product",
    "RandomFourier",
    "Scaled",
    "StationaryKernel",
    "Sum",
]
