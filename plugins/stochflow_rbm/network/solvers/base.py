"""The contract of a solver for networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import attrs
import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.band import Band
from stochflow_rbm.network.solvers.budget import Budget

Shortfall = Callable[[Estimate], float]
"""The ratio of an estimate's error to the error that the asker would accept."""


@attrs.frozen(eq=False)
class Question:
    """`what` is wanted, and of which `span`.

    | `what` | Of a span |
    | --- | --- |
    | "mean", "tail", "quantile" | The law of its time, `at` these times or levels |
    | "lost" | The share that leaves unserved; for a wait, at that station |
    | "late" | The share that is lost, or takes longer than `at` |
    | "throughput" | The spans that finish, per unit of time |

    Without a span it is one mean for each station: "wait", "waiting", "present", "visits" (per
    unit of time), "load", or "shed" (the share of the arrivals that leave unserved).
    """

    what: str
    span: Span | None = None
    at: np.ndarray = attrs.field(default=0.0, converter=np.asarray)

    @property
    def is_about_the_law(self) -> bool:
        """Whether the answer is read from the tail function."""
        return self.what in ("tail", "quantile", "late")


class Answer(NamedTuple):
    """An `estimate`, and the `method` behind it: "formula", "simulation" or "approximation".

    A simulated law comes with its `band`, which is resolved up to the point `resolved`.
    """

    estimate: Estimate
    method: str
    band: Band | None = None
    resolved: int = 0

    @property
    def reach(self) -> float:
        """The smallest tail probability that a simulation resolved, or 1."""
        smallest = 1.0 if self.band is None else float(self.band.high[self.resolved])
        return smallest if smallest < 0.4 else 1.0


class NetworkSolver(ABC):
    """Answers questions about one network, within a `budget` that all of them share."""

    def __init__(self, flows: Flows, budget: Budget, seed: int) -> None:
        self.flows, self.budget, self.seed = flows, budget, seed

    @abstractmethod
    def answer(self, question: Question, shortfall: Shortfall) -> Answer | None:
        """An answer whose error bar covers the truth, or `None` if this solver has none.

        A solver that can refine its answer goes on until `shortfall` is at most one. In an answer
        by station, those that it cannot treat get an infinite error.
        """

    def prepare(self, spans: Sequence[Span]) -> None:  # noqa: B027
        """Hear of spans that will be asked about, before the first question."""

    def starts_afresh(self, question: Question) -> bool:
        """Whether a question that was not announced has no use for the work done so far."""
        return False

    @property
    def visits(self) -> int:
        """The visits to stations that were simulated so far."""
        return 0


class Law(Protocol):
    """The law of a time above its floor."""

    def tail(self, x: np.ndarray, /) -> Estimate:
        """P(X > x)."""

    def quantile(self, q: np.ndarray, /) -> Estimate:
        """The least x with P(X ≤ x) ≥ q."""


def read(law: Law, floor: float, question: Question) -> Estimate:
    """The quantile or the tail that a question asks for, of the time `floor` + X."""
    if question.what == "quantile":
        above = law.quantile(question.at)
        return Estimate(above.value + floor, above.error + 1e-12 * floor)
    x = question.at - floor
    x = np.where(abs(x) < 1e-12 * floor, 0.0, x)
    found = law.tail(x)
    return Estimate(found.value, found.error + 1e-14 * found.value * (x >= 0))


def sharper(one: Estimate, other: Estimate) -> Estimate:
    """Entry by entry, the estimate with the smaller error."""
    return Estimate(
        np.where(one.error <= other.error, one.value, other.value),
        np.minimum(one.error, other.error),
    )
