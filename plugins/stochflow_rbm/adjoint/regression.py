"""Gaussian-process regression of a transform's error on its residuals in the BAR.

The BAR is linear, so a fit's residual is the residual of its error. Conditioning the prior on the
residuals at some points gives weights that turn them into the error of any linear answer, and
those weights solve the adjoint equation.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from stochflow.errors import StochflowError
from stochflow_rbm.adjoint.prior import Observations, covariance, scales

JITTER, ROUNDING = 1e-10, 1e-13
"""Added to each variance, relative to itself and to the terms that cancelled in it."""
LATE = 1 / 3
"""The last share of the tests, from which the size of the error that is left is judged."""


class Answers(NamedTuple):
    """The linear answers Re(coefficients · φ_0(x))."""

    x: np.ndarray  # [m, d]
    coefficients: np.ndarray  # [answers, m], complex


class Regression(NamedTuple):
    """With L Lᵀ the covariance of the residuals r, the answers' errors are about gainsᵀ L⁻¹ r.

    `deviation` is what is left of each answer's error, if the prior has the right amplitude.
    """

    factor: np.ndarray  # L, `[2n, 2n]`
    gains: np.ndarray  # [2n, answers]
    deviation: np.ndarray  # [answers]
    known: np.ndarray | None = None  # orthonormal innovations of errors of known shape, `[2n, k]`
    known_errors: np.ndarray | None = None  # what those do to the answers, `[answers, k]`

    @classmethod
    def of(cls, tests: Observations, answers: Answers, crowding: float) -> Self:
        interior = np.eye(1, tests.terms.shape[1]).repeat(len(answers.x), 0)
        both = Observations(np.vstack([tests.x, answers.x]), np.vstack([tests.terms, interior]))
        (matrix, sizes), rows = covariance(both, scales(crowding)), 2 * len(tests.x)
        mixing = np.ascontiguousarray(answers.coefficients.conj()).view(float)
        cross, own = mixing @ matrix[rows:, :rows], np.tril(matrix[rows:, rows:])
        variance = (mixing @ (own + np.tril(own, -1).T) * mixing).sum(1)

        # The leading block is factored in place. The answers' rows become those of the identity.
        matrix[rows:], diagonal = 0, (1 + JITTER) * np.diag(matrix) + ROUNDING * sizes
        diagonal[rows:] = 1
        np.fill_diagonal(matrix, diagonal)
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        if failed or not np.isfinite(np.diag(upper)).all():
            raise StochflowError("the adjoint equation of this model is too ill-conditioned")
        gains = _whitened(upper.T, cross.T)
        return cls(upper.T, gains, np.sqrt(abs(variance - (gains**2).sum(0))))

    def knowing(self, residuals: np.ndarray, errors: np.ndarray) -> Self:
        """With errors of k known shapes and any size, which have these residuals and answers."""
        known, sizes, turn = np.linalg.svd(self._innovations(residuals), full_matrices=False)
        return self._replace(known=known, known_errors=errors @ turn.T / sizes)

    def errors(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers' errors for each column of complex `residuals`, and how far they may be off.

        Both are `[answers, columns]`. The second is one standard deviation. The prior's amplitude
        is that of the late innovations, weighted by how much they still move the answers.
        """
        innovations, explained = self._innovations(residuals), 0.0
        if self.known is not None:
            sizes = self.known.T @ innovations
            innovations, explained = innovations - self.known @ sizes, self.known_errors @ sizes
        late = slice(round((1 - LATE) * len(innovations)), None)
        weights = (self.gains[late] ** 2).T + 1e-300
        amplitude = np.sqrt(weights @ innovations[late] ** 2 / weights.sum(1, keepdims=True))
        return explained + self.gains.T @ innovations, self.deviation[:, None] * amplitude

    def _innovations(self, residuals: np.ndarray) -> np.ndarray:
        parts = np.stack([residuals.real, residuals.imag], 1).reshape(len(self.gains), -1)
        return _whitened(self.factor, parts)


def work(d: int, points: int) -> float:
    """The nominal seconds for that many random points: the covariance, and its factorisation."""
    n = points + min(d * (d + 3) / 2, points / 2) + 100
    return n**2 * (6e-8 + 4.5e-9 * d) + 6.5e-11 * n**3


def _whitened(factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """L⁻¹ columns, for the leading block L of `factor`. Slicing it out would copy it."""
    padded = np.pad(columns, [(0, len(factor) - len(columns)), (0, 0)])
    return solve_triangular(factor, padded, lower=True, check_finite=False)[: len(columns)]
