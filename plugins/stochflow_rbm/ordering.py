"""The order of the coordinates in a product of matrices, whose sizes grow with the coupling."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from stochflow_rbm.structure import dependence

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM


def chain_order(rbm: "RBM") -> list[int]:
    """An order with a small Σ dependence_ij · |position_i − position_j|."""
    weights, given = dependence(rbm), np.arange(rbm.dimension)
    distance = abs(given[:, None] - given)

    def cost(order: np.ndarray) -> float:
        return (weights[order][:, order] * distance).sum()

    spectral = np.linalg.eigh(np.diag(weights.sum(1)) - weights)[1][:, :2][:, -1].argsort()
    banded = reverse_cuthill_mckee(csr_array(weights), symmetric_mode=True)
    best = min([given, banded, spectral], key=cost)
    for k in np.tile(given, 3):
        rest, nearby = np.delete(best, k), given[max(k - 5, 0) : k + 6]
        best = min([best, *(np.insert(rest, place, best[k]) for place in nearby)], key=cost)
    return best.tolist()


def is_line(rbm: "RBM", order: list[int]) -> bool:
    """Whether few links cross each bond, as in a tandem, so that ranks stay low."""
    links = dependence(rbm)[order][:, order]
    return all(np.linalg.matrix_rank(links[:k, k:], 1e-6) <= 2 for k in range(1, len(order)))
