"""The steady state of a network."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate, real_array
from stochflow.validation import positive, whole
from stochflow_rbm.network.answers.inquiry import Inquiry, method_of
from stochflow_rbm.network.answers.latency import Latency
from stochflow_rbm.network.model import checks
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span, route_span, wait_span
from stochflow_rbm.network.model.traffic import Trace
from stochflow_rbm.network.solvers.base import Question
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.simulation.run import require_time_for_cycles
from stochflow_rbm.network.solvers.stability import open_to_storms

if TYPE_CHECKING:
    from stochflow.io.figures import Figure


class NetworkSolution:
    """The latencies, waits, losses and numbers of jobs of a network in the long run.

    It comes from `Network.solve`, which describes the arguments. In a network with a cycle,
    `period=k` picks the jobs that arrive in period k, counted from 0.
    """

    def __init__(
        self,
        network: Description,
        method: Any,
        *,
        rtol: float,
        budget: float,
        seed: int,
        routes: Iterable[Any],
    ) -> None:
        network.require_capacity()
        self.network, self.rtol = network, positive("rtol", rtol)
        require_time_for_cycles(network.flows, positive("budget", budget))
        self.inquiry = Inquiry(
            network.flows,
            method_of(method),
            Budget(budget),
            whole("seed", seed, least=0),
        )
        self.inquiry.prepare(
            [r if isinstance(r, Span) else self._span(r) for r in checks.listed("routes", routes)]
        )

    def __repr__(self) -> str:
        size = len(self.network.names)
        return f"<NetworkSolution of {size} stations, {self.visits:,} visits simulated>"

    @property
    def visits(self) -> int:
        """The length of the simulations behind the answers so far."""
        return self.inquiry.visits

    @property
    def load(self) -> np.ndarray:
        """The busy fraction of each station's servers. `mean_load` gives it with its error."""
        return self.mean_load().value

    @property
    def bottleneck(self) -> str | None:
        """The name of the station with the highest load."""
        return self.network.names[self.load.argmax()] if self.load.any() else None

    @property
    def assumptions(self) -> list[str]:
        """What a reader of the answers must know, in sentences."""
        flows, notes = self.network.flows, []
        if assumed := [flows.names[k] for k in np.flatnonzero(flows.assumed)]:
            notes.append(
                f"Only a mean and an SCV are given at {_few(assumed)}. The values are those of "
                "gamma times, and the error bars also cover lognormal and hyperexponential times. "
                "Naming the distribution narrows them."
            )
        if stormy := open_to_storms(flows):
            notes.append(
                f"If every try timed out, the retries would overload {_few(stormy)} for good. The "
                "answers hold until such a storm, and none was seen. A capacity or patience there "
                "rules it out."
            )
        if rounded := {
            flows.names[flows.station[kind]]
            for kind, traffic in flows.sources
            if isinstance(traffic, Trace) and traffic.tick > flows.mean[kind] / 2
        }:
            notes.append(
                f"Many timestamps of the trace at {_few(sorted(rounded))} are equal, so these jobs "
                "arrive together. If the log was rounded, the waits are too long, by more than "
                "the error bars show. Use finer timestamps, or a cycle of rates."
            )
        return notes

    def latency(self, route: Any = None, *, period: int | None = None) -> Latency:
        """The law of the time over a route, of the jobs that finish it. `route` is one of:

        - `None`: every job's whole stay, repeated visits included;
        - the name of a route or of users: the whole stay of these jobs;
        - `[station, ...]`, with Python's `...`: the whole stay of the jobs that enter there;
        - a list of stations: every run of consecutive visits to these, by any job.

        A route that no run so far can measure takes one of its own, with the whole budget.
        """
        return Latency(self._span(route, period), self.inquiry, self.rtol)

    def wait(
        self, station: int | str, route: str | None = None, *, period: int | None = None
    ) -> Latency:
        """The law of the time until service starts at a station, of those who are served there."""
        return Latency(
            self._populated(wait_span(self.network, station, route, period)),
            self.inquiry,
            self.rtol,
        )

    def service_level(
        self,
        station: int | str,
        within: Any,
        route: str | None = None,
        *,
        period: int | None = None,
    ) -> Estimate:
        """The share of a station's arrivals whose service starts `within` this time.

        Those who are rejected or leave count as missed.
        """
        question = Question(
            "late", self.wait(station, route, period=period).span, real_array("within", within)
        )
        late = self.inquiry.checked("the share that is late", question, self.rtol)
        return Estimate(1 - late.value, np.minimum(late.error, 1.0))

    def lost(self, route: Any = None, *, period: int | None = None) -> Estimate:
        """The share of the jobs that leave unserved; for a station, of its arrivals."""
        span = self._span(route, period)
        if len(span.stations) > 1:
            raise InputError("lost takes all jobs, the name of a route or users, or one station")
        span = attrs.evolve(span, is_wait=bool(span.stations))
        return self.inquiry.checked("the lost share", Question("lost", span), self.rtol)

    def throughput(self, route: Any = None, *, period: int | None = None) -> Estimate:
        """The jobs that finish a route, per unit of time."""
        return self.inquiry.checked(
            "the throughput", Question("throughput", self._span(route, period)), self.rtol
        )

    def mean_wait(self) -> Estimate:
        """By station, the mean time from a job's arrival to the start of its service."""
        return self.inquiry.checked("the mean wait", Question("wait"), self.rtol)

    def mean_waiting(self) -> Estimate:
        """By station, the mean number of jobs that wait, without those in service."""
        return self.inquiry.checked("the mean number waiting", Question("waiting"), self.rtol)

    def mean_present(self) -> Estimate:
        """By station, the mean number of jobs that wait or are in service."""
        return self.inquiry.checked("the mean number present", Question("present"), self.rtol)

    def mean_load(self) -> Estimate:
        """By station, the fraction of the servers that serve, are in repair, or are held."""
        return self._known_or_asked("the load", "load", self.network.load)

    def visit_rate(self) -> Estimate:
        """By station, the arrivals per unit of time, rejected ones and retries included."""
        return self._known_or_asked("the rate of visits", "visits", self.network.flows.throughput)

    def shed(self) -> Estimate:
        """By station, the share of the arrivals that are rejected, or leave the queue."""
        return self._known_or_asked("the share that is shed", "shed", 0 * self.network.load)

    def plot(self) -> "Figure":
        """The stations with their loads, their routing and their calls."""
        from stochflow_rbm.network.answers.diagram import diagram

        return diagram(self.network.flows, self.load)

    def _known_or_asked(self, what: str, key: str, on_offer: np.ndarray) -> Estimate:
        if self.network.flows.ordinary.all():
            return Estimate(on_offer, 1e-12 * on_offer)
        return self.inquiry.checked(what, Question(key), self.rtol)

    def _span(self, route: Any, period: int | None = None) -> Span:
        span = route_span(self.network, route, period)
        journey(self.network.flows, span)
        return self._populated(span)

    def _populated(self, span: Span) -> Span:
        if (
            span.origins
            and span.period is not None
            and span.period not in span.busy_periods(self.network.flows)
        ):
            raise InputError(f"no job arrives for {span.label}")
        return span


def _few(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
