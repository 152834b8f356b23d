"""The trained chain. It is holomorphic as it stands, so it needs no read-out."""

from typing import Self

import attrs
import numpy as np

from stochflow_rbm.laws.transform import BARTransform
from stochflow_rbm.solvers.neural.chain import products

_TILE = 1_000_000  # numbers in all matrices of one pass


@attrs.frozen(eq=False)
class ChainTransform(BARTransform):
    """The chain for x = θ · `scale`, whose place j holds the coordinate `order[j]`.

    `coefficients[j]` has the C_jp and then F_j. Its density may be negative where it is small.
    """

    name = "chain"

    coefficients: np.ndarray  # [d, poles + 1, r, r]
    poles: np.ndarray
    order: np.ndarray
    scale: np.ndarray
    push_rates: np.ndarray

    def interior(self, theta: np.ndarray) -> np.ndarray:
        return self._normalised(theta)[:, 0]

    def faces(self, theta: np.ndarray) -> np.ndarray:
        return self._normalised(theta)[:, 1 + self.order.argsort()] * self.push_rates

    def arrays(self) -> dict[str, np.ndarray]:
        return attrs.asdict(self, recurse=False)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**arrays)

    def _normalised(self, theta: np.ndarray) -> np.ndarray:
        x = np.vstack([np.zeros(len(self.scale)), theta * self.scale])[:, self.order] + 0j
        tiles = np.array_split(x, 1 + len(x) * self.coefficients[:, 0].size // _TILE)
        found = np.vstack([self._values(tile) for tile in tiles])
        return found[1:] / found[0]

    def _values(self, x: np.ndarray) -> np.ndarray:
        A = products.matrices(products.basis(x.T, self.poles, np), self.coefficients[:, :-1])
        return products.values(A, self.coefficients[:, -1], products.partial_products(A, np), np).T
