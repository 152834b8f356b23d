"""Sums of a kernel over weighted points. `routes` picks an algorithm for its structure."""

from stochflow.sums.forms import Form, examine
from stochflow.sums.reading import read_structure
from stochflow.sums.routes import kernel_sum
from stochflow.sums.structures import (
    Compact,
    CoulombProfile,
    Decay,
    Features,
    GaussianProfile,
    SmoothProfile,
    Structure,
)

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
