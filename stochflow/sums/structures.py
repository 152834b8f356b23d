"""What can be known about a kernel that makes its sums cheaper than a loop over all pairs."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from torch import Tensor

from stochflow.numerics.inputs import Number


@attrs.frozen(eq=False)
class Features:
    """k(x, y) = Σ_f coefficients_f φ_f(x) φ_f(y), where `map` is φ: `[..., d]` → `[..., F]`.

    Given the `rank` F, sums take the kernel's own formula where that is cheaper. A kernel
    that is `stationary` depends on x − y alone.
    """

    map: Callable[[Tensor], Tensor]
    rank: int | None = None
    coefficients: Number = 1.0
    stationary: bool = False


@attrs.frozen
class Decay:
    """k(x, y) = (a + b r + c r²) exp(−rate · r) at r = |x − y|, on the line."""

    polynomial: tuple[float, float, float]
    rate: float


@attrs.frozen
class GaussianProfile:
    """k(x, y) = height · exp(−½ ‖(x − y) / lengths‖²), with one length for each coordinate."""

    lengths: tuple[float, ...]
    height: float = 1.0


@attrs.frozen(eq=False)
class SmoothProfile:
    """k(x, y) = profile(x − y), for a profile that a grid may be able to reproduce.

    A grid is tested at one point of each cell, which a narrow spike could slip past. Given a grid
    of differences `[*cells, d]`, `resolved_by` says that nothing hides between its nodes.
    """

    profile: Callable[[Tensor], Tensor]
    resolved_by: Callable[[np.ndarray], bool] = lambda differences: True


@attrs.frozen
class CoulombProfile:
    """k(x, y) = height times `kernels.Coulomb`, or times its form on a torus of this `period`."""

    height: float = 1.0
    period: float | None = None


@attrs.frozen(eq=False)
class Compact:
    """A `kernel` that is zero where x and y are further apart than `radius`, also on a torus."""

    kernel: Any
    radius: float


Term = Features | Decay | GaussianProfile | SmoothProfile | CoulombProfile | Compact
Structure = tuple[Term, ...]
"""Terms that add up to the kernel. With none, nothing is known about it."""
