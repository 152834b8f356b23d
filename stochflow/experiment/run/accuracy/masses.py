"""Finds mass that a coarse run lacks, as in a narrow well that its steps leap.

Such a loss can leave every mean and variance nearly right.
"""

import numpy as np

_WINDOWS = 20  # Each holds two of so many equal shares of the fine cloud.
_SLACK = 0.05  # spreads by which a particle of the coarse cloud may lie outside a window
_LOST, _FEWEST = 0.025, 32


def lost_mass(coarse: np.ndarray, fine: np.ndarray, spreads: np.ndarray) -> tuple[int, str] | None:
    """The first coordinate that lacks mass, and where. The clouds are `[record, particle, k]`."""
    n = fine.shape[1]
    for k, slack in enumerate(_SLACK * spreads if n >= _FEWEST else ()):
        x, y = coarse[..., k, None], fine[..., k, None]
        edges = np.quantile(y, np.linspace(0, 1, _WINDOWS + 1))
        low, high = edges[:-2], edges[2:]
        due = ((low <= y) & (y <= high)).mean(0)
        found = ((low - slack <= x) & (x <= high + slack)).mean(0)
        excess = (due - found).mean(0) - 3 * (due - found).std(0) / np.sqrt(n)
        if excess.max() > _LOST:
            w = excess.argmax()
            return k, (
                f"has {found[:, w].mean():.1%} of its mass in a range that should hold "
                f"{due[:, w].mean():.1%}"
            )
    return None
