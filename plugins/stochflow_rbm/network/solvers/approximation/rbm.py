"""The stationary moments of a network's Brownian model, found without loading torch."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from stochflow.errors import InputError
from stochflow.registry import instance
from stochflow.transforms import Estimate
from stochflow_rbm import conditions, structure

if TYPE_CHECKING:
    from stochflow_rbm.solvers.base import Solver

RTOL = 0.05


class _Parameters:
    """What the solvers read from an RBM. The class `RBM` is also a dynamics, and so needs torch.

    A solver that asks for anything more gets it from the real class.
    """

    def __init__(self, mu: np.ndarray, Sigma: np.ndarray, R: np.ndarray) -> None:
        self.mu, self.Sigma, self.R, self.dimension = mu, Sigma, R, len(mu)
        self.push_rates = -np.linalg.solve(R, mu)
        self.product_means = Sigma.diagonal() / (2 * R.diagonal() * self.push_rates)
        self.volatility = np.linalg.cholesky(Sigma)
        self.stability = conditions.stability(mu, R)
        model: Any = self
        self.is_product_form = bool(structure.skew_symmetric_pairs(model).all())

    @functools.cached_property
    def _rbm(self) -> Any:
        from stochflow_rbm.model import RBM

        return RBM(self.mu, self.Sigma, self.R)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._rbm, name)


def moments(
    mu: np.ndarray,
    Sigma: np.ndarray,
    R: np.ndarray,
    method: "str | Solver",
    seconds: float,
    seed: int,
) -> tuple[Estimate, np.ndarray]:
    """The mean and the covariance of an RBM whose Σ is regular."""
    conditions.require_process(R)
    model = _Parameters(mu, Sigma, R)
    if model.stability.verdict == "unstable":
        raise InputError(f"the Brownian model is unstable: {model.stability.reason}")
    law = instance("rbm-solver", method).solve(model, rtol=RTOL, budget=seconds, seed=seed)
    return law.mean(), law.covariance().value
