"""The contract check of an `rbm-solver`."""

import numpy as np
from scipy.special import erf, erfc

from stochflow.errors import StochflowError
from stochflow.testing import require
from stochflow.transforms import Estimate
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.model import RBM
from stochflow_rbm.solvers.base import Solver

_T = np.array([0.5, 1, 2])
_TANDEM = [[1, 0], [-1, 1]]

# The model, its means, its covariance, and P(Z_0 + Z_1 > t) at _T. Z_0 is exponential in both.
_CASES = {
    "a product form": (
        RBM([-1, -1], [[2, -1], [-1, 2]], _TANDEM),
        [1, 0.5],
        [[1, 0], [0, 0.25]],
        1 - (1 - np.exp(-_T)) ** 2,
    ),
    "Harrison's tandem": (
        RBM([-1, 0], np.eye(2), _TANDEM),
        [0.5, 0.75],
        [[1 / 4, 3 / 32], [3 / 32, 11 / 16]],
        erfc(np.sqrt(2 * _T)) + np.sqrt(2) * np.exp(-_T) * erf(np.sqrt(_T)),
    ),
}


def check(solver: Solver, *, budget: float = 5) -> None:
    """Raise `AssertionError` unless the solver's answers have the right shapes and cover the truth.

    It may refuse one of the two models, with a `StochflowError`.
    """
    refusals = []
    for name, (rbm, mean, covariance, tail) in _CASES.items():
        try:
            law = solver.solve(rbm, rtol=0.1, budget=budget, seed=0)
        except StochflowError as error:
            refusals.append(f"{name} ({error})")
            continue
        where = f"{type(solver).__name__} on {name}"
        require(isinstance(law, StationaryLaw), f"{where} must return a StationaryLaw")
        answers: dict[str, tuple[Estimate, np.ndarray]] = {
            "mean()": (law.mean(), np.array(mean)),
            "covariance()": (law.covariance(), np.array(covariance)),
            "tail(t)": (law.tail(_T), tail),
            "tail(t, [2, 0])": (law.tail(_T, [2, 0]), np.exp(-_T / (2 * mean[0]))),
            "quantile(q)": (law.quantile(1 - tail), _T),
        }
        for call, (found, truth) in answers.items():
            require(found.value.shape == truth.shape, f"{where}: {call} needs shape {truth.shape}")
            require(found.covers(truth).all(), f"{where}: {call} = {found} misses {truth}")
        origin = np.zeros((3, 1, 2))
        for call, values, truth in (
            ("laplace", law.laplace(origin), np.ones((3, 1))),
            ("boundary_laplace", law.boundary_laplace(origin), origin + rbm.push_rates),
        ):
            require(
                values.shape == truth.shape and np.allclose(values, truth, rtol=0.05),
                f"{where}: {call} at zero must be {truth.tolist()}, got {values.tolist()}",
            )
    require(len(refusals) < len(_CASES), f"the solver refuses {' and '.join(refusals)}")
