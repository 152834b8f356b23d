"""Estimates with error bars from the consecutive batches of one long run."""

import numpy as np

from stochflow.transforms import Estimate

GROUPS = 32
SIGMAS = 3.2
"""Standard errors per error bar: Student's t for 99.7% with 31 degrees of freedom."""


class Batches:
    """Averages over batches, corrected by regression on `controls` [batch, p] of mean zero.

    The errors come from a jackknife over 32 groups of consecutive batches. It refits the
    regression, so a control that explains one long excursion by chance gains nothing. Row 0
    of `weights` averages over all batches, and each later row leaves out one group.
    """

    def __init__(self, controls: np.ndarray) -> None:
        count = len(controls)
        self.members = np.arange(count) * GROUPS // count == np.arange(GROUPS)[:, None]
        scale = abs(controls).max(0)
        active = (controls != 0).mean(0) > 0.5
        design = np.column_stack([np.ones(count), controls[:, active] / scale[active]])
        kept = np.vstack([np.ones(count), ~self.members])
        gram = np.einsum("gb,bp,bq->gpq", kept, design, design, optimize=True)
        self.weights = kept * (np.linalg.pinv(gram, 1e-10, hermitian=True)[:, 0] @ design.T)

    def ratio(self, sums: np.ndarray, counts: np.ndarray) -> Estimate:
        """Total `sums` over total `counts`, both [batch, ...]. Too few counts give no bound."""
        enough = (self.members @ counts > 0).mean(0) > 0.5
        totals = self.weights @ counts
        enough &= (totals > 0).all(0)
        ratios = (self.weights @ sums) / np.where(enough, totals, np.inf)
        value, moves = np.maximum(ratios[0], 0.0), ratios[1:] - ratios[1:].mean(0)
        squares = (moves**2).sum(0)
        # Neighbouring groups are correlated if a group is not much longer than the memory.
        lag = np.clip((moves[1:] * moves[:-1]).sum(0) / (squares + 1e-300) - 0.1, 0, 0.9)
        error = SIGMAS * np.sqrt(squares * (GROUPS - 1) / GROUPS * (1 + lag) / (1 - lag))
        # A run that missed the long excursions is both too low and too sure of itself.
        error *= 1 + np.minimum(error / (value + 1e-300), 1.0)
        return Estimate(value, np.where(enough, error, np.inf))

    def spread(self, sums: np.ndarray) -> np.ndarray:
        """The fraction of the groups that add anything to `sums`."""
        return (self.members @ sums > 0).mean(0)
