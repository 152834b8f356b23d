"""The law of a latency or of a wait."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.transforms import Estimate, real_array
from stochflow_rbm import checks
from stochflow_rbm.network.answers.inquiry import Inquiry
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.base import Answer, Question

if TYPE_CHECKING:
    from stochflow.io.figures import Figure

BULK = 0.99
"""A law counts as found once this quantile is within the tolerance."""


@attrs.frozen(eq=False, repr=False)
class Latency:
    """The time that a job takes over a route, or its wait at a station.

    It is exact where a theorem gives it, simulated as far as a run reaches, and approximated
    beyond. Every error bar includes the error of the model. The simulation is resumed for a
    question that it cannot yet answer to `rtol`.
    """

    span: Span
    _inquiry: Inquiry
    _rtol: float
    _refines: bool = True

    def __repr__(self) -> str:
        return f"<Latency of {self.label!r}>"

    @property
    def label(self) -> str:
        """Whose time it is."""
        return self.span.label

    @property
    def _bulk(self) -> Answer:
        return self._inquiry.ask(Question("quantile", self.span, BULK), self._rtol).answer

    @property
    def method(self) -> str:
        """Where the bulk of the law comes from: "formula", "simulation" or "approximation"."""
        return self._bulk.method

    @property
    def exact(self) -> bool:
        """Whether the whole law comes from a formula that is a theorem."""
        return self.method == "formula"

    @property
    def reach(self) -> float:
        """The smallest tail probability that the first simulation resolved, or 1."""
        return self._bulk.reach

    @property
    def rests_on_moments(self) -> bool:
        """Whether a time behind it has only a mean and an SCV, which widens the error bars."""
        return self._inquiry.rests_on_moments(self.span)

    @property
    def approximation(self) -> "Latency":
        """The same latency from the formulas alone, as if nothing had been simulated."""
        return Latency(self.span, self._inquiry.approximate, math.inf)

    @property
    def as_is(self) -> "Latency":
        """The same latency with no tolerance: once p99 is found, it neither simulates nor warns."""
        return attrs.evolve(self, refines=False)

    def mean(self) -> Estimate:
        """The mean."""
        return self._ask("the mean", Question("mean", self.span))

    def tail(self, t: ArrayLike) -> Estimate:
        """P(time > t).

        `rtol` bounds errors in time, so a tail p may be off by the factor 1 ± `rtol` |log p|.
        """
        found = self._ask("the tail probability", Question("tail", self.span, real_array("t", t)))
        return Estimate(
            found.value, np.minimum(found.error, np.maximum(found.value, 1 - found.value))
        )

    def quantile(self, q: ArrayLike) -> Estimate:
        """The least t with P(time ≤ t) ≥ q."""
        return self._ask("the quantile", Question("quantile", self.span, checks.levels(q)))

    def plot(
        self,
        *others: "Latency",
        unit: str = "",
        quantiles: Sequence[float] = (0.5, 0.95, 0.99),
        target: tuple[float, float | None] | None = None,
    ) -> "Figure":
        """The tail of this law, and of any others, with their error bands and their `quantiles`.

        `target` is a time and the quantile that it bounds, or `None` for the mean.
        """
        from stochflow_rbm.network.answers.plots import tails

        return tails(
            [law.as_is for law in (self, *others)], unit, checks.levels(quantiles).ravel(), target
        )

    def _ask(self, what: str, question: Question) -> Estimate:
        if self._refines:
            return self._inquiry.checked(f"{what} of {self.label!r}", question, self._rtol)
        _ = self._bulk
        return self._inquiry.ask(question, math.inf).estimate
