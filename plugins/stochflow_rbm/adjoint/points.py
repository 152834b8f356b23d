"""Where the adjoint tests the BAR, and the answers that it aims at. All means are about one."""

import numpy as np
from scipy.linalg import block_diag

from stochflow_rbm.adjoint.prior import Observations
from stochflow_rbm.adjoint.regression import Answers
from stochflow_rbm.bar import ScaledBAR, log_uniform

# The tests, tuned on dense models, feedback networks and tandems with d from 2 to 30.
RADII = 0.2, 0.2, 50
LAYERED, BALANCED = 0.3, 0.75  # the shares of points in boundary layers, and on γ_0 = 0
CORNERS, CORNER_RADII = 0.25, (0.3, 150)
"""The share of points on γ_0 = 0 with just two coordinates, and their lengths. Much of a face's
mass lies close to its corners: without these the regression gains nothing."""
AIMED, FREQUENCIES, SCATTER = 0.15, (0.5, 30), (0.03, 5)
"""The share of points near the ray of a sum, their places along it, and their distances from it."""

UNCOUPLED = 0.3
"""How often a coordinate meets one that it has no link to, beside 1 for a strong link."""

MOMENT_STEP, MEAN_STEP = 0.02, 1e-4
DAMPING = 4.0
"""Of the Fourier series of a distribution function, which aliases by exp(−2 DAMPING)."""


def tests(bar: ScaledBAR, n: int, aim: np.ndarray | None, rng: np.random.Generator) -> Observations:
    """The 1 + d masses, then nearly the identities of the second moments, then n random points.

    `aim` are the weights of a sum whose tail is wanted, divided by a high quantile of it.
    """
    d, axes = len(bar.mu), np.eye(len(bar.mu))

    def lengths(bounds: tuple[float, float]) -> np.ndarray:
        return 1j * log_uniform(bounds, n, rng)

    links = _coupling(bar) * (1 - axes) + 1e-9
    first, second = np.divmod(rng.choice(d * d, n, p=(links / links.sum()).ravel()), d)
    corner = rng.random(n) < CORNERS
    x = np.where(corner[:, None], lengths(CORNER_RADII) * axes[first], bar.points(n, rng, RADII))
    x = bar.in_layers(x, LAYERED, rng)
    if aim is not None:
        near = lengths(FREQUENCIES) * aim + lengths(SCATTER) * bar.directions(n, rng)
        x = np.where(rng.random((n, 1)) < AIMED, near, x)
    x = bar.balanced(x, second, corner | (rng.random(n) < BALANCED))

    j, k = _pairs(bar, max(d, n // 2))
    x = np.vstack([MOMENT_STEP * (axes[j] + axes[k]), x])
    return Observations(
        np.vstack([np.zeros((1 + d, d)), x]), np.vstack([np.eye(1 + d), bar.terms(x)])
    )


def _pairs(bar: ScaledBAR, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate with itself, and then the pairs that are coupled most strongly."""
    j, k = np.triu_indices(len(bar.mu))
    kept = np.lexsort([-_coupling(bar)[j, k], j != k])[:count]
    return j[kept], k[kept]


def _coupling(bar: ScaledBAR) -> np.ndarray:
    """The correlation plus the pushes of each pair, and a little for pairs that have neither."""
    speed = np.sqrt(np.diag(bar.Sigma))
    direct = (abs(bar.Sigma) + abs(bar.R) + abs(bar.R.T)) / np.outer(speed, speed)
    return direct.clip(max=1) + UNCOUPLED / len(speed)


def means(d: int) -> Answers:
    """E Z_j = −Im φ_0(i h e_j) / h, for a small step h."""
    return Answers(1j * MEAN_STEP * np.eye(d), 1j / MEAN_STEP * np.eye(d))


def distribution(weights: np.ndarray, t: np.ndarray, terms: int) -> Answers:
    """P(weights · Z ≤ t) at each t, from one smoothly truncated Fourier series.

    It resolves about max(t) / `terms`, and is meant for a difference of two laws.
    """
    k, half_period = np.arange(terms), t.max()
    s = (DAMPING + 1j * np.pi * k) / half_period
    window = np.exp(-36 * (k / terms) ** 8) / np.where(k == 0, 2, 1)
    return Answers(s[:, None] * weights, np.exp(np.outer(t, s)) * window / (s * half_period))


def joined(parts: list[Answers]) -> Answers:
    """The answers of all `parts`, in order."""
    x, coefficients = zip(*parts, strict=True)
    return Answers(np.vstack(x), block_diag(*coefficients))
