"""Whether a grid is wide enough and fine enough for the density on it."""

from collections.abc import Callable, Sequence

import numpy as np

from stochflow.density.grid import MAX_CELLS, Grid
from stochflow.density.law import Density
from stochflow.density.projection import LOST_MASS
from stochflow.density.scheme import Scheme
from stochflow.errors import InputError

TOLERANCE = 0.02
"""The largest error from the grid in a mean or a standard deviation, in standard deviations."""


def cut_off(scheme: Scheme, axis: int, side: int, when: str) -> InputError:
    """The error for mass beyond one end of the grid."""
    return InputError(
        f"the grid cuts off mass beyond {scheme.grid.bounds[axis][side]:g} in coordinate "
        f"{axis}{when}; widen its bounds. If nothing confines the particles, add a prior or a "
        "Quadratic term, or use a Box"
    )


def require_wide(scheme: Scheme, masses: np.ndarray, when: str = "") -> None:
    """Continue the density past each open end at its last rate of decay."""
    for axis, side in np.argwhere(scheme.open_ends):
        marginal = np.moveaxis(masses.reshape(scheme.grid.cells), axis, 0)
        last, inner = (marginal[k].sum() for k in ((-1, -2) if side else (0, 1)))
        # A reflecting end flattens the profile, so count at most a tenth of the grid beyond it.
        if last * min(last / max(inner - last, 1e-300), len(marginal) / 10) > LOST_MASS:
            raise cut_off(scheme, axis, side, when)


def require_fine(densities: Sequence[Density], solve: Callable[[Grid], Sequence[Density]]) -> None:
    """Estimate the error of the grid by solving again on another one."""
    grid, shown = densities[0].grid, [k for k, density in enumerate(densities) if density.time != 0]

    def gap(others: Sequence[Density]) -> float:
        return max((_gap(densities[k], others[k]) for k in shown), default=0.0)

    error = np.inf
    if all(_roughness(densities[k]) < 1.2 for k in shown):
        # Halving the spacing divides the error by two at least, and by four if it is smooth.
        error = gap(solve(grid.rescaled(0.5))) if min(grid.cells) >= 8 else np.inf
        if error > TOLERANCE and np.prod(grid.cells) * 2**grid.dimension <= MAX_CELLS:
            error = gap(solve(grid.rescaled(2))) * 4 / 3
    if not error <= TOLERANCE:
        detail = (
            "the density is about as narrow as a cell"
            if error == np.inf
            else f"a finer one moves its moments by {error:.0%}"
        )
        raise InputError(
            f"the grid of {list(grid.cells)} cells is too coarse: {detail}; use more cells, or "
            "tighter bounds"
        )


def _roughness(density: Density) -> float:
    """About (spacing / width)² for a smooth bump."""
    padded = np.pad(density.masses, 1, "wrap" if density.space.period else "edge")
    inner = [slice(1, -1)] * density.dimension
    return max(
        abs(np.diff(padded[(*inner[:k], slice(None), *inner[k + 1 :])], 2, k)).sum()
        for k in range(density.dimension)
    )


def _gap(a: Density, b: Density) -> float:
    if a.space.period:
        # The position of a bump on a circle may be free, so only its shape counts.
        spread = (2 * a.variance()).sqrt()
        return ((2 * b.variance()).sqrt() / spread - 1).abs().max().item()
    spread = a.variance().sqrt()
    return (
        (((a.mean() - b.mean()).abs() + (b.variance().sqrt() - spread).abs()) / spread).max().item()
    )
