"""Any law as masses on a grid."""

import contextlib
import functools
import itertools

import numpy as np
import torch

from stochflow.density.grid import Grid
from stochflow.density.law import Density
from stochflow.errors import InputError
from stochflow.laws import Atoms, Law, Measure, Space, as_law
from stochflow.laws.adoption import adopt
from stochflow.laws.convert import LawLike

LOST_MASS = 1e-4
"""The most mass that a grid may cut off."""


def project(initial: LawLike, grid: Grid, space: Space) -> np.ndarray:
    """The masses of the cells, flat and normalised."""
    law = as_law(initial, "initial")
    if isinstance(law, Density) and law.dimension == grid.dimension:
        masses = _regrid(law, grid)
    else:
        law = adopt(law, space, grid.dimension)
        masses = (
            _deposit(law.measure, grid, space)
            if isinstance(law, Atoms)
            else _integrate(law, grid, space)
        )
    if not masses.sum() > 1 - LOST_MASS:
        raise InputError(
            f"the grid {grid.bounds} holds only {masses.sum():.6g} of the initial mass; widen the "
            "grid, or refine it if the law is narrow"
        )
    return masses.ravel() / masses.sum()


def _regrid(density: Density, grid: Grid) -> np.ndarray:
    masses, period = density.masses, density.space.period
    for axis, (old, new) in enumerate(zip(density.grid.edges, grid.edges, strict=True)):
        if not np.array_equal(old, new):
            masses = np.apply_along_axis(_rebin, axis, masses, old - old[0], new - old[0], period)
    return masses


def _rebin(
    masses: np.ndarray, old: np.ndarray, new: np.ndarray, period: float | None
) -> np.ndarray:
    laps, at = np.divmod(new, period) if period else (0, new)
    return np.diff(np.interp(at, old, np.r_[0, masses.cumsum()]) + laps * masses.sum()).clip(0)


def _deposit(mu: Measure, grid: Grid, space: Space) -> np.ndarray:
    """Each atom is shared between the nearest centres so that its position is their mean."""
    if mu.batch:
        raise InputError("the initial law of a density cannot have replicas; pick one, as in mu[0]")
    offsets = mu.points.numpy(force=True) - np.array(grid.bounds)[:, 0]
    position = (offsets % space.period if space.period else offsets) / grid.spacing
    weights = mu.weights.numpy(force=True) * (
        (position >= 0) & (position <= np.array(grid.cells) + 1e-6)
    ).all(-1)
    below, share = np.divmod(position.clip(0, grid.cells) - 0.5, 1)
    masses = np.zeros(np.prod(grid.cells))
    for corner in itertools.product((0, 1), repeat=grid.dimension):
        index = np.ravel_multi_index(
            tuple((below.astype(int) + corner).T),
            grid.cells,
            mode="wrap" if space.period else "clip",
        )
        np.add.at(masses, index, weights * np.where(corner, share, 1 - share).prod(-1))
    return masses


def _integrate(law: Law, grid: Grid, space: Space) -> np.ndarray:
    """Values at the centres serve a smooth density best. Others need the mass of each cell."""

    def at(points: torch.Tensor) -> np.ndarray:
        return law.log_density(space.confine(points)).exp().numpy(force=True) * grid.spacing.prod()

    masses = None
    with contextlib.suppress(NotImplementedError):
        masses = at(grid.points)
        if abs(masses.sum() - 1) < 1e-6:
            return masses
    with contextlib.suppress(NotImplementedError):
        factors = []
        for axis, edges in enumerate(grid.edges):
            laps, x = np.divmod(edges, space.period) if space.period else (0, edges)
            levels = law.cdf(torch.from_numpy(x)[:, None].repeat(1, grid.dimension))[:, axis]
            factors.append(np.diff(levels.numpy(force=True) + laps).clip(0))
        return functools.reduce(np.multiply.outer, factors)
    if masses is None:
        raise InputError(f"{law!r} has no density to put on a grid; pass a sample of it")
    shifts = itertools.product((np.arange(4) - 1.5) / 4, repeat=grid.dimension)
    return np.mean(
        [at(grid.points + torch.from_numpy(shift * grid.spacing)) for shift in shifts], 0
    )
