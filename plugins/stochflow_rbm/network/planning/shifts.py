"""The fewest servers for each period of a cycle. Every trial tries all periods at once."""

from collections.abc import Callable, Sequence

import numpy as np

from stochflow_rbm.network.planning.ladder import Ladder
from stochflow_rbm.network.planning.search import Verdict

Trial = Callable[[np.ndarray], Verdict]
"""Judges the plan with these rungs, one for each period."""
ROUNDS = 10


def fewest_rungs(ladders: Sequence[Ladder], trial: Trial) -> tuple[np.ndarray, bool]:
    """Rungs that meet the target in every period, and whether one less surely misses in each."""
    rungs = _repaired(_bisected(ladders, trial), ladders, lambda rungs: trial(rungs).seems_met)
    lean, certain = _trimmed(rungs, np.array([ladder.lowest for ladder in ladders]), trial)
    rungs = _repaired(lean, ladders, lambda rungs: trial(rungs).meets)
    return rungs, certain and bool((rungs == lean).all())


def _repaired(
    rungs: np.ndarray, ladders: Sequence[Ladder], passes: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Add servers in the periods that fail. One that is at its limit gets help from before."""
    step = 1.0
    while (fails := ~passes(rungs)).any():
        for k in np.flatnonzero(fails).tolist():
            if (ladders[k][rungs[k]] >= ladders[k].most).all():
                ladders[k - 1].require_rung(rungs[k - 1])
                fails[k - 1] = True
        rungs, step = rungs + int(step) * fails, 1.2 * step
    return rungs


def _bisected(ladders: Sequence[Ladder], trial: Trial) -> np.ndarray:
    """Each period's own search, as if its neighbours made no difference."""
    rungs = np.array([2 * ladder.usual for ladder in ladders])
    low, high = np.array([ladder.lowest - 1.0 for ladder in ladders]), np.full(len(rungs), np.inf)
    for step in 2 ** np.arange(ROUNDS):
        meets = trial(rungs).meets
        low = np.where(meets, low, rungs)
        high = np.where(meets, rungs, np.where(high > rungs, high, np.inf))
        if (high - low <= 1).all():
            return high.astype(int)
        down = np.maximum(np.ceil((low + high) / 2), high - step)
        rungs = np.where(high < np.inf, down, low + step).astype(int)
    return np.where(high < np.inf, high, rungs).astype(int)


def _trimmed(rungs: np.ndarray, lowest: np.ndarray, trial: Trial) -> tuple[np.ndarray, bool]:
    """Take a server from every third period at once, and keep the cuts that harm no neighbour."""
    count, certain = len(rungs), True
    group = np.arange(count) % 3
    group[count - count % 3 :] += 3 * (count > 3)  # The last periods border on the first.
    open_ = rungs > lowest

    def nearby(mask: np.ndarray) -> np.ndarray:
        return mask | np.roll(mask, 1) | np.roll(mask, -1)

    while open_.any():
        for chosen in (group == g for g in np.unique(group)):
            if not (cut := chosen & open_).any():
                continue
            verdict = trial(rungs - cut)
            harmless = cut & verdict.meets & ~nearby(~verdict.seems_met)
            certain &= bool(nearby(verdict.misses)[cut & ~harmless].all())
            rungs = rungs - harmless
            open_ &= ~(cut & ~harmless) & (rungs > lowest)
    return rungs, certain
