"""The rates at which a law near the stationary one returns to it."""

import numpy as np

from stochflow import compiler
from stochflow.density.adequacy import TOLERANCE, too_coarse
from stochflow.density.equilibrium import settled_near, stationary
from stochflow.density.grid import MAX_CELLS, Grid
from stochflow.density.kinetic import scheme_for
from stochflow.density.law import Density
from stochflow.density.linearisation import Linearisation
from stochflow.density.scheme import Scheme
from stochflow.dynamics import Dynamics
from stochflow.errors import InputError
from stochflow.laws.convert import LawLike
from stochflow.validation import whole

MAX_COUNT, MAX_PLANE = 50, 2**18

# The rounding of an eigenvalue, as a share of the rate at which the coordinates relax; and the
# imaginary part that it can give to a repeated one.
_ROUNDING, _SPLITTING = 1e-9, 1e-5


@compiler.cached
def spectrum(
    dynamics: Dynamics, grid: Grid, count: int = 6, initial: LawLike | None = None
) -> np.ndarray:
    """The `count` leading eigenvalues of the Fokker–Planck operator, by falling real part.

    The operator is linearised about `stationary(dynamics, grid, initial)`, with the change of the
    mean field. The first is zero, and minus the real part of the second is the rate of convergence.
    The array is complex if any is. A grid that moves them by more than 2% is an error.
    """
    scheme, count = scheme_for(dynamics, grid), whole("count", count)
    if count > min(MAX_COUNT, grid.size // 8):
        raise InputError(
            f"count must be at most {MAX_COUNT} and an eighth of the cells, got {count}"
        )
    if grid.dimension > 1 and grid.size > MAX_PLANE:
        raise InputError(
            f"a spectrum in the plane takes at most {MAX_PLANE} cells, got {grid.size}"
        )
    law = stationary(dynamics, grid, initial)
    if count == 1:
        return np.zeros(1)
    values, rate = _leading(scheme, law, count - 1)
    _require_resolved(scheme, law, values, rate)
    real = np.where(abs(values.real) > _ROUNDING * rate, values.real, 0)
    imaginary = np.where(abs(values.imag) > _SPLITTING * rate, values.imag, 0)
    return np.r_[0, real + 1j * imaginary if imaginary.any() else real]


def _leading(scheme: Scheme, law: Density, count: int) -> tuple[np.ndarray, float]:
    """The eigenvalues after zero, and their scale."""
    operator = Linearisation(scheme, settled_near(scheme, law))
    # Symmetry can repeat an eigenvalue twice on a line or in phase space, and 8 times in a plane.
    is_plane = scheme.grid.dimension == 2 and scheme.space is scheme.dynamics.space
    return operator.leading(count, min(count, 8 if is_plane else 2)), operator.rate


def _require_resolved(scheme: Scheme, law: Density, values: np.ndarray, rate: float) -> None:
    """Solve again on a coarser grid, and on a wider one: modes reach further than the law does."""

    def on(grid: Grid) -> np.ndarray:
        return _leading(scheme_for(scheme.dynamics, grid), law, len(values))[0]

    def gap(a: np.ndarray, b: np.ndarray) -> float:
        """Of the real parts, which do not depend on the order among those that are nearly equal."""
        scale = np.maximum(abs(a.real), max(0.05 * abs(a.real).max(), 1e-4 * rate))
        return (abs(a.real - b.real) / scale).max()

    grid = scheme.grid
    try:
        base = on(coarse := grid.rescaled(0.5))
        error = gap(values, base) / 3
    except InputError:
        error = np.inf
    if error > TOLERANCE:
        coarse, base = grid, values
        if grid.size * 2**grid.dimension <= (MAX_CELLS if grid.dimension == 1 else MAX_PLANE):
            error = gap(values, on(grid.rescaled(2))) * 4 / 3
    if error > TOLERANCE:
        raise too_coarse(grid, f"another one moves the eigenvalues by {min(error, 1):.0%}")
    if scheme.open_ends:
        extra = np.minimum(
            np.array(coarse.cells)[:, None] // 8, scheme.room() / coarse.spacing[:, None]
        )
        try:
            error = gap(base, on(coarse.padded(extra.astype(int))))
        except InputError:  # the drift does not exist out there
            return
        if error > TOLERANCE:
            raise InputError(
                f"the grid {grid.bounds} cuts off the slow modes: a wider one moves the "
                f"eigenvalues by {error:.0%}; widen its bounds, or lower count"
            )
