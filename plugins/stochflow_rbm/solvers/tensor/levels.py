"""The ladder of ever finer fits: the bases, ranks and sweeps of each level.

The constants were tuned on wall tandems with d up to 100 and on feedback networks with d up to 20.
"""

from typing import NamedTuple, Self

import numpy as np

LEVELS = 9
FIRST_SIZE, FIRST_RANK = 11, 14
"""The functions for each coordinate, and the rank, at level 0."""
MAX_JOINED, MAX_ENTRIES = 4500, 1e7
"""The largest size · rank of a core, and the numbers in a train. Two trains stay below 2 GB."""


class Growth(NamedTuple):
    """The factors from one level to the next. Either kind about doubles the work."""

    size: float
    rank: float


# A line needs fine bases sooner than high ranks, and a web the opposite.
LINE, WEB = Growth(1.22, 1.3), Growth(1.16, 1.42)
WORK_GROWTH = 2.3

REACH, REACH_PER_FUNCTION, CORNER_REACH = 0.8, 0.065, 0.13
"""The log of a basis's last node. The third term is shared by the d coordinates."""
SLOW_EXTRA, SLOW_SHARE = 0.6, 0.2
"""The slowest coordinates make the far tail, so up to this share get so many more functions."""

AFRESH, ONWARD = (0.2, 0.35, 0.5, 0.65, 0.8, 1.0, 1.0), (0.9, 1.0)
"""The rank of each sweep as a fraction of the level's, from the weight alone or from a fit."""
ENRICHMENT, LEAST_ENRICHMENT = 0.29, 4
"""The functions that a sweep adds to each bond: a share of its rank, and the least number."""


class Style(NamedTuple):
    """How to weigh the density: α_j is `steepness` / E Z_j, but at most `cap` product-form rates.

    Far from the product-form rate the sweeps lose their stability, above all in a stiff model.
    """

    name: str
    steepness: float
    cap: float
    damping: float


PRODUCT = Style("product", np.inf, 1.0, 0.35)
STYLES = (
    Style("light tails", 1.2, 1.3, 0.35),
    PRODUCT,
    Style("neutral", 0.9, 1.0, 0.2),
    Style("heavy tails", 0.55, 0.8, 0.15),
)


class Sweep(NamedTuple):
    """Each bond is cut to `rank` functions, and gets `extra` new ones."""

    rank: int
    extra: int


class Level(NamedTuple):
    dimension: int
    size: int
    rank: float

    @classmethod
    def of(cls, number: float, d: int, growth: Growth) -> Self:
        return cls(d, round(FIRST_SIZE * growth.size**number), FIRST_RANK * growth.rank**number)

    @property
    def fits_in_memory(self) -> bool:
        joined = self.size * self.rank
        return joined <= MAX_JOINED and self.dimension * joined * self.rank <= MAX_ENTRIES

    @property
    def last_node(self) -> float:
        return np.exp(REACH + (REACH_PER_FUNCTION + CORNER_REACH / self.dimension) * self.size)

    def sizes(self, lengths: np.ndarray) -> np.ndarray:
        """The functions for each coordinate, if its term of the sum is about `lengths` long."""
        slowness = (lengths / lengths.max()) ** 2
        extra = SLOW_EXTRA * slowness / max(1, slowness.mean() / SLOW_SHARE)
        return np.round(self.size * (1 + extra)).astype(int)

    def sweep(self, fraction: float = 1.0) -> Sweep:
        rank = fraction * self.rank
        return Sweep(round(rank), max(LEAST_ENRICHMENT, round(ENRICHMENT * rank)))

    @property
    def polish(self) -> Sweep:
        """A sweep that neither cuts nor adds functions, since cuts leave noise in the far tail."""
        return Sweep(round(2 * self.rank), 0)
