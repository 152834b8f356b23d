"""Σ_j w_j p(r) exp(−rate · r) at r = |x − y_j| on the line, for a quadratic p, by one sort."""

import numpy as np

from stochflow.jit import serial
from stochflow.numerics.elementary import decay
from stochflow.numerics.sorting import sorted_with_order
from stochflow.sums.structures import Decay


def scan_sum(
    term: Decay, gradient: bool, x: np.ndarray, y: np.ndarray, w: np.ndarray, period: float | None
) -> np.ndarray:
    """The sum or its derivative, `[R, M]`, for x `[R, M, 1]`, y `[R, N, 1]` and w `[R, N]`."""
    x, y, m, start = x[..., 0], y[..., 0], x.shape[1], 0
    if not np.array_equal(x, y[:, :m]):
        start, y, w = y.shape[1], np.hstack([y, x]), np.hstack([w, np.zeros_like(x)])
    (a, b, c), rate = map(float, term.polynomial), float(term.rate)
    quadratic = (b - rate * a, 2 * c - rate * b, -rate * c) if gradient else (a, b, c)
    out = np.empty(y.shape)
    _sweeps(*sorted_with_order(y), w, quadratic, rate, gradient, out)
    return out[:, start : start + m]


@serial
def _sweeps(
    ascending: np.ndarray,
    order: np.ndarray,
    w: np.ndarray,
    quadratic: tuple[float, float, float],
    rate: float,
    gradient: bool,
    out: np.ndarray,
) -> None:
    """Carry Σ w rᵏ exp(−rate · r) of the points behind, for k ≤ 2, to the right and then back."""
    n, (a, b, c) = order.shape[1], quadratic
    weights, factors, sums = np.empty(n), np.ones(n), np.empty(n)
    at_zero = 0.0 if gradient else a
    for r, points in enumerate(ascending):
        for i in range(n):
            weights[i] = w[r, order[r, i]]
            sums[i] = at_zero * weights[i]
        for i in range(n - 1 if rate else 0):
            factors[i] = decay((points[i + 1] - points[i]) * rate)
        for direction in (1, -1):
            i = 0 if direction == 1 else n - 1
            sign = direction if gradient else 1.0
            tied, mass, first, second = weights[i], 0.0, 0.0, 0.0
            for _ in range(n - 1):
                left = min(i, i + direction)
                i += direction
                gap, factor = points[left + 1] - points[left], factors[left]
                if gap != 0:
                    mass, tied = mass + tied, 0.0
                    second = factor * (second + gap * (2 * first + gap * mass)) if c else 0.0
                    first, mass = factor * (first + gap * mass), factor * mass
                sums[i] += sign * (a * mass + b * first + c * second) + at_zero * tied
                tied += weights[i]
        for i in range(n):
            out[r, order[r, i]] = sums[i]
