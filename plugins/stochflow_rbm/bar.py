"""The basic adjoint relationship (BAR), γ_0 φ_0 = Σ_k γ_k φ_k, and the points that test it.

γ_0(θ) = μ·θ − ½ θᵀΣθ        γ_k(θ) = −R[:, k]·θ
"""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stochflow_rbm.laws.transform import BARTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


class ScaledBAR(NamedTuple):
    """The BAR of Z / scale. Column k of R is multiplied by m_k, so every face has mass one."""

    mu: np.ndarray
    Sigma: np.ndarray
    R: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rbm: "RBM", scale: np.ndarray) -> Self:
        R = rbm.R * rbm.push_rates / scale[:, None]
        return cls(rbm.mu / scale, rbm.Sigma / np.outer(scale, scale), R, scale)

    def gamma_0(self, x: np.ndarray) -> np.ndarray:
        return x @ self.mu - 0.5 * (x @ self.Sigma * x).sum(-1)

    def size(self, x: np.ndarray) -> np.ndarray:
        """The size of the BAR's terms at x, once those of first order have cancelled."""
        energy = (x @ self.Sigma * x.conj()).sum(-1).real + 1e-2 * abs(x) ** 2 @ np.diag(self.Sigma)
        return 0.5 * energy * (1 + np.linalg.norm(x, axis=-1))

    def points(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`[n, d]` points on the imaginary axes, where a bounded holomorphic error is largest."""
        d = len(self.mu)
        dense = rng.choice([-1, 1], (n, d)) * rng.lognormal(0, 0.7, (n, d))
        rank, count = rng.random((n, d)).argsort(1), rng.geometric(0.55, (n, 1))
        few = dense * (rank < count + (rng.random((n, 1)) < 0.85))
        rows = np.linalg.inv(self.R)  # along row k, face k alone is left in the BAR
        workloads = (dense * (rank < count)) @ (rows / np.linalg.norm(rows, axis=1, keepdims=True))
        sums = (self.scale / self.scale.mean()) ** rng.integers(2, size=(n, 1))
        sums = sums + 0.4 * rng.random((n, 1)) * dense
        kind = rng.choice(4, (n, 1), p=[0.5, 0.2, 0.15, 0.15])
        direction = np.choose(kind, [few, workloads, sums, dense])
        radius = np.exp(np.interp(rng.random((n, 1)), [0, 0.15, 1], np.log([0.003, 0.1, 30])))
        return 1j * radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)


def residual(rbm: "RBM", transform: BARTransform, *, seed: int = 0, points: int = 1000) -> float:
    """The root mean square of the BAR's relative defect at fresh points. It is free of units."""
    scale = np.maximum(transform.mean(rbm.product_means), 0.01 * rbm.product_means)
    bar = ScaledBAR.of(rbm, scale)
    x = bar.points(points, np.random.default_rng([seed, 1]))
    faces = transform.faces(x / scale) / rbm.push_rates
    defect = bar.gamma_0(x) * transform.interior(x / scale) + (x @ bar.R * faces).sum(1)
    return float(np.sqrt(np.mean(abs(defect / bar.size(x)) ** 2)))
