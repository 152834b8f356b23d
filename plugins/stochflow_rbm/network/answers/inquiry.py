"""Puts questions to a solver, and widens its answers for the times whose family is not known."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stochflow.errors import AccuracyWarning, InputError, unknown
from stochflow.registry import component, components, instance
from stochflow.transforms import Estimate
from stochflow_rbm.network.model.distributions import Hyperexponential, Lognormal
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.auto import Approximated, Auto
from stochflow_rbm.network.solvers.band import depth
from stochflow_rbm.network.solvers.base import Answer, NetworkSolver, Question, Shortfall
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.heavy_traffic import obstacle
from stochflow_rbm.network.solvers.stability import Unstable

Method = Callable[[Flows, Budget, int], NetworkSolver]

OTHER_FAMILIES = Lognormal, Hyperexponential
OTHER_SHARE, OTHER_SLACK = 0.25, 2.0
"""Each other family gets at most this share of the budget, and this many times the tolerance."""
SMALL_SHARE, SMALL_WAIT = 1e-3, 0.02
"""The tolerance refers to at least this share of the jobs, and this part of a mean service. The
share is ten times that in a table of stations, and where not one case was seen.
"""


class MissesTolerance(AccuracyWarning):
    """One answer misses `rtol`."""


def method_of(choice: Any) -> Method:
    """A network solver by name or class, or else "auto" with this solver for its RBM."""
    if isinstance(choice, type) and issubclass(choice, NetworkSolver):
        return choice
    if isinstance(choice, str):
        known = {
            kind: {name.rpartition(":")[2] for name in components(kind)}
            for kind in ("network-solver", "rbm-solver")
        }
        name = choice.strip().lower().replace("_", "-").rpartition(":")[2]
        if name in known["network-solver"]:
            return component("network-solver", choice)
        if name not in known["rbm-solver"]:
            raise unknown("method", choice, set.union(*known.values()))
    return functools.partial(Auto, rbm_solver=instance("rbm-solver", choice))


class Finding(NamedTuple):
    """The solver's `answer`, and its `estimate` with a bar that covers other families too."""

    answer: Answer
    estimate: Estimate


class Inquiry:
    """The `solver` of a network, and unless `gamma_only` those of its other readings."""

    def __init__(
        self, flows: Flows, method: Method, budget: Budget, seed: int, *, gamma_only: bool = False
    ) -> None:
        self.flows, self._method, self.budget, self._seed = flows, method, budget, seed
        self.solver = method(flows, budget, seed)
        readings = (
            [] if gamma_only or not flows.assumed.any() else map(flows.assuming, OTHER_FAMILIES)
        )
        self._others = [
            method(other, budget.part(OTHER_SHARE), seed) for other in readings if other
        ]
        self._findings: dict[tuple[Any, ...], Finding] = {}

    @property
    def visits(self) -> int:
        """The visits to stations that were simulated so far."""
        return sum(solver.visits for solver in (self.solver, *self._others))

    @functools.cached_property
    def approximate(self) -> "Inquiry":
        """The same network with no simulation."""
        options = getattr(self._method, "keywords", {})
        return Inquiry(
            self.flows,
            functools.partial(Approximated, **options),
            Budget(self.budget.seconds),
            self._seed,
        )

    def prepare(self, spans: Sequence[Span]) -> None:
        """Announce spans. A network that proves unstable is refused."""
        self.solver.prepare(spans)
        for other in list(self._others):
            try:
                other.prepare(spans)
            except Unstable:
                continue  # Its answers will say so.

    def rests_on_moments(self, span: Span | None) -> bool:
        """Whether a span, or any station, depends on a time of which only two moments are known."""
        used = True if span is None else journey(self.flows, span).depends_on
        return bool((self.flows.assumed & used).any())

    def refined(self, question: Question, shortfall: Shortfall) -> Finding:
        """The answer, once `shortfall` is at most one or the budget is spent."""
        others = self._others if self.rests_on_moments(question.span) else []
        alternatives = [_other_answer(solver, question, shortfall) for solver in others]
        if (answer := self.solver.answer(question, shortfall)) is None:
            whose = question.span.label if question.span else "the stations"
            since = f", since {reason}" if (reason := obstacle(self.flows)) else ""
            raise InputError(
                f"this method cannot give the {question.what} of {whose}{since}; "
                'use method = "auto"'
            )
        value, error = answer.estimate.value, answer.estimate.error
        affected = True if question.span else self.flows.downstream(self.flows.assumed)
        for other in alternatives:
            with np.errstate(invalid="ignore"):
                gap = np.where(other.value == value, 0.0, abs(other.value - value))
            error = np.where(affected, np.maximum(error, gap + other.error), error)
        return Finding(answer, Estimate(value, error))

    def ask(self, question: Question, rtol: float) -> Finding:
        """The answer to `rtol`. The same question always gets the same answer."""
        key = question.what, question.span, question.at.shape, question.at.tobytes(), rtol
        if key not in self._findings:
            if self.solver.starts_afresh(question):
                self.budget.renew()
            self._findings[key] = self.refined(
                question, lambda found: self.shortfall(question, found, rtol)
            )
        return self._findings[key]

    def checked(self, what: str, question: Question, rtol: float) -> Estimate:
        """The estimate, after a warning if its numerical error misses `rtol`."""
        answer, found = self.ask(question, rtol)
        if self.shortfall(question, answer.estimate, rtol) > 1:
            warn_of_miss(what, answer.estimate, rtol)
        return found

    def shortfall(self, question: Question, found: Estimate, rtol: float) -> float:
        """The largest ratio of an error to what `rtol` allows."""
        if rtol == np.inf:
            return 0.0
        size = np.minimum(self._size(question, found.value), 1e300)
        with np.errstate(over="ignore"):
            return float((found.error / (rtol * (size + 1e-200))).max(initial=0.0))

    def _size(self, question: Question, value: np.ndarray) -> np.ndarray:
        """What `rtol` is relative to."""
        flows, what, span = self.flows, question.what, question.span
        if what == "tail":
            return value * np.maximum(depth(value), 1)
        if what in ("lost", "late", "shed"):
            return np.maximum(
                value, np.where((value > 0) & (span is not None), 1, 10) * SMALL_SHARE
            )
        if span is None:
            return value + {"wait": flows.service_mean, "waiting": flows.busy}.get(what, 0.0)
        if span.is_wait and what != "throughput":
            return np.maximum(value, SMALL_WAIT * flows.service_mean[span.stations[0]])
        return value


def _other_answer(solver: NetworkSolver, question: Question, shortfall: Shortfall) -> Estimate:
    try:
        answer = solver.answer(question, lambda found: shortfall(found) / OTHER_SLACK)
    except Unstable:
        answer = None
    return Estimate(0.0, np.inf) if answer is None else answer.estimate


def warn_of_miss(what: str, found: Estimate, rtol: float) -> None:
    """Say that an answer is rougher than was asked for."""
    warnings.warn(
        f"{what} is {found}, which misses rtol = {rtol:g}; a larger budget may do better",
        MissesTolerance,
        stacklevel=4,
    )
