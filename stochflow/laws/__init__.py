"""Measures, laws and the spaces that they live in."""

from stochflow.laws.base import Law
from stochflow.laws.convert import Points, Sample, as_law
from stochflow.laws.families import Atoms, Normal, Uniform
from stochflow.laws.measure import Measure
from stochflow.laws.spaces import Box, Euclidean, Space, Sphere, Torus

__all__ = [
    "Atoms",
    "Box",
    "Euclidean",
    "Law",
    "Measure",
    "Normal",
    "Points",
    "Sample",
    "Space",
    "Sphere",
    "Torus",
    "Uniform",
    "as_law",
]
