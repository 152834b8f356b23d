"""Whether a grid is wide enough and fine enough for the density on it."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from stochflow.density.grid import MAX_CELLS, Grid
from stochflow.density.law import Density
from stochflow.density.projection import LOST_MASS
from stochflow.density.scheme import Scheme
from stochflow.errors import InputError

TOLERANCE = 0.02
"""The largest error from the grid in a mean or a standard deviation, in standard deviations."""

_SMOOTH, _FEWEST = 0.04, 32  # the roughness and the cells along an axis of a far coarser grid
_NEGATIVE = 1e-3  # the most mass that may be negative


def cut_off(scheme: Scheme, axis: int, side: int, when: str) -> InputError:
    """The error for mass beyond one end of the grid."""
    return InputError(
        f"the grid cuts off mass beyond {scheme.grid.bounds[axis][side]:g} in coordinate "
        f"{axis}{when}; widen its bounds. If nothing confines the particles, add a prior or a "
        "Quadratic term, or use a Box"
    )


def too_coarse(grid: Grid, detail: str) -> InputError:
    """The error for cells that are too large."""
    return InputError(
        f"the grid of {list(grid.cells)} cells is too coarse: {detail}; use more cells, or "
        "tighter bounds"
    )


def without_ripples(grid: Grid, masses: np.ndarray, is_strict: bool = True) -> np.ndarray:
    """The masses in the shape of the grid, less the negative ones that `Transport` can leave."""
    if masses.min() < 0:
        if (negative := -masses.clip(max=0).sum()) > _NEGATIVE and is_strict:
            raise too_coarse(grid, f"ripples beside a steep slope hold {negative:.1%} of the mass")
        masses = masses.clip(0) / (1 + negative)
    return masses.reshape(grid.cells)


def require_wide(scheme: Scheme, masses: np.ndarray, when: str = "") -> None:
    """Continue the density past each open end at its last rate of decay."""
    cells = masses.reshape(scheme.grid.cells)
    for axis, side in scheme.open_ends:
        marginal = cells.T if axis else cells
        last, inner = marginal[-1 if side else 0], marginal[-2 if side else 1]
        last, inner = (last.sum(), inner.sum()) if last.ndim else (last, inner)
        last = max(last, 0.0)
        # A reflecting end flattens the profile, so count at most a tenth of the grid beyond it.
        if last * min(last / max(inner - last, 1e-300), len(marginal) / 10) > LOST_MASS:
            raise cut_off(scheme, axis, side, when)


def stays_inside(scheme: Scheme, gibbs: np.ndarray | None, masses: np.ndarray) -> bool:
    """Whether `require_wide` holds for all time, under rates that keep the log masses `gibbs`.

    The ratio of the masses to a stationary law never rises above its first maximum.
    """
    if gibbs is None:
        return not scheme.open_ends
    ratio = (np.log(masses + 1e-300) - gibbs.ravel()).max()
    ends = ((gibbs.T if axis else gibbs, -side) for axis, side in scheme.open_ends)
    return all(
        lines[end].max() + ratio < math.log(10 * LOST_MASS / masses.size) for lines, end in ends
    )


def require_fine(densities: Sequence[Density], solve: Callable[[Grid], Sequence[Density]]) -> None:
    """Estimate the error of the grid by solving again on another one."""
    grid, shown = densities[0].grid, [k for k, density in enumerate(densities) if density.time != 0]

    def gap(others: Sequence[Density]) -> float:
        return max((_gap(densities[k], others[k]) for k in shown), default=0.0)

    error = np.inf
    roughness = max((_roughness(densities[k]) for k in shown), default=0.0)
    # If a far coarser grid agrees too, that settles the matter at little cost.
    if (factor := max(math.sqrt(roughness / _SMOOTH), _FEWEST / min(grid.cells))) < 0.4:
        with contextlib.suppress(InputError):
            if gap(solve(grid.rescaled(factor))) <= TOLERANCE:
                return
    if roughness < 1.2:
        # Halving the spacing divides the error by two at least, and by four if it is smooth.
        error = gap(solve(grid.rescaled(0.5))) if min(grid.cells) >= 8 else np.inf
        if error > TOLERANCE and grid.size * 2**grid.dimension <= MAX_CELLS:
            error = gap(solve(grid.rescaled(2))) * 4 / 3
    if not error <= TOLERANCE:
        detail = (
            "the density is about as narrow as a cell"
            if error == np.inf
            else f"a finer one moves its moments by {error:.0%}"
        )
        raise too_coarse(grid, detail)


def agrees_with_thinner(density: Density, thinner: Density) -> bool:
    """Whether a solution on fewer cells shows at once that the grid is fine enough."""
    is_fewer = all(np.less(thinner.grid.cells, density.grid.cells))
    return is_fewer and _roughness(thinner) < 1.2 and _gap(density, thinner) <= TOLERANCE / 4


def _roughness(density: Density) -> float:
    """About (spacing / width)² for a smooth bump."""
    masses, sums = density.masses / density.survival, []
    for lines in (masses, masses.T)[: masses.ndim]:
        ends = (lines[-1:], lines[:1]) if density.space.period else (lines[:1], lines[-1:])
        padded = np.concatenate([ends[0], lines, ends[1]])
        sums.append(abs(padded[2:] + padded[:-2] - 2 * lines).sum())
    return max(sums)


def _gap(a: Density, b: Density) -> float:
    if a.space.period:
        # The position of a bump on a circle may be free, so only its shape counts.
        spread = (2 * a.variance()).sqrt()
        return ((2 * b.variance()).sqrt() / spread - 1).abs().max().item()
    axes = ((moments(a, axis), moments(b, axis)) for axis in range(a.dimension))
    lost = abs(math.log(a.survival / b.survival)) / max(1, -math.log(a.survival))
    return max(lost, *((abs(m - n) + abs(s - t)) / s for (m, s), (n, t) in axes))


def moments(density: Density, axis: int) -> tuple[float, float]:
    """The mean and the standard deviation of one coordinate."""
    x, masses = density.grid.centres[axis], density.masses / density.survival
    marginal = masses.sum(1 - axis) if masses.ndim > 1 else masses
    offsets = x - (mean := np.einsum("i,i", marginal, x))
    return mean, np.sqrt(np.einsum("i,i,i", marginal, offsets, offsets))
