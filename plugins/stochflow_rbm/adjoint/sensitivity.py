"""Derivatives of a law's means and quantiles in μ, Σ and R.

A change of a parameter leaves the old law with a residual in the new BAR. The regression turns that
residual into the change of an answer, so one factorisation serves all 2d² + d parameters.
"""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from stochflow.errors import InputError, StochflowError, unknown
from stochflow.transforms import Estimate
from stochflow_rbm import checks, structure
from stochflow_rbm.adjoint import points
from stochflow_rbm.adjoint.regression import Answers, Regression
from stochflow_rbm.bar import ScaledBAR

if TYPE_CHECKING:
    from stochflow_rbm.laws.base import StationaryLaw
    from stochflow_rbm.model import RBM

ANSWERS = "mean", "quantile"
PARAMETERS = "mu", "Sigma", "R"
MAX_DIMENSION = 100
TESTS_PER_COORDINATE, MAX_TESTS = 350, 3000
SERIES_TERMS = 40
LEVELS_AT_ONCE = 16
STRETCH_STEP = 1e-3

# The error bars. The factors come from tests/benchmarks/rbm_sensitivity.py.
OF_MEANS, OF_QUANTILES = 6.0, 3.0  # standard deviations of the regression
LEAKED = 2e-3  # of the derivative, or of the largest among the means
INHERITED = 2.0  # of the relative error of the law itself


def require_differentiable(rbm: "RBM") -> None:
    """Refuse a model whose derivatives the adjoint cannot find."""
    if rbm.dimension > MAX_DIMENSION:
        raise InputError(
            f"sensitivities take at most {MAX_DIMENSION} coordinates, got {rbm.dimension}; "
            "solve a part of the model, or two nearby models"
        )
    for j in np.flatnonzero(np.diag(rbm.Sigma) == 0)[:1]:
        raise InputError(
            f"sensitivities need noise in every coordinate, but Sigma[{j}][{j}] = 0; "
            "simulate two nearby models"
        )


def require_question(of: str, q: ArrayLike | None, weights: ArrayLike | None) -> None:
    """Refuse arguments of `StationaryLaw.sensitivity` that do not fit together."""
    if not isinstance(of, str) or of not in ANSWERS:
        raise unknown("sensitivity", of, ANSWERS)
    if of == "mean" and (q is not None or weights is not None):
        raise InputError(
            "the sensitivity of the means takes no level or weights; for a weighted sum, "
            "combine the rows of the result"
        )
    if of == "quantile" and q is None:
        raise InputError(
            'the sensitivity of a quantile needs a level: sensitivity("quantile", 0.99)'
        )


def of_means(law: "StationaryLaw") -> dict[str, Estimate]:
    """∂ E Z_i / ∂ parameter, with i first."""
    d, unit = law.rbm.dimension, _units(law)
    found = _derivatives(law, points.means(d), None, structure.closures(law.rbm), OF_MEANS)
    return {name: _scaled(part, unit, 0, (d,)) for name, part in found.items()}


def of_quantiles(
    law: "StationaryLaw", q: ArrayLike, weights: ArrayLike | None
) -> dict[str, Estimate]:
    """∂t / ∂ parameter = −(∂ P(w·Z ≤ t) / ∂ parameter) / density, with the axes of q first."""
    q, w = checks.levels(q), checks.weight_vector(weights, law.rbm.dimension)
    if not 0 < q.size <= LEVELS_AT_ONCE:
        raise InputError(f"a sensitivity takes 1 to {LEVELS_AT_ONCE} levels at once, got {q.size}")
    quantiles, aim = law.quantile(q.ravel(), w), w * _units(law)
    t = quantiles.value
    for level in q.ravel()[~quantiles.meets(0.5)][:1]:
        raise StochflowError(
            f"this law does not resolve the quantile at {level:.12g}, so it has no derivative; "
            "lower the level, or solve with a smaller rtol"
        )
    answers = points.joined([points.distribution(aim, np.array([at]), SERIES_TERMS) for at in t])
    felt = np.tile(structure.closures(law.rbm)[w > 0].any(0), (len(t), 1))
    found = _derivatives(law, answers, aim / t.max(), felt, OF_QUANTILES)

    step = 0.005 * np.minimum(t, np.sqrt(abs(w @ law.covariance().value @ w)))
    before, after = law.tail(np.array([t - step, t + step]), w).value
    slope = 2 * step / np.minimum(after - before, -1e-300)
    doubt = INHERITED * quantiles.error / t * np.maximum(1, -np.log1p(-q.ravel()))
    return {name: _scaled(part, slope, doubt, q.shape) for name, part in found.items()}


def _units(law: "StationaryLaw") -> np.ndarray:
    return np.maximum(law.mean().value, 0.01 * law.rbm.product_means)


# BLAS would change the rounding with the number of its threads.
@threadpool_limits.wrap(limits=1, user_api="blas")
def _derivatives(
    law: "StationaryLaw",
    answers: Answers,
    aim: np.ndarray | None,
    felt: np.ndarray,
    deviations: float,
) -> dict[str, Estimate]:
    """The derivatives of `answers`. Each depends only on the coordinates in its row of `felt`."""
    rbm, d, unit = law.rbm, law.rbm.dimension, _units(law)
    count, rng = min(TESTS_PER_COORDINATE * d, MAX_TESTS), np.random.default_rng(0)
    tests = points.tests(ScaledBAR.of(rbm, unit), count, aim, rng)
    regression, theta = Regression.of(tests, answers, structure.crowding(rbm)), tests.x / unit
    interior, faces = law.laplace(theta), law.boundary_laplace(theta) / rbm.push_rates
    residuals = functools.partial(_residuals, rbm, theta, interior, faces)
    # Stretching Z_j scales μ_j and row j of Σ and R, and its effect is known. It explains much of
    # the effect of any parameter, and leaves the prior only the rest.
    moves = np.column_stack([rbm.mu, 2 * rbm.Sigma, rbm.R])
    stretches = np.column_stack([r @ move for r, move in zip(residuals(), moves, strict=True)])
    regression = regression.knowing(stretches, -_under_stretches(law, answers, unit))
    rows = [regression.errors(columns) for columns in residuals()]
    change, deviation = np.stack(rows, 2)  # each is [answers, j, μ_j and rows j of Σ and R]

    inherited = INHERITED * (law.mean().error / unit).max() * abs(change)
    leaked = LEAKED * (abs(change) if aim is not None else abs(change).max(0))
    error = deviations * deviation + inherited + leaked
    found = Estimate(-change * felt[..., None], error * felt[..., None])
    by_sigma = found[..., 1 : 1 + d]
    return {
        "mu": found[..., 0],
        "Sigma": Estimate(*(part * felt[:, None] for part in (by_sigma.value, by_sigma.error))),
        "R": found[..., 1 + d :],
    }


def _under_stretches(law: "StationaryLaw", answers: Answers, unit: np.ndarray) -> np.ndarray:
    """The derivatives of `answers` as each Z_j is stretched: `[answers, d]`."""
    theta, steps = answers.x / unit, STRETCH_STEP * np.eye(len(unit))[:, None]
    change = law.laplace(theta * (1 + steps)) - law.laplace(theta * (1 - steps))
    return (answers.coefficients @ change.T).real / (2 * STRETCH_STEP)


def _residuals(
    rbm: "RBM", theta: np.ndarray, interior: np.ndarray, faces: np.ndarray
) -> Iterator[np.ndarray]:
    """For each j, the BAR's derivatives in μ_j, in row j of Σ and in row j of R: `[n, 1 + 2d]`.

    With faces ψ_k of mass one, the BAR is ½ θᵀΣθ φ + Σ_k m_k (θ·R_k)(φ − ψ_k) for m = −R⁻¹μ.
    """
    gaps = interior[:, None] - faces
    by_mu = -(theta @ rbm.R * gaps) @ np.linalg.inv(rbm.R)
    for theta_j, by_mu_j in zip(theta.T[..., None], by_mu.T[..., None], strict=True):
        by_sigma = 0.5 * theta_j * theta * interior[:, None]
        yield np.hstack([by_mu_j, by_sigma, (theta_j * gaps + by_mu_j) * rbm.push_rates])


def _scaled(
    found: Estimate, factor: np.ndarray, doubt: np.ndarray | float, shape: tuple[int, ...]
) -> Estimate:
    """Each answer times its `factor`, which has the relative error `doubt`, in the given shape."""
    value = found.value.T * factor
    error = found.error.T * abs(factor) + doubt * abs(value)
    return Estimate(*(part.T.reshape(shape + found.value.shape[1:]) for part in (value, error)))
