"""The Laplace transform of a density in tensor-train form."""

import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import attrs
import numpy as np

from stochflow_rbm.laws.transform import BARTransform
from stochflow_rbm.solvers.tensor.basis import Basis
from stochflow_rbm.work import side_by_side

SHARED = 3e8
"""The points times `size` from which an evaluation is shared between the two cores."""


class Factor(NamedTuple):
    """One coordinate's share of the density. `core` is `[left bond, function, right bond]`."""

    coordinate: int
    basis: Basis
    core: np.ndarray

    def mirrored(self) -> "Factor":
        return self._replace(core=self.core.T)


@attrs.frozen(eq=False)
class TensorTransform(BARTransform):
    """The density Π_j α_j exp(−α_j z_j) Σ_m ψ_m(z_j) core_j[:, m, :], a product of matrices.

    The measure on face k has this density at z_k = 0, times `face_ratios[k]` = Σ_kk / (2 R_kk).
    """

    name = "tensor"

    factors: list[Factor]
    face_ratios: np.ndarray

    @property
    def rank(self) -> int:
        return max(len(factor.core) for factor in self.factors)

    @property
    def size(self) -> int:
        """The numbers in all cores."""
        return sum(factor.core.size for factor in self.factors)

    def interior(self, theta: np.ndarray) -> np.ndarray:
        if len(theta) * self.size < SHARED:
            return self._interior(theta)
        jobs = [functools.partial(self._interior, half) for half in np.array_split(theta, 2)]
        return np.concatenate(side_by_side(jobs))

    def _interior(self, theta: np.ndarray) -> np.ndarray:
        *_, product = _partial_products(self.factors, theta)
        return product[0]

    def faces(self, theta: np.ndarray) -> np.ndarray:
        mirrored = [factor.mirrored() for factor in self.factors[:0:-1]]
        rights = list(_partial_products(mirrored, theta))
        lefts = _partial_products(self.factors[:-1], theta)
        faces = np.empty(theta.shape, complex)
        for (j, basis, core), left, right in zip(self.factors, lefts, rights[::-1], strict=True):
            faces[:, j] = (left * (basis.rate * basis.at_zero @ core @ right)).sum(0)
        return faces * self.face_ratios

    def mean(self, scale: np.ndarray) -> np.ndarray:
        return self._moments()[0]

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        mean, second = self._moments()
        return second - np.outer(mean, mean)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """E Z and E Z Zᵀ, from the matrices of each factor's first three moments."""
        d = len(self.factors)
        slices = [(basis.moments @ core).swapaxes(0, 1) for _, basis, core in self.factors]
        rights = [np.ones(1)]
        for mass, _, _ in slices[:0:-1]:
            rights.append(mass @ rights[-1])
        left, marked, second = np.ones(1), np.zeros((d, 1)), np.zeros((d, d))
        for (j, _, _), (mass, z, square) in zip(self.factors, slices, strict=True):
            right = rights.pop()
            second[j] = second[:, j] = marked @ (z @ right)
            second[j, j] = left @ square @ right
            marked = marked @ mass
            marked[j], left = left @ z, left @ mass
        return marked[:, 0], second

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "order": np.array([factor.coordinate for factor in self.factors]),
            "rates": np.array([factor.basis.rate for factor in self.factors]),
            "face_ratios": self.face_ratios,
        }
        for j, basis, core in self.factors:
            arrays |= {f"nodes{j}": basis.nodes, f"core{j}": core}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        factors = [
            Factor(j, Basis(rate, arrays[f"nodes{j}"]), arrays[f"core{j}"])
            for j, rate in zip(arrays["order"].astype(int), arrays["rates"], strict=True)
        ]
        return cls(factors, arrays["face_ratios"])


def _partial_products(factors: list[Factor], theta: np.ndarray) -> Iterator[np.ndarray]:
    """The transform of the first 0, 1, 2, ... factors, each as `[bond, points]`."""
    product = np.ones((1, len(theta)), complex)
    yield product
    for j, basis, core in factors:
        matrix = core.reshape(-1, core.shape[2])
        pairs = (product[:, None] * basis.laplace(theta[:, j])).reshape(len(matrix), -1)
        product = (matrix.T @ pairs.view(float)).view(complex)
        yield product
