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

    def share(self, rbm: "RBM") -> float:
        """The fraction of its budget that `auto` should give this solver. With 0 it stays out.

        Larger shares go first, and time that is left over goes to the most promising solver. The
        built-ins ask for 0.09 to 0.57 where they are the best choice, and else for 0.05 or less.
        """
        return 0.0
