"""Σ_j w_j f(|x − y_j|) on the line for the Laplace and distance profiles, by one sort."""

import numpy as np

from stochflow.numerics.compiled import serial
from stochflow.numerics.radial import DISTANCE, MATERN, Profile

SCANNABLE = (Profile(MATERN), Profile(DISTANCE))


def scan_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, scale: float, profile: Profile, gradient: bool
) -> np.ndarray:
    """`radial_sum` for `y` and `w` of shape `[R, N]`, and `x` and the result of shape `[R, M]`."""
    m, start = x.shape[1], 0
    if not np.array_equal(x, y[:, :m]):
        start, y, w = y.shape[1], np.hstack([y, x]), np.hstack([w, np.zeros_like(x)])
    order = np.argsort(y)
    gaps = np.diff(np.take_along_axis(y, order, 1)) * scale
    laplace = profile.family == MATERN
    out = np.zeros_like(y)
    _sweeps(order, gaps, np.exp(-gaps) if laplace else gaps, w, laplace, gradient, out)
    return out[:, start : start + m] * (scale if gradient else 1.0)


@serial
def _sweeps(
    order: np.ndarray,
    gaps: np.ndarray,
    factors: np.ndarray,
    w: np.ndarray,
    laplace: bool,
    gradient: bool,
    out: np.ndarray,
) -> None:
    """Carry the pull of all points behind from left to right, and then from right to left."""
    n = order.shape[1]
    weights, sums = np.empty(n), np.empty(n)
    for r in range(len(order)):
        for i in range(n):
            weights[i] = w[r, order[r, i]]
            sums[i] = weights[i] if laplace and not gradient else 0.0
        for direction in (1, -1):
            i = 0 if direction == 1 else n - 1
            behind, tied, distance = 0.0, weights[i], 0.0
            for _ in range(n - 1):
                gap = min(i, i + direction)
                i += direction
                if gaps[r, gap] > 0:
                    behind, tied = (behind + tied) * (factors[r, gap] if laplace else 1.0), 0.0
                    distance += behind * gaps[r, gap]
                sums[i] += (
                    -direction * behind if gradient else behind + tied if laplace else -distance
                )
                tied += weights[i]
        for i in range(n):
            out[r, order[r, i]] = sums[i]
