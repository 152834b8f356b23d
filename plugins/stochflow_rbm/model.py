"""Reflected Brownian motion in the orthant."""

import functools
import warnings

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from stochflow.dynamics import Dynamics
from stochflow.errors import AccuracyWarning, InputError
from stochflow.laws import Measure
from stochflow.registry import instance
from stochflow.validation import positive, whole
from stochflow_rbm import checks, conditions, structure
from stochflow_rbm.integrator import Orthant
from stochflow_rbm.laws.base import StationaryLaw
from stochflow_rbm.solvers.base import Solver


class RBM(Dynamics):
    """Z(t) = Z(0) + X(t) + R Y(t) in the orthant, for a Brownian motion X.

    X has drift `mu` and covariance `Sigma`. Y_k grows only while Z_k = 0, and pushes along column
    k of `R`. Coordinates count from 0. `stationary` gives the long-run law, and an `Experiment` the
    way there.
    """

    noise = "matrix"
    default_integrator = "reflecting"
    dimension: int

    def __init__(self, mu: ArrayLike, Sigma: ArrayLike, R: ArrayLike) -> None:
        self.mu = checks.drift_vector(mu)
        self.Sigma = checks.covariance_matrix(Sigma, len(self.mu))
        self.R = checks.square_matrix("R", R, len(self.mu))
        conditions.require_process(self.R)
        self.dimension, self.space = len(self.mu), Orthant(self.R)

    def __repr__(self) -> str:
        arrays = {"mu": self.mu, "Sigma": self.Sigma, "R": self.R}
        if self.dimension > 4:
            return f"<RBM in {self.dimension} dimensions>"
        return f"RBM({', '.join(f'{name}={value.tolist()}' for name, value in arrays.items())})"

    def drift(self, t: float, mu: Measure) -> Tensor:
        return mu.points.new_tensor(self.mu.copy()).expand_as(mu.points)

    def diffusion(self, t: float, mu: Measure) -> Tensor:
        return mu.points.new_tensor(self.volatility)

    @functools.cached_property
    def volatility(self) -> np.ndarray:
        """A matrix σ with σσᵀ = Σ. It comes from the correlations, so units cannot spoil it."""
        deviation = np.sqrt(np.diag(self.Sigma))
        unit = np.where(deviation > 0, deviation, 1)
        values, vectors = np.linalg.eigh(self.Sigma / np.outer(unit, unit))
        return deviation[:, None] * vectors * np.sqrt(np.where(values > 1e-13, values, 0))

    @functools.cached_property
    def push_rates(self) -> np.ndarray:
        """m = −R⁻¹μ: the long-run rate of each Y_k, and the mass of the measure on face k."""
        return checks.real_array("R⁻¹μ", -np.linalg.solve(self.R, self.mu))

    @property
    def product_means(self) -> np.ndarray:
        """Σ_jj / (2 R_jj m_j): the means if the law is a product, and otherwise a first guess."""
        return np.diag(self.Sigma) / (2 * np.diag(self.R) * self.push_rates)

    @functools.cached_property
    def is_product_form(self) -> bool:
        """Whether 2Σ = R D⁻¹Λ + Λ D⁻¹Rᵀ to rounding, with D = diag R and Λ = diag Σ.

        A stable RBM then has independent exponential coordinates (Harrison and Williams 1987).
        """
        return bool(structure.skew_symmetric_pairs(self).all())

    @functools.cached_property
    def stability(self) -> conditions.Stability:
        """The `verdict`, "stable", "unstable" or "undecided", and its `reason`."""
        found = conditions.stability(self.mu, self.R)
        if found.verdict == "undecided" and self.is_product_form:
            return conditions.Stability("stable", "R⁻¹μ < 0, and a product form solves the BAR")
        return found

    def stationary(
        self,
        method: str | Solver = "auto",
        *,
        rtol: float = 1e-3,
        budget: float = 120,
        seed: int = 0,
        assume_stable: bool = False,
    ) -> StationaryLaw:
        """The stationary law, to relative accuracy `rtol` or as well as `budget` seconds allow.

        `rtol` applies to `law.accuracy`; a miss gives an `AccuracyWarning`. `assume_stable` lets a
        model through whose stability is undecided.
        """
        solver = instance("rbm-solver", method)
        rtol, budget = positive("rtol", rtol), positive("budget", budget)
        assume_stable = checks.switch("assume_stable", assume_stable)
        verdict, reason = self.stability
        if verdict == "unstable":
            raise InputError(f"the model is unstable, so it has no stationary law: {reason}")
        if verdict == "undecided" and not assume_stable:
            raise InputError(
                f"the stability of the model is undecided: {reason}; "
                "if you know that it is stable, set assume_stable"
            )
        law = solver.solve(self, rtol=rtol, budget=budget, seed=whole("seed", seed, least=0))
        if law.accuracy > rtol:
            warnings.warn(
                f"{law.method} reached a relative error of {law.accuracy:.2g}, not {rtol = :g}; "
                "the error bars say so. A larger budget or another method may do better",
                AccuracyWarning,
                stacklevel=2,
            )
        return law
