"""The cells of a regular grid, as a measure."""

import math

import numpy as np
from torch import Tensor

from stochflow.laws.measure import Measure
from stochflow.laws.spaces import Space


class CellMeasure(Measure):
    """Each point stands for a cell, and so feels itself even where a kernel is infinite at zero."""

    __slots__ = ("spacing",)

    spacing: np.ndarray

    def __init__(self, centres: Tensor, masses: Tensor, space: Space, spacing: np.ndarray) -> None:
        self.points, self.weights, self.space, self.spacing = centres, masses, space, spacing
        self.labels, self.equal_weights, self._memo = (), False, {}

    @property
    def own_distance(self) -> float:
        """How far a cell is from itself: with this r, a sum of log r over cells is the integral.

        That holds up to the square of the spacing on a line, and its fourth power in the plane,
        where the factor is Dedekind's η of the cells' aspect ratio.
        """
        short, long = self.spacing.min(), self.spacing.max()
        if len(self.spacing) == 1:
            return float(short / (2 * math.pi))
        aspect = long / short
        product = np.prod(1 - np.exp(-2 * math.pi * aspect * np.arange(1, 7)))
        eta = math.exp(-math.pi * aspect / 12) * product
        return float(short / (2 * math.pi * eta**2))
