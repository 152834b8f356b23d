"""Sums of a kernel over weighted points. `routes` picks an algorithm for its structure."""

from stochflow.sums.forms import Form, examine
from stochflow.sums.reading import read_structure
from stochflow.sums.structures import (
    Compact,
    CoulombProfile,
    Decay,
    Features,
    GaussianProfile,
    SmoothProfile,
    Structure,
)
from stochflow.sums.summation import kernel_sum

__all__ = [
    "Compact",
    "CoulombProfile",
    "Decay",
    "Features",
    "Form",
    "GaussianProfile",
    "SmoothProfile",
    "Structure",
    "examine",
    "kernel_sum",
    "read_structure",
]
