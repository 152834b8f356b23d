"""Answers from approximate waits, with the wide error bars that they need."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import Journey, journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.approximation import extrapolation
from stochflow_rbm.network.solvers.approximation.waits import Approximation, brownian, decomposed
from stochflow_rbm.network.solvers.base import Answer, NetworkSolver, Question, Shortfall, read
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.heavy_traffic import obstacle

if TYPE_CHECKING:
    from stochflow_rbm.solvers.base import Solver

LEAST_SECONDS = 0.2
"""With less time left than this, the default solvers of an RBM are not started."""


def has_light_tails(path: Journey) -> bool:
    """Whether every service that can influence a journey is known to have an exponential tail."""
    flows = path.flows
    heavy = flows.any_class([not time.decay and time.atom < 1 for time in flows.completions])
    return not (heavy & path.depends_on).any()


class Decomposition(NetworkSolver):
    """Whitt's queueing network analyzer, with the wait laws of Erlang and Pollaczek–Khinchine.

    It treats open networks with unlimited room, and priorities. Its tails are exponential, so
    where a service has another tail, their error is unbounded.
    """

    def __init__(self, flows: Flows, budget: Budget, seed: int) -> None:
        super().__init__(flows, budget, seed)
        self._shapes: dict[Span, np.ndarray] = {}

    @cached_property
    def approximation(self) -> Approximation:
        """The mean waits and their dependence."""
        return decomposed(self.flows)

    def answer(self, question: Question, shortfall: Shortfall) -> Answer | None:
        if obstacle(self.flows):
            return None
        if question.span is None:
            return Answer(self._by_station(question.what), "approximation")
        path = journey(self.flows, question.span)
        if question.what in ("lost", "throughput"):
            value = path.rate * (question.what == "throughput")
            return Answer(Estimate(value, 1e-12 * value), "formula")
        wait = self._wait(path)
        if question.what == "mean":
            return Answer(
                Estimate(wait.value + path.service, wait.error + 1e-12 * path.service),
                "approximation",
            )
        waits = self.approximation.waits(interruptions=not path.span.is_wait)
        found = read(
            extrapolation.unchecked(waits, path, self._shape(path), wait), path.floor, question
        )
        if not has_light_tails(path):
            found = Estimate(found.value, np.inf if question.what == "quantile" else 1.0)
        return Answer(found, "approximation")

    def continued(self, question: Question, simulated: Answer) -> Answer:
        """The answer from a simulated tail that the approximate one continues."""
        assert question.span is not None and simulated.band is not None
        path = journey(self.flows, question.span)
        band = extrapolation.continued(simulated.band, simulated.resolved, self._shape(path))
        return simulated._replace(estimate=read(band, path.floor, question))

    def _shape(self, path: Journey) -> np.ndarray:
        if path.span not in self._shapes:
            waits = self.approximation.waits(interruptions=not path.span.is_wait)
            with self.budget.spending():
                self._shapes[path.span] = extrapolation.shape(waits, path)
        return self._shapes[path.span]

    def _wait(self, path: Journey) -> Estimate:
        wait = self.approximation.by_class(interruptions=not path.span.is_wait)[path.classes]
        return Estimate(path.visits @ wait.value, path.visits @ wait.error)

    def _by_station(self, what: str) -> Estimate:
        flows = self.flows
        if what in ("visits", "load", "shed"):
            value = {"visits": flows.throughput, "load": flows.load, "shed": 0 * flows.load}[what]
            return Estimate(value, 1e-12 * value)
        wait = self.approximation.by_class(interruptions=what != "wait")
        weights = flows.share if what == "wait" else flows.rate
        served = flows.busy * (what == "present")
        return Estimate(
            flows.per_station(weights * wait.value) + served,
            flows.per_station(weights * wait.error) + 1e-12 * served,
        )


class Brownian(Decomposition):
    """The decomposition, corrected by the reflected Brownian motion of heavy traffic.

    `rbm_solver` is the method for that RBM.
    """

    def __init__(
        self, flows: Flows, budget: Budget, seed: int, rbm_solver: "str | Solver" = "auto"
    ) -> None:
        super().__init__(flows, budget, seed)
        self.rbm_solver = rbm_solver

    @cached_property
    def approximation(self) -> Approximation:
        seconds = self.budget.left / 2
        if seconds < LEAST_SECONDS and self.rbm_solver == "auto":
            return decomposed(self.flows)
        with self.budget.spending():
            return brownian(self.flows, self.rbm_solver, max(seconds, LEAST_SECONDS), self.seed)
