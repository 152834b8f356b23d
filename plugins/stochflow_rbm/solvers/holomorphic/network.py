"""The network. In units x = scale · θ, and with x_k left out on face k,

    f_k(x) = −Σ_j b_kj log(1 + s_j x_j) − Σ_r a_kr log(1 + Σ_j u_jr² x_j / (1 + c_r x_j)),

φ_0 = exp f_0 and φ_k = m_k exp f_k. The first sum is a product of gamma laws. Each term of the
second, a ridge, is a factor that coordinates share. Since s, c ≥ 0, no logarithm meets its cut
while Re x ≥ 0: every f_k is holomorphic there, real on the real axis and zero at 0.
"""

from typing import NamedTuple, Self

import attrs
import numpy as np

from stochflow_rbm.bar import ScaledBAR
from stochflow_rbm.laws.transform import BARTransform

_TILE = 50_000  # numbers that stay in the cache


def log1p(z: np.ndarray) -> np.ndarray:
    """log(1 + z) for Re z ≥ 0. NumPy's complex version is slow, and loses digits near 0."""
    re, im, out = z.real.copy(), z.imag.copy(), np.empty_like(z)
    out.real, out.imag = 0.5 * np.log1p(re * (2 + re) + im * im), np.arctan2(im, 1 + re)
    return out


class Weights(NamedTuple):
    """Row 0 of `a` and `b` is the interior, and row 1 + k is the offset of face k from it."""

    log_s: np.ndarray  # [d]
    b: np.ndarray  # [d + 1, d]
    log_c: np.ndarray  # [ridges]
    u: np.ndarray  # [d, ridges]
    a: np.ndarray  # [d + 1, ridges]

    @classmethod
    def independent(cls, d: int) -> Self:
        """Independent Exp(1) coordinates, with no ridges."""
        b = np.vstack([np.ones(d), np.zeros((d, d))])
        return cls(np.zeros(d), b, np.zeros(0), np.zeros((d, 0)), np.zeros((d + 1, 0)))

    def grown(self, ridges: int, bar: ScaledBAR, rng: np.random.Generator) -> "Weights":
        """The same function, with more ridges that are as yet switched off.

        Most start on a pair of coordinates, drawn by how far it is from skew symmetry.
        """
        d, new = len(self.log_s), ridges - len(self.log_c)
        speed = np.sqrt(np.diag(bar.Sigma))
        skew = bar.R * speed**2 / np.diag(bar.R)
        defect = abs(2 * bar.Sigma - skew - skew.T).ravel() / np.outer(speed, speed).ravel() + 1e-9
        u = rng.exponential(size=(d, new)) / np.sqrt(2 * d)
        paired = np.flatnonzero(np.arange(new) % 4)
        pairs = np.array(np.divmod(rng.choice(d * d, len(paired), p=defect / defect.sum()), d))
        u[:, paired] *= 0.3
        size = rng.lognormal(-0.5, 0.4, len(paired))
        u[pairs, paired] = size * np.sqrt(speed[pairs] / speed[pairs].max(0))
        return self._replace(
            log_c=np.append(self.log_c, np.linspace(-5, 0.8, new)),
            u=np.hstack([self.u, u]),
            a=np.hstack([self.a, np.zeros((d + 1, new))]),
        )

    def averaged(self, other: "Weights") -> "Weights":
        """The mean of the two networks' f_k. The gamma laws of `other` become ridges with c = 0."""
        as_ridges = np.diag(np.exp(other.log_s / 2))
        return self._replace(
            b=self.b / 2,
            log_c=np.concatenate([self.log_c, other.log_c, np.full(len(as_ridges), -np.inf)]),
            u=np.hstack([self.u, other.u, as_ridges]),
            a=np.hstack([self.a, other.a, other.b]) / 2,
        )

    def viewing(self, flat: np.ndarray) -> "Weights":
        """Views of the last axis of `flat`, shaped as these weights."""
        parts = np.split(flat, np.cumsum([part.size for part in self])[:-1], axis=-1)
        shapes = (flat.shape[:-1] + part.shape for part in self)
        return Weights(*map(np.reshape, parts, shapes))

    def exponents(self) -> tuple[np.ndarray, np.ndarray]:
        """a and b of the interior and of each face, with the offsets added."""
        a, b = self.a.copy(), self.b.copy()
        a[1:] += a[0]
        b[1:] += b[0]
        np.fill_diagonal(b[1:], 0)
        return a, b

    def mean(self) -> np.ndarray:
        """−∇f_0(0)."""
        return np.exp(self.log_s) * self.b[0] + self.u**2 @ self.a[0]


@attrs.frozen(eq=False)
class RidgeTransform(BARTransform):
    """The network in the model's own units."""

    name = "ridges"

    weights: Weights
    scale: np.ndarray
    push_rates: np.ndarray

    def interior(self, theta: np.ndarray) -> np.ndarray:
        used = theta.any(0)
        log_s, b, log_c, u, a = self.weights
        x, c = (theta * self.scale)[:, used], np.exp(log_c)
        ridges = np.zeros((len(x), len(c)), complex)
        for x_j, u_j in zip(x.T[..., None], u[used], strict=True):
            ridges += u_j**2 * x_j / (1 + c * x_j)
        return np.exp(-log1p(x * np.exp(log_s[used])) @ b[0, used] - log1p(ridges) @ a[0])

    def faces(self, theta: np.ndarray) -> np.ndarray:
        log_s, _, log_c, u, _ = self.weights
        x, (a, b) = theta * self.scale, self.weights.exponents()
        ridges = np.empty(x.shape, complex)
        for rows in np.array_split(np.arange(len(x)), 1 + len(x) * u.size // _TILE):
            terms = u**2 * x[rows, :, None] / (1 + np.exp(log_c) * x[rows, :, None])
            ridges[rows] = (log1p(terms.sum(1, keepdims=True) - terms) * a[1:]).sum(-1)
        return self.push_rates * np.exp(-log1p(x * np.exp(log_s)) @ b[1:].T - ridges)

    def mean(self, scale: np.ndarray) -> np.ndarray:
        return self.scale * self.weights.mean()

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        log_s, b, log_c, u, a = self.weights
        own = b[0] * np.exp(2 * log_s) + 2 * u**2 @ (a[0] * np.exp(log_c))
        return (np.diag(own) + u**2 * a[0] @ u.T**2) * np.outer(self.scale, self.scale)

    def arrays(self) -> dict[str, np.ndarray]:
        return {**self.weights._asdict(), "scale": self.scale, "push_rates": self.push_rates}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        weights = Weights(*(arrays[name] for name in Weights._fields))
        return cls(weights, arrays["scale"], arrays["push_rates"])
