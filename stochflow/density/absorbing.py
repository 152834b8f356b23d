"""Jumps between cells, for a box whose walls take the mass that reaches them."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.special import exprel

from stochflow.density.markov import Generator, sub_markov
from stochflow.density.rates import Rates


class Leaking(Rates):
    """`walls` lists the `(axis, side)` of the absorbing ends. The density is zero there, which is
    half a cell beyond the last centre.
    """

    def __init__(self, rates: Rates, walls: Sequence[tuple[int, int]]) -> None:
        super().__init__(rates.grid, False, rates.spread, rates.field)
        self.walls = walls

    def replaced(self, spread: np.ndarray, field: np.ndarray) -> "Leaking":
        return Leaking(super().replaced(spread, field), self.walls)

    @functools.cached_property
    def generator(self) -> Generator:
        diagonals, offsets, _ = super().generator
        losses = diagonals[0].reshape(self.grid.cells)
        for axis, side in self.walls:
            last, face = (slice(None),) * axis + (-side,), (slice(None),) * axis + (-2 * side,)
            outwards = self.peclet[axis][face] * (side - 0.5)
            spread = np.broadcast_to(self.spread[axis], self.grid.cells)[last]
            losses[last] -= 2 * spread / self.grid.spacing[axis] ** 2 / exprel(-outwards)
        return Generator(diagonals, offsets, -diagonals[0].min())

    def propagate(self, masses: np.ndarray, time: float) -> np.ndarray:
        return sub_markov(self.generator, masses, time)
