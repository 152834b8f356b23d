"""The BAR in the chain's own order and units, and the points at which it is trained."""

from typing import TYPE_CHECKING

import numpy as np

from stochflow_rbm.bar import ScaledBAR, log_uniform
from stochflow_rbm.ordering import chain_order

if TYPE_CHECKING:
    from stochflow_rbm.model import RBM

# These were tuned on Harrison's tandem, wall tandems and the Dai–Zhang family.
POLES = np.array([0.5, 0.6, 0.75, 1, 1.5, 2.4, 4.2, 8, 18, 50, 170])
"""The units put the slowest decay that the BAR shows on the first. Slower ones blur far tails."""
RADII = 0.01, 0.2, 100
BALANCED = 0.5  # the share of points on γ_0 = 0, which decide the means
WORKLOADS, LAST_WORKLOAD, FREQUENCIES = 0.3, 0.35, (0.3, 4)
"""The share of points that combine a few workloads, on which the tail of a sum rests; the chance
that each workload is the last; and the range of their frequencies."""


class Problem:
    """Points are drawn in the given units. The chain sees x = θ · `self.scale`."""

    def __init__(self, rbm: "RBM", scale: np.ndarray) -> None:
        self.order, self.push_rates = np.array(chain_order(rbm)), rbm.push_rates
        # Forgetting the model's own units keeps them out of the points.
        self._bar = ScaledBAR.of(rbm, scale)._replace(scale=np.ones(rbm.dimension))
        self._rays, slopes = self._bar.workloads()
        self._stretch = POLES[0] * slopes.max()
        self.scale = scale * self._stretch

    def batch(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points x `[d, n]`, and the BAR's terms `[1 + d, n]` there, divided by their size and √n.

        The size is what is left once the terms of first order have cancelled.
        """
        bar, rays, d = self._bar, self._rays, len(self.order)
        x = bar.balanced(
            bar.points(n, rng, RADII), rng.integers(d, size=n), rng.random(n) < BALANCED
        )
        size = abs(x) ** 2 @ np.diag(bar.Sigma)

        chosen = rng.random(n) < WORKLOADS
        used = rng.random((n, d)).argsort(1) < rng.geometric(LAST_WORKLOAD, (n, 1))
        y = used * rng.normal(size=(n, d)) * log_uniform(FREQUENCIES, n, rng)
        x[chosen] = 1j * y[chosen] @ rays
        size[chosen] = y[chosen] ** 2 @ (rays @ bar.Sigma * rays).sum(1)

        terms = bar.terms(x).T / (size * np.sqrt(n))
        return self._stretch * x.T[self.order], terms[np.r_[0, 1 + self.order]]
