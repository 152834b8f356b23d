"""How far a transform is from solving the BAR, at points that no solver fits."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

Function = Callable[[np.ndarray], np.ndarray]


def defect(rbm: "RBM", mean: np.ndarray, interior: Function, faces: Function) -> float:
    """The worst relative defect of the BAR along the axes, the workloads, sums and random rays.

    Along a workload, a row of R⁻¹, one face alone is left in the BAR, and near 0 the defect is
    about the relative error of that workload's mean. It is infinite unless the means are positive.
    """
    d = rbm.dimension
    if not (mean > 0).all():
        return np.inf
    rng = np.random.default_rng(0)
    chosen = rng.random((40, d)) < np.geomspace(1 / d, 2, 40)[:, None]
    mixed = (rng.exponential(size=chosen.shape) * chosen)[chosen.any(1)] / mean
    rays = np.vstack([np.eye(d), abs(np.linalg.inv(rbm.R)), np.ones(d), mixed])
    level, width = rays @ mean, np.linalg.norm(rays * mean, axis=1)
    theta = np.vstack([rays * (0.3 / level + 1j * y / width)[:, None] for y in (0.3, 2, 7)])

    gamma_0 = theta @ rbm.mu - (theta @ rbm.Sigma * theta).sum(1) / 2
    gap = gamma_0 * interior(theta) + (theta @ rbm.R * faces(theta)).sum(1)
    # The diagonal keeps the size positive where Σ is singular.
    energy = rbm.Sigma + 1e-3 * np.diag(np.diag(rbm.Sigma))
    size = (theta @ energy * theta.conj()).sum(1).real / 2
    return float(np.nan_to_num(abs(gap) / size, nan=np.inf).max())
