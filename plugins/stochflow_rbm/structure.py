"""Which coordinates of a model depend on which."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.csgraph import connected_components, shortest_path

from stochflow_rbm.conditions import ROUNDING

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

CROWDED = 1.0
"""The `crowding` from which `tensor` was slow or failed on the benchmarks' set `calibration`."""


def restricted(rbm: "RBM", coordinates: np.ndarray) -> "RBM":
    """The model of a closed set of coordinates."""
    pairs = np.ix_(coordinates, coordinates)
    return type(rbm)(rbm.mu[coordinates], rbm.Sigma[pairs], rbm.R[pairs])


def closures(rbm: "RBM") -> np.ndarray:
    """Row j marks coordinate j and all that push it, directly or not: `[d, d]`.

    Nothing else acts on such a closed set, or on a union of them, so it is an RBM by itself.
    """
    return np.isfinite(shortest_path(rbm.R != 0, unweighted=True))


def skew_symmetric_pairs(rbm: "RBM") -> np.ndarray:
    """Where 2Σ = R D⁻¹Λ + Λ D⁻¹Rᵀ holds to rounding, with D = diag R and Λ = diag Σ: `[d, d]`."""
    variances = np.diag(rbm.Sigma)
    skew = rbm.R * variances / np.diag(rbm.R)
    size = np.sqrt(np.outer(variances, variances)) + abs(skew) + abs(skew.T)
    return abs(2 * rbm.Sigma - skew - skew.T) <= ROUNDING * size


def blocks(rbm: "RBM") -> list[np.ndarray]:
    """The coordinates of each independent part of the model."""
    count, labels = connected_components((rbm.Sigma != 0) | (rbm.R != 0), directed=False)
    return [np.flatnonzero(labels == label) for label in range(count)]


def correlations(rbm: "RBM") -> np.ndarray:
    """Σ in units of each coordinate's noise. A coordinate without noise has a row of zeros."""
    deviations = np.sqrt(np.diag(rbm.Sigma))
    return rbm.Sigma / (np.outer(deviations, deviations) + 1e-300)


def coupling(rbm: "RBM") -> np.ndarray:
    """The correlation plus the pushes of each pair of coordinates, free of units: `[d, d]`."""
    deviations = np.sqrt(np.diag(rbm.Sigma))
    pushes = abs(rbm.R) / np.diag(rbm.R) * deviations / (deviations[:, None] + 1e-150)
    return (abs(correlations(rbm)) + (pushes + pushes.T) / 2) * (1 - np.eye(rbm.dimension))


def dependence(rbm: "RBM") -> np.ndarray:
    """How strongly each pair of coordinates interacts: `[d, d]`, symmetric."""
    # Coordinates that relax at unlike speeds hardly notice each other.
    ratio = np.divide.outer(*[np.sqrt(np.diag(rbm.Sigma)) / rbm.product_means] * 2)
    return coupling(rbm) * np.sqrt(2 / (ratio + 1 / ratio))


def is_sparse(rbm: "RBM") -> bool:
    """Whether a coordinate has at most ten neighbours on average, weak ones counting for less."""
    links = dependence(rbm)
    return bool((links.sum(1) ** 2 / ((links**2).sum(1) + 1e-300)).mean() <= 10)


def crowding(rbm: "RBM") -> float:
    """How much more the coordinates rise and fall together than those of a product form do.

    It is the largest eigenvalue of Σ − (R D⁻¹Λ + Λ D⁻¹Rᵀ) / 2, in units of each one's noise.
    """
    variances = np.diag(rbm.Sigma)
    skew, size = rbm.R * variances / np.diag(rbm.R), np.sqrt(np.outer(variances, variances))
    return float(np.linalg.eigvalsh((rbm.Sigma - (skew + skew.T) / 2) / (size + 1e-300))[-1])


def is_dense(rbm: "RBM") -> bool:
    """Whether the law is too far from a product for a tensor train of low rank."""
    return not is_sparse(rbm) or crowding(rbm) > CROWDED
