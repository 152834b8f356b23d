"""Chooses the run that answers a question, and starts one where none does."""

from collections.abc import Sequence

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span, stay
from stochflow_rbm.network.solvers.base import Answer, NetworkSolver, Question, Shortfall
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.scales import scales
from stochflow_rbm.network.solvers.simulation.probes import Probe
from stochflow_rbm.network.solvers.simulation.run import Run
from stochflow_rbm.network.solvers.simulation.sample import Sample
from stochflow_rbm.network.solvers.stability import surely_stable

WORTH_PRUNING = 4.0
"""A question gets a run of only its own stations if that is this many times cheaper."""
USUAL_ROUTES, USUAL_QUEUES, USUAL_PERIODS = 32, 12, 200
"""Unasked, a run measures up to so many routes, waits, and histograms of single periods."""
RESERVE = 0.25
"""The share of the budget that is kept for announced spans that need a run of their own."""
TRIAL = 0.1
"""The share of the budget for the first look at a network that may be unstable."""
ENDED = 1e-3
"""A tail that no job reached, and that is surely below this, is not worth a longer run."""


class Simulation(NetworkSolver):
    """Simulates the stations on which a question depends, until its answer is good enough."""

    def __init__(self, flows: Flows, budget: Budget, seed: int) -> None:
        super().__init__(flows, budget, seed)
        self._runs: list[Run] = []
        self._announced: list[Span] = []

    @property
    def visits(self) -> int:
        return sum(run.visits for run in self._runs)

    def prepare(self, spans: Sequence[Span]) -> None:
        """Also looks for a deadlock or growing queues, where the loads do not rule them out."""
        self._announced = list(spans)
        if not surely_stable(self.flows):
            everyone = Question("throughput", stay(self.flows))
            self._refined(
                everyone,
                lambda found: 2.0 * np.isinf(found.error),
                (1 - TRIAL) * self.budget.seconds,
            )

    def starts_afresh(self, question: Question) -> bool:
        span = question.span
        is_announced = (
            bool(self._announced)
            if span is None
            else Probe.of(span) in map(Probe.of, self._announced)
        )
        return bool(self._runs) and not is_announced and self._run_for(span) is None

    def answer(self, question: Question, shortfall: Shortfall) -> Answer:
        return self._refined(question, shortfall, 0.0)

    def _refined(self, question: Question, shortfall: Shortfall, keep: float) -> Answer:
        with self.budget.spending():
            run = self._run_for(question.span) or self._start(question.span)
            if any(self._run_for(span) is None for span in self._announced):
                keep = max(keep, RESERVE * self.budget.seconds)
        answers = []

        def ratio(sample: Sample) -> float:
            answers.append(sample.answer(question))
            return shortfall(_without_ended(question, answers[-1].estimate))

        run.refine(
            ratio,
            self.budget,
            min(keep, self.budget.left / 2) if keep < self.budget.seconds / 2 else keep,
        )
        return answers[-1]

    def _needs(self, span: Span | None) -> np.ndarray:
        return self.flows.throughput > 0 if span is None else journey(self.flows, span).depends_on

    def _cost(self, stations: np.ndarray) -> float:
        """The visits in one memory of these stations."""
        return float(
            self.flows.throughput[stations].sum() * scales(self.flows).memory[stations].max()
        )

    def _suits(self, kept: np.ndarray, span: Span | None) -> bool:
        needed = self._needs(span)
        return bool(kept[needed].all()) and self._cost(kept) <= WORTH_PRUNING * self._cost(needed)

    def _run_for(self, span: Span | None) -> Run | None:
        runs = (run for run in self._runs if span is None or Probe.of(span) in run.probes)
        return next((run for run in runs if self._suits(run.kept, span)), None)

    def _start(self, span: Span | None) -> Run:
        everything = self._needs(None)
        kept = everything if self._suits(everything, span) else self._needs(span)
        wanted = [Probe.of(s) for s in (*self._announced, *self._usual())]
        if self.flows.periods and len(wanted) * self.flows.periods[1] <= USUAL_PERIODS:
            wanted += [Probe(probe.span, True) for probe in wanted]
        probes = [probe for probe in wanted if kept[self._needs(probe.span)].all()]
        probes += [] if span is None else [Probe.of(span)]
        self._runs.append(Run(self.flows, list(dict.fromkeys(probes)), kept, self.seed))
        return self._runs[-1]

    def _usual(self) -> list[Span]:
        """The stays of all jobs and of the first routes, and the waits in a small network."""
        flows = self.flows
        streams = np.unique(flows.stream[flows.stream > 0])[:USUAL_ROUTES]
        queues = flows.queues.tolist() if len(flows.queues) <= USUAL_QUEUES else []
        routes = [stay(flows, among=flows.stream == stream) for stream in streams]
        waits = [Span(stations=(k,), is_wait=True) for k in queues]
        ranked = np.isin(flows.discipline, ["priority", "preemptive"])[flows.station] & (
            flows.stream > 0
        )
        pairs = dict.fromkeys(
            zip(flows.station[ranked].tolist(), flows.stream[ranked].tolist(), strict=True)
        )
        waits += [Span(stations=(k,), stream=n, is_wait=True) for k, n in pairs][:USUAL_QUEUES]
        return [stay(flows), *routes, *waits]


def _without_ended(question: Question, found: Estimate) -> Estimate:
    """Where the law has ended, no longer run can make a relative error small."""
    ended = (question.what == "tail") & (found.value == 0) & (found.error < ENDED)
    return Estimate(found.value, np.where(ended, 0.0, found.error))
