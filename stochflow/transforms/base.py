"""The contract of a Laplace inverter."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from stochflow.transforms.estimate import Estimate

Transform = Callable[[np.ndarray], np.ndarray]


class Inverter(ABC):
    """Recovers f from F(s) = ∫ exp(−st) f(t) dt."""

    needs_left_half_plane: ClassVar[bool] = False
    """Whether the method evaluates F at Re s ≤ abscissa, where the integral diverges."""

    @abstractmethod
    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        """f at the times `t`, with an error that covers the truth even if `rtol` is missed.

        `t` is a 1-D array of positive times. `transform` maps a complex array of any shape `S`
        to `S + V`, where `V` is the shape of one value, and has no singularity to the right of
        `abscissa`. The result has shape `t.shape + V`.
        """
