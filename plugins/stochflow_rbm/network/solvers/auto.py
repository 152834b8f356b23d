"""The portfolio: a formula where one holds, else a simulation, and beyond it an approximation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import attrs
import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.approximation.solver import (
    Brownian,
    Decomposition,
    has_light_tails,
)
from stochflow_rbm.network.solvers.base import Answer, NetworkSolver, Question, Shortfall, sharper
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.formulas import Formulas
from stochflow_rbm.network.solvers.heavy_traffic import obstacle
from stochflow_rbm.network.solvers.simulation import Simulation

if TYPE_CHECKING:
    from stochflow_rbm.solvers.base import Solver

SIMULATION_SHARE = 0.92
"""The part of the budget for the simulation, where an approximation may have to follow it."""
TRUSTED = 0.1
"""A simulated answer with a smaller relative error needs no help from an approximation."""
MAX_MOVES = 1_000
"""The transform of a journey with more moves takes too long to invert within a budget."""


def better(simulated: Estimate, approximate: Estimate) -> Estimate:
    """Whichever is the more accurate, once their gap has entered the approximation's error."""
    gap = np.maximum(abs(simulated.value - approximate.value) - simulated.error, 0)
    is_alone = np.isinf(simulated.error)
    found = sharper(simulated, Estimate(approximate.value, approximate.error + gap))
    return Estimate(np.where(is_alone, approximate.value, found.value), found.error)


class Auto(NetworkSolver):
    """Formulas where they are theorems. The rest is simulated, as far as the budget reaches, and
    beyond that the Brownian model stands in where it applies. `rbm_solver` solves that model.
    """

    uses_formulas: ClassVar[bool] = True
    simulates: ClassVar[bool] = True

    def __init__(
        self, flows: Flows, budget: Budget, seed: int, rbm_solver: "str | Solver" = "auto"
    ) -> None:
        super().__init__(flows, budget, seed)
        self._formulas = Formulas(flows, budget, seed)
        self._simulation = Simulation(
            flows, budget.part(1.0 if obstacle(flows) else SIMULATION_SHARE), seed
        )
        self._decomposition = Decomposition(flows, budget, seed)
        self.brownian = Brownian(flows, budget, seed, rbm_solver)

    def prepare(self, spans: Sequence[Span]) -> None:
        if self.simulates:
            self._simulation.prepare(spans)

    def starts_afresh(self, question: Question) -> bool:
        return self._simulation.starts_afresh(question) and not _is_complete(self._exact(question))

    @property
    def visits(self) -> int:
        return self._simulation.visits

    def answer(self, question: Question, shortfall: Shortfall) -> Answer | None:
        exact = self._exact(question)
        if _is_complete(exact):
            return exact

        def merged(found: Estimate) -> Estimate:
            return found if exact is None else sharper(exact.estimate, found)

        if not self.simulates:
            found = self.brownian.answer(question, shortfall)
        else:
            found = self._simulation.answer(question, lambda estimate: shortfall(merged(estimate)))
            found = self._helped(
                question, found._replace(estimate=merged(found.estimate)), shortfall
            )
        return exact if found is None else found._replace(estimate=merged(found.estimate))

    def _exact(self, question: Question) -> Answer | None:
        if not self.uses_formulas:
            return None
        with self.budget.spending():
            return self._formulas.answer(question, lambda _: 0.0)

    def _helped(self, question: Question, simulated: Answer, shortfall: Shortfall) -> Answer:
        """The simulated answer, improved by an approximation where it is too rough."""
        found = simulated.estimate
        if obstacle(self.flows) or (found.error <= TRUSTED * found.value).all():
            return simulated
        # An asker who is content gets the cheap decomposition, which serves for a sketch.
        is_content = shortfall(found) <= 1
        helper = self._decomposition if is_content else self.brownian
        if question.span is None or not question.is_about_the_law:
            approximate = (
                None
                if is_content and np.isfinite(found.error).all()
                else helper.answer(question, shortfall)
            )
            return simulated if approximate is None else _better(simulated, approximate)
        path = journey(self.flows, question.span)
        if path.moves.nnz > MAX_MOVES:
            return simulated
        if simulated.reach < 1:
            return (
                helper.continued(question, simulated)
                if has_light_tails(path) and not _has_ended(simulated)
                else simulated
            )
        approximate = helper.answer(attrs.evolve(question, span=path.span), shortfall)
        return simulated if approximate is None else _better(simulated, approximate)


def _has_ended(simulated: Answer) -> bool:
    """Whether the simulation saw no tail to continue."""
    return simulated.band is not None and not simulated.band.middle[simulated.resolved]


def _better(simulated: Answer, approximate: Answer) -> Answer:
    found = better(simulated.estimate, approximate.estimate)
    is_simulated = (found.value == simulated.estimate.value).any() and np.isfinite(
        simulated.estimate.error
    ).any()
    return (simulated if is_simulated else approximate)._replace(estimate=found)


def _is_complete(answer: Answer | None) -> bool:
    """Whether a formula has answered. Only an answer by station can have gaps."""
    return answer is not None and bool(np.isfinite(answer.estimate.error).all())


class Simulated(Auto):
    """Simulates even where a formula holds."""

    uses_formulas = False


class Approximated(Auto):
    """Never simulates: formulas, and the Brownian model with its wide error bars."""

    simulates = False
