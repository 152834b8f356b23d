"""Σ_j w_j f(|x − y_j|) on the line for the Matérn and distance profiles, by one sort."""

import numpy as np

from stochflow.jit import serial
from stochflow.numerics.elementary import own_decay
from stochflow.numerics.radial import DISTANCE, LAPLACE, MATERN3, MATERN5

SCANNABLE = {
    DISTANCE: ((0.0, -1.0, 0.0), (-1.0, 0.0, 0.0)),
    LAPLACE: ((1.0, 0.0, 0.0), (-1.0, 0.0, 0.0)),
    MATERN3: ((1.0, 1.0, 0.0), (0.0, -1.0, 0.0)),
    MATERN5: ((1.0, 1.0, 1 / 3), (0.0, -1 / 3, -1 / 3)),
}
"""f and f′ as quadratics in r, which are multiplied by exp(−r) except for the distance."""


def scan_sum(
    y: np.ndarray, w: np.ndarray, x: np.ndarray, scale: float, family: int, gradient: bool
) -> np.ndarray:
    """`radial_sum` for `y` and `w` of shape `[R, N]`, and `x` and the result of shape `[R, M]`."""
    m, start = x.shape[1], 0
    if not np.array_equal(x, y[:, :m]):
        start, y, w = y.shape[1], np.hstack([y, x]), np.hstack([w, np.zeros_like(x)])
    out = np.empty_like(y)
    quadratic = SCANNABLE[family][gradient]
    _sweeps(y.argsort(), y, w, scale, quadratic, family != DISTANCE, gradient, out)
    return out[:, start : start + m]


@serial
def _sweeps(
    order: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    scale: float,
    quadratic: tuple[float, float, float],
    decays: bool,
    gradient: bool,
    out: np.ndarray,
) -> None:
    """Carry Σ w rᵏ exp(−r) of all points behind, for k ≤ 2, to the right and then to the left."""
    n, (a, b, c) = order.shape[1], quadratic
    points, weights, factors, sums = np.empty(n), np.empty(n), np.ones(n), np.empty(n)
    at_zero = 0.0 if gradient else a
    for r in range(len(order)):
        for i in range(n):
            points[i], weights[i] = y[r, order[r, i]], w[r, order[r, i]]
            sums[i] = at_zero * weights[i]
        for i in range(n - 1 if decays else 0):
            factors[i] = own_decay((points[i + 1] - points[i]) * scale)
        for direction in (1, -1):
            i = 0 if direction == 1 else n - 1
            sign = direction * scale if gradient else 1.0
            tied, mass, first, second = weights[i], 0.0, 0.0, 0.0
            for _ in range(n - 1):
                left = min(i, i + direction)
                i += direction
                gap, factor = (points[left + 1] - points[left]) * scale, factors[left]
                if gap != 0:
                    mass, tied = mass + tied, 0.0
                    second = factor * (second + gap * (2 * first + gap * mass)) if c else 0.0
                    first, mass = factor * (first + gap * mass), factor * mass
                sums[i] += sign * (a * mass + b * first + c * second) + at_zero * tied
                tied += weights[i]
        for i in range(n):
            out[r, order[r, i]] = sums[i]
