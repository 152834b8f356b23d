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

    def terms(self, x: np.ndarray) -> np.ndarray:
        """−γ_0, then each γ_k: the BAR says that terms · (φ_0, φ_1, …, φ_d) = 0. `[n, 1 + d]`."""
        return np.column_stack([-self.gamma_0(x), -x @ self.R])

    def workloads(self) -> tuple[np.ndarray, np.ndarray]:
        """The rays on which one face alone is left in the BAR, and their slopes.

        At x = s · rays[k], γ_0 / γ_k = 1 + s · slopes[k], so φ_0 can have a pole at −1 / slopes[k].
        """
        rays = np.linalg.inv(self.R)
        rays /= abs(rays).max(1, keepdims=True)
        return rays, (rays @ self.Sigma * rays).sum(1) / (-2 * rays @ self.mu)

    def directions(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`[n, d]` unit vectors: a few coordinates, a few workloads, about the sum, or all."""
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
        return direction / np.linalg.norm(direction, axis=1, keepdims=True)

    def points(
        self, n: int, rng: np.random.Generator, radii: tuple[float, ...] = (0.003, 0.1, 30)
    ) -> np.ndarray:
        """`[n, d]` points on the imaginary axes, where a bounded holomorphic error is largest.

        Their lengths are log-uniform: 15% between the first two `radii`, and the rest beyond.
        """
        directions = self.directions(n, rng)
        return 1j * directions * np.exp(np.interp(rng.random((n, 1)), [0, 0.15, 1], np.log(radii)))

    def balanced(self, x: np.ndarray, k: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The points x, where each `chosen` one has its coordinate k moved so that γ_0 = 0.

        There the faces alone must balance. A point stays if that would leave Re x ≥ 0.
        """
        rest, x = x * (np.arange(len(self.mu)) != k[:, None]), x.copy()
        variance, slope = self.Sigma[k, k], (rest * self.Sigma[k]).sum(1) - self.mu[k]
        root = (np.sqrt(slope**2 + 2 * variance * self.gamma_0(rest)) - slope) / variance
        moved = chosen & (abs(rest).max(1) > 0.002) & (root.real >= 0)
        x[moved, k[moved]] = root[moved]
        return x

    def in_layers(self, x: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        """The points x, of which a `share` is stretched into boundary layers.

        A slow coordinate acts on a fast one only while it is as small as the fast one. So the
        layer lies at an x that is larger by the ratio of their speeds.
        """
        speed = np.sqrt(np.diag(self.Sigma))
        fastest = speed[(abs(x) * speed).argmax(1), None]
        depth = np.sqrt(rng.random((len(x), 1))) * (rng.random((len(x), 1)) < share)
        return x * np.maximum(fastest / speed, 1) ** depth


def log_uniform(bounds: tuple[float, float], n: int, rng: np.random.Generator) -> np.ndarray:
    """A column of n numbers whose logarithms are uniform between those of the `bounds`."""
    return bounds[0] * (bounds[1] / bounds[0]) ** rng.random((n, 1))


def residual(rbm: "RBM", transform: BARTransform, *, seed: int = 0, points: int = 1000) -> float:
    """The root mean square of the BAR's relative defect at fresh points. It is free of units."""
    scale = np.maximum(transform.mean(rbm.product_means), 0.01 * rbm.product_means)
    bar = ScaledBAR.of(rbm, scale)
    x = bar.points(points, np.random.default_rng([seed, 1]))
    faces = transform.faces(x / scale) / rbm.push_rates
    defect = bar.gamma_0(x) * transform.interior(x / scale) + (x @ bar.R * faces).sum(1)
    return float(np.sqrt(np.mean(abs(defect / bar.size(x)) ** 2)))
