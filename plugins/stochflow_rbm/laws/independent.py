"""The joint law of independent blocks of coordinates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from stochflow_rbm.laws.fitted import FittedLaw
from stochflow_rbm.laws.transform import BARTransform

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


@attrs.frozen(eq=False)
class IndependentTransform(BARTransform):
    """The product of `parts`, of which each describes the coordinates in one of the `blocks`."""

    name = "independent"

    blocks: Sequence[np.ndarray]
    parts: Sequence[BARTransform]

    def interior(self, theta: np.ndarray) -> np.ndarray:
        return self._interiors(theta).prod(0)

    def faces(self, theta: np.ndarray) -> np.ndarray:
        interiors, faces = self._interiors(theta), np.empty(theta.shape, complex)
        for n, (block, part) in enumerate(self._pairs):
            faces[:, block] = (
                part.faces(theta[:, block]) * np.delete(interiors, n, 0).prod(0)[:, None]
            )
        return faces

    def mean(self, scale: np.ndarray) -> np.ndarray:
        mean = np.empty_like(scale)
        for block, part in self._pairs:
            mean[block] = part.mean(scale[block])
        return mean

    def covariance(self, scale: np.ndarray) -> np.ndarray:
        covariance = np.zeros((len(scale), len(scale)))
        for block, part in self._pairs:
            covariance[np.ix_(block, block)] = part.covariance(scale[block])
        return covariance

    def arrays(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "parts": self.parts}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> Self:
        return cls(**arrays)

    @property
    def _pairs(self) -> list[tuple[np.ndarray, BARTransform]]:
        return list(zip(self.blocks, self.parts, strict=True))

    def _interiors(self, theta: np.ndarray) -> np.ndarray:
        return np.array([part.interior(theta[:, block]) for block, part in self._pairs])


def independent(rbm: "RBM", blocks: Sequence[np.ndarray], laws: Sequence[FittedLaw]) -> FittedLaw:
    """The joint law. Its companion n has the companion n of each block that has one."""
    count = max(len(law.companions) for law in laws)
    fits = [[law.transform, *law.companions] + [law.transform] * count for law in laws]
    spreads = np.zeros((len(laws), count))
    for row, law in zip(spreads, laws, strict=True):
        row[: len(law.companions)] = law.spread
    transform, *companions = (
        IndependentTransform(blocks, [row[n] for row in fits]) for n in range(count + 1)
    )
    return FittedLaw(
        rbm,
        transform,
        " and ".join(sorted({law.method for law in laws})),
        {"independent blocks": len(blocks)},
        companions=companions,
        spread=spreads.max(0).tolist(),
        stretch=max(law.stretch for law in laws),
        tail_error=sum(law.tail_error for law in laws),
        tail_power=min((law.tail_power for law in laws if law.tail_error), default=0),
    )
