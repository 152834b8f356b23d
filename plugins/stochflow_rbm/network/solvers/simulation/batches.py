"""Estimates with error bars from the consecutive batches of one long run."""

import numpy as np
from scipy import special

from stochflow.transforms import Estimate

GROUPS = 32
SIGMAS = 3.2
"""Standard errors per error bar: Student's t for 99.7% with 31 degrees of freedom."""
BATCHES_PER_CONTROL = 5
"""With fewer batches than this for each control, a regression adds more noise than it removes."""


class Batches:
    """Averages over batches, corrected by regression on `controls` [batch, p] of mean zero.

    The errors come from a jackknife over 32 groups of consecutive batches. It refits the
    regression, so a control that explains one long excursion by chance gains nothing. Row 0
    of `weights` averages over all batches, and each later row leaves out one group.
    """

    def __init__(self, controls: np.ndarray) -> None:
        count = len(controls)
        self.groups = min(GROUPS, count)
        self.sigmas = max(SIGMAS, float(special.stdtrit(self.groups - 1, 0.9984)))
        self.members = 1.0 * (
            np.arange(count) * self.groups // count == np.arange(self.groups)[:, None]
        )
        active = np.flatnonzero((controls != 0).mean(0) > 0.5)[: count // BATCHES_PER_CONTROL]
        design = np.column_stack(
            [np.ones(count), controls[:, active] / abs(controls[:, active]).max(0)]
        )
        kept = np.vstack([np.ones(count), 1 - self.members])
        gram = (kept[:, None] * design.T) @ design
        self.weights = kept * (np.linalg.pinv(gram, 1e-10, hermitian=True)[:, 0] @ design.T)

    def ratio(self, sums: np.ndarray, counts: np.ndarray) -> Estimate:
        """Total `sums` over total `counts`, both [batch, ...]. Too few counts give no bound."""
        enough = self.spread(counts) > 0.5
        totals = self.weights @ counts
        enough &= (totals > 0).all(0)
        ratios = (self.weights @ sums) / np.where(enough, totals, np.inf)
        value, moves = np.maximum(ratios[0], 0.0), ratios[1:] - ratios[1:].mean(0)
        squares = (moves**2).sum(0)
        # Neighbouring groups are correlated if a group is not much longer than the memory.
        lag = np.clip((moves[1:] * moves[:-1]).sum(0) / (squares + 1e-300) - 0.1, 0, 0.9)
        error = self.sigmas * np.sqrt(
            squares * (self.groups - 1) / self.groups * (1 + lag) / (1 - lag)
        )
        # A run that missed the long excursions is both too low and too sure of itself.
        error *= 1 + np.minimum(error / (value + 1e-300), 1.0)
        return Estimate(value, np.where(enough, error + 1e-9 * value, np.inf))

    def spread(self, sums: np.ndarray) -> np.ndarray:
        """The fraction of the groups that add anything to `sums`."""
        return (self.members @ sums > 0).mean(0)

    def is_level(self, values: np.ndarray) -> np.ndarray:
        """Whether each column of `values` forgets itself within one group, or hardly moves."""
        groups = self.members @ (values - values.mean(0)) / self.members.sum(1, keepdims=True)
        forgets = (groups[1:] * groups[:-1]).sum(0) <= 0.6 * (groups * groups).sum(0)
        return forgets | (abs(groups).max(0) < 2)
