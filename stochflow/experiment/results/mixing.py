"""Whether chains agree, by the potential scale reduction R̂ of Gelman and Rubin (1992)."""

import numpy as np

FEWEST_DRAWS = 4
_LARGEST_REDUCTION = 1.5
"""Chains of an Ornstein–Uhlenbeck process reach this R̂ over two relaxation times."""
_FALSE_ALARMS = 1e-4


def mean_squares(draws: np.ndarray) -> np.ndarray:
    """The variance between and within chains, over the draws from each one on.

    `[..., n, chains, k]` → `[..., n − 3, 2, k]`. The first is that of the chains' means.
    """
    n, last = draws.shape[-3], draws[..., -1:, :, :]
    backwards = (draws - last)[..., ::-1, :, :]  # nothing cancels far from the origin
    counts = np.arange(1, n + 1)[:, None, None]
    means = backwards.cumsum(-3) / counts
    within = ((backwards**2).cumsum(-3) - counts * means**2) / np.maximum(counts - 1, 1)
    between = (means + last).var(-2, ddof=1)
    between[between <= 1e-18 * (last**2).mean(-2)] = 0  # rounding
    squares = np.stack([between, within.mean(-2).clip(0)], -2)
    return squares[..., FEWEST_DRAWS - 1 :, :, :][..., ::-1, :, :]


def disagreement(squares: np.ndarray, draws: int, freedom: int) -> float | None:
    """The largest R̂ of `[2, k]` mean squares, if it is too large and chance does not explain it.

    `freedom` is the number of chains, less one for each group that was compared.
    """
    from scipy.special import fdtri

    between, within = squares
    chance = fdtri(freedom, freedom * (draws - 1), 1 - _FALSE_ALARMS / len(between)) / draws
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = between / within
    reductions = np.sqrt(1 - 1 / draws + ratios[ratios > chance])
    return float(reductions.max()) if (reductions > _LARGEST_REDUCTION).any() else None
