"""The law of a dynamics as a density on a grid, in one and two dimensions."""

from stochflow.density.eigenvalues import spectrum
from stochflow.density.equilibrium import stationary
from stochflow.density.evolution import evolve
from stochflow.density.grid import Grid
from stochflow.density.law import Density

__all__ = ["Density", "Grid", "evolve", "spectrum", "stationary"]
