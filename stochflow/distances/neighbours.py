"""Densities estimated from nearest neighbours."""

import math

import numpy as np
import torch

from stochflow.laws import Measure
from stochflow.numerics.compiled import array

_NEIGHBOURS = 4
RESOLUTION = 1e-12  # an atom counts as this wide, relative to its size: large, but finite


def support(mu: Measure) -> tuple[np.ndarray, np.ndarray]:
    """The points that have weight, and their weights."""
    x, w = array(mu.points, mu.size, -1), array(mu.weights, -1)
    return x[w > 0], w[w > 0]


def mean_log_density(source: Measure, at: Measure) -> float:
    """The mean over `at` of the log density of `source`, from the ball that holds k neighbours."""
    from scipy.spatial import KDTree
    from scipy.special import digamma

    (y, v), (x, w), own, period = support(source), support(at), int(source is at), at.space.period
    # Unequal weights make the mass of a small ball noisy, and its logarithm biased.
    wanted = min(_NEIGHBOURS + round(25 * (len(v) * (v @ v) - 1)), 128)
    d, k = x.shape[1], min(wanted, len(y) - own)
    # One scale for each coordinate, or the balls would not fit a stretched cloud.
    spread = np.sqrt(w @ (x - w @ x) ** 2)
    scale = np.ones(d) if period or not spread.all() else spread
    floor = RESOLUTION * (abs(x / scale).max() or 1)
    if k == 0:
        return -d * math.log(floor)
    tree = KDTree((y % period if period else y) / scale, boxsize=period)
    radii, found = tree.query(
        x / scale, range(1 + own, k + 1 + own), workers=torch.get_num_threads()
    )
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1) + np.log(scale).sum()
    mass = np.log(v[found].mean(1) * len(y)) + digamma(k) - digamma(len(y) + 1 - own)
    return float(w @ (mass - ball - d * np.log(np.maximum(radii[:, -1], floor))))
