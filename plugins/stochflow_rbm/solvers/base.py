"""The contract of a solver for stationary laws."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from stochflow_rbm.laws.base import StationaryLaw

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


class Solver(ABC):
    """Finds the stationary law of a stable RBM. Options go to the constructor."""

    @abstractmethod
    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> StationaryLaw:
        """The law to relative accuracy `rtol`, or the best that `budget` seconds allow.

        Either way its error bars cover the truth. A solver that cannot treat the model raises
        a `StochflowError` that says why.
        """
