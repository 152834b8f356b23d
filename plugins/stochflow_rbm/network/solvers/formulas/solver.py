"""Answers a question by a formula, if one holds."""

from functools import cached_property

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.distributions.composite import Mixture
from stochflow_rbm.network.model.distributions.families import Constant
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import Journey, journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers import decomposition
from stochflow_rbm.network.solvers.base import Answer, Law, NetworkSolver, Question, Shortfall, read
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.formulas import birth_death, exactness
from stochflow_rbm.network.solvers.formulas.lattice import LatticeLaw, ServiceLaw
from stochflow_rbm.network.solvers.formulas.means import Means, exact_means
from stochflow_rbm.network.solvers.transform import LatencyTransform, Waits

ROUNDING = 1e-9
"""The relative error that is claimed for a mean."""


class Formulas(NetworkSolver):
    """Product form, Erlang A, B and C, M/M/c/K, Pollaczek–Khinchine, Cobham and sharing."""

    def __init__(self, flows: Flows, budget: Budget, seed: int) -> None:
        super().__init__(flows, budget, seed)
        self._laws: dict[Span, tuple[Law, float] | None] = {}

    def answer(self, question: Question, shortfall: Shortfall) -> Answer | None:
        if question.span is None:
            return Answer(_exact(self._by_station(question.what)), "formula")
        path = journey(self.flows, question.span)
        if not question.is_about_the_law:
            value = self._of_journey(question, path)
            return None if np.isnan(value) else Answer(_exact(value), "formula")
        if path.span not in self._laws:
            self._laws[path.span] = self._law(path)
        lost = self._lost(path) if question.what == "late" else 0.0
        if (law := self._laws[path.span]) is None or np.isnan(lost):
            return None
        found = read(*law, question)
        return Answer(
            Estimate(lost + (1 - lost) * found.value, found.error + ROUNDING * lost), "formula"
        )

    @cached_property
    def _chains(self) -> dict[int, birth_death.BirthDeath]:
        return birth_death.chains(self.flows)

    @cached_property
    def _means(self) -> Means:
        return exact_means(self.flows, self._chains)

    def _by_station(self, what: str) -> np.ndarray:
        flows, means = self.flows, self._means
        if what in ("wait", "shed"):
            return flows.average(means.wait if what == "wait" else means.lost)
        served = means.rate * (1 - means.lost)
        waiting = np.where(means.queued == 0, 0.0, means.rate * means.queued)
        working = np.where(flows.discipline[flows.station] == "sharing", flows.mean, means.held)
        load = np.where(
            np.isinf(flows.servers), 0.0, flows.per_station(served * working) / flows.servers
        )
        return {
            "visits": flows.per_station(means.rate),
            "waiting": flows.per_station(waiting),
            "present": flows.per_station(waiting + served * means.held),
            "load": load,
        }[what]

    def _of_journey(self, question: Question, path: Journey) -> float:
        means, classes, lost = self._means, path.classes, self._lost(path)
        if question.what == "lost":
            return lost
        if question.what == "throughput":
            if question.span != path.span:
                return np.nan
            real = path.first @ (means.rate / self.flows.rate)[classes]
            return float(path.rate * real * (1 - lost))
        if path.span.is_wait:
            return float(path.first @ means.wait[classes])
        # Loss picks the jobs that finish, unless there is only one visit.
        return (
            float(path.visits @ means.stay[classes]) if lost == 0 or path.is_one_visit else np.nan
        )

    def _lost(self, path: Journey) -> float:
        flows = self.flows
        if path.span.is_wait or path.is_one_visit:
            return float(path.first @ self._means.lost[path.classes])
        known = self._means.lost[path.class_visits > 0] == 0
        timed = flows.any_class(flows.calling) & flows.lossy
        return 0.0 if known.all() and not timed[path.station_visits > 0].any() else np.nan

    def _law(self, path: Journey) -> tuple[Law, float] | None:
        """The law of the time above a floor, and that floor."""
        flows, is_wait = self.flows, path.span.is_wait
        has_services = is_wait or all(flows.completions[c].decay for c in path.classes)
        # Least services that differ from path to path put jumps in the law, which invert badly.
        if (
            has_services
            and exactness.waits_have_a_transform(path)
            and not any(excess.any() for excess in path.excess)
            and exactness.has_independent_visits(path)
        ):
            chance = np.zeros(len(flows.servers))
            queues = np.intersect1d(flows.queues, path.station)
            chance[queues] = decomposition.erlang_c(flows.servers[queues], flows.busy[queues])
            return LatencyTransform(Waits(self._means.wait, chance), path).exact_law(), path.floor
        law = self._law_of_one_visit(path) if is_wait or path.is_one_visit else None
        return None if law is None else (law, 0.0)

    def _law_of_one_visit(self, path: Journey) -> Law | None:
        flows, k, is_wait = self.flows, int(path.station[0]), path.span.is_wait
        chain, here = self._chains.get(k), np.flatnonzero(flows.station == k)
        if chain and chain.top > chain.servers:
            return chain.law(with_service=not is_wait)
        never_waits = not self._means.wait[path.classes].any()
        if is_wait and never_waits:
            return ServiceLaw(Constant(0.0))
        if flows.breakdowns[k] or (flows.discipline[k] != "fcfs" and not chain):
            return None
        own = Constant(0.0) if is_wait else self._mixture(path.classes, path.first)
        work = self._mixture(here, flows.share[here])
        if chain or np.isinf(flows.servers[k]):
            return ServiceLaw(own)
        is_mg1 = flows.servers[k] == 1 and flows.ordinary[k] and exactness.poisson_input(flows)[k]
        return LatticeLaw(flows.load[k], work, own) if is_mg1 else None

    def _mixture(self, classes: np.ndarray, weights: np.ndarray) -> Distribution:
        return Mixture(weights, [self.flows.services[c] for c in classes])


def _exact(values: np.ndarray | float) -> Estimate:
    """NaN stands for an unknown value. An infinite mean is known exactly."""
    known = np.nan_to_num(values, posinf=np.inf)
    return Estimate(
        known, np.where(np.isnan(values), np.inf, ROUNDING * np.nan_to_num(values, posinf=0))
    )
