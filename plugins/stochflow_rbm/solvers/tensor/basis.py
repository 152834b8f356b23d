"""The functions of one coordinate in which the density is expanded."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_sylvester


class Basis(NamedTuple):
    """Exponentials exp(−q α z), made orthonormal under the weight α exp(−α z), called ψ_m.

    α is the `rate` and q are the `nodes`. The first three nodes are 0, so ψ_0, ψ_1 and ψ_2 are
    Laguerre polynomials, and the identities for the first two moments hold exactly.
    """

    rate: float
    nodes: np.ndarray

    @classmethod
    def graded(cls, rate: float, size: int, top: float, layer: float) -> Self:
        """About `size` functions, whose nodes grow geometrically to `top`, for the corners' sake.

        A faster neighbour imprints a boundary layer `layer` times thinner than the coordinate's
        own scale. It holds little mass, so a few more nodes suffice, and only a fine basis follows
        it all the way.
        """
        zeros, reach = max(3, round(size / 4.5)), min(layer**0.75, 10 * top)
        count = size - zeros + round(1.5 * np.log(reach))
        return cls(rate, np.r_[np.zeros(zeros), np.geomspace(2 / size, top * reach, count)])

    def lowered(self, steps: float) -> Self:
        """The basis whose nodes lie `steps` further down their geometric ladder."""
        return self._replace(nodes=self.nodes * (self.nodes[-2] / self.nodes[-1]) ** steps)

    @property
    def at_zero(self) -> np.ndarray:
        """ψ(0)."""
        return np.sqrt(1 + 2 * self.nodes)

    @property
    def derivative(self) -> np.ndarray:
        """The matrix D with ψ′ = D ψ."""
        return -self.rate * (np.tril(np.outer(*[self.at_zero] * 2), -1) + np.diag(self.nodes))

    @property
    def moments(self) -> np.ndarray:
        """The integrals of weight · ψ times 1, z and z²: `[3, n]`."""
        laguerre = np.array([[1, 0, 0], [1, -1, 0], [2, -4, 2]]) @ np.eye(3, len(self.nodes))
        return laguerre / self.rate ** np.arange(3)[:, None]

    def laplace(self, theta: np.ndarray) -> np.ndarray:
        """The transforms of weight · ψ: `[points]` → `[n, points]`."""
        s, q = theta / self.rate, self.nodes[:, None]
        values = 1 / (1 + s + q)
        values[1:] *= ((s - q[:-1]) * values[:-1]).cumprod(0)
        return self.at_zero[:, None] * values

    def projection(self, other: "Basis") -> np.ndarray:
        """The matrix that takes a density's coefficients in `other` to those in this basis."""
        decaying = other.derivative - other.rate * np.eye(len(other.nodes))
        ends = -other.rate * np.outer(self.at_zero, other.at_zero)
        matrix = solve_sylvester(self.derivative, decaying.T, ends)
        matrix[0] = other.moments[0]  # the mass, free of rounding
        return matrix
