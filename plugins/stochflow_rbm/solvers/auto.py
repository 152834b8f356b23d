"""Chooses a method for the model."""

from typing import TYPE_CHECKING

import attrs

from stochflow.registry import instance
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.solvers.base import Solver

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen
class Auto(Solver):
    """The product form where it holds, and otherwise the holomorphic learner."""

    def solve(self, rbm: "RBM", *, rtol: float, budget: float, seed: int) -> StationaryLaw:
        solver = instance("rbm-solver", "exact" if rbm.is_product_form else "holomorphic")
        return solver.solve(rbm, rtol=rtol, budget=budget, seed=seed)
