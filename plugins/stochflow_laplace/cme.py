"""Inversion that does not ring at jumps, by a concentrated matrix-exponential (CME) weight."""

import functools
import math

import attrs
import numpy as np
from scipy import linalg, optimize

from stochflow_laplace.rule import FixedRule, order_field


@attrs.frozen(kw_only=True)
class CME(FixedRule):
    """f(t) ≈ E f(tU), where U has mean 1 and a density Re Σ η_k exp(−β_k u) ≥ 0.

    That mean is Re Σ η_k F(β_k / t) / t. It keeps the bounds and the monotonicity of f, and errs
    by about t² f″ Var U / 2. The method is that of Horváth, Horváth, Almousa and Telek (2020).
    """

    terms: int = order_field("terms", 50, least=2, most=200)

    def nodes(self) -> np.ndarray:
        return coefficients(self.terms)[1]

    def combine(self, values: np.ndarray) -> np.ndarray:
        return (values @ coefficients(self.terms)[0]).real


@functools.cache
def coefficients(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """η and β of the density exp(−λu) |Σ c_j exp(ijωu)|² of least variance, for j < `terms`.

    For given λ and ω, E (U − 1)² is a ratio of two Hermitian forms in c, so the best c is an
    eigenvector. That leaves a search in two variables.
    """

    def best(x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        beta = math.exp(x[0]) + 1j * math.exp(x[1]) * np.arange(terms)
        mass, spread = 1 / beta, 2 / beta**3 - 2 / beta**2 + 1 / beta
        ratio, c = linalg.eigh(
            linalg.toeplitz(spread), linalg.toeplitz(mass), subset_by_index=(0, 0)
        )
        return math.log(ratio[0]), c[:, 0], beta

    start = np.log([1.5 + 2 * math.log(terms), 5.0])
    bounds = [(0, 2.9), (1.2, 1.83)]
    search = optimize.minimize(lambda x: best(x)[0], start, method="Nelder-Mead", bounds=bounds)
    _, c, beta = best(search.x)
    eta = 2 * np.correlate(c, c, "full")[terms - 1 :].conj()
    eta[0] /= 2
    eta /= (eta / beta).sum().real
    mean = (eta / beta**2).sum().real
    return eta * mean, beta * mean
