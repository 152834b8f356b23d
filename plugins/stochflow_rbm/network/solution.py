"""The steady state of a network."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stochflow.errors import unknown
from stochflow.registry import components, instance
from stochflow.transforms import Estimate
from stochflow.validation import positive, whole
from stochflow_rbm.network import checks
from stochflow_rbm.network.approximation import Approximation, brownian, decomposed
from stochflow_rbm.network.exactness import exact_stations, has_exact_law, has_exact_mean
from stochflow_rbm.network.journeys import Journey, Key, journey
from stochflow_rbm.network.latency import Latency, better, checked
from stochflow_rbm.network.sample import Sample
from stochflow_rbm.network.simulation import Run, Simulation

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network
    from stochflow_rbm.solvers.base import Solver

METHODS = "auto", "simulation", "approximation"
JOURNEYS_PER_RUN = 32
RBM_SHARE = 0.2
"""The part of the budget that the Brownian model may take."""


class NetworkSolution:
    """The mean waits and numbers of jobs at the stations, and the latency of any route.

    It comes from `Network.solve`, which describes the arguments.
    """

    def __init__(
        self,
        network: "Network",
        method: "str | Solver",
        *,
        rtol: float,
        budget: float,
        seed: int,
        routes: Iterable[Any],
    ) -> None:
        self.network, self._flows = network, network.flows
        self.rtol, self._budget = positive("rtol", rtol), positive("budget", budget)
        self._seed = whole("seed", seed, least=0)
        self._method, self._solver = _methods(method)
        self._approximation: Approximation | None = None
        self._formulas = self._method != "simulation"
        self._exact = exact_stations(self._flows) & (self._formulas | (self._flows.load == 0))
        self._runs: dict[Key, Run] = {}
        self._stations: Sample | None = None

        wanted = checks.listed("routes", routes)
        if not self._exact.all():
            wanted += [None, *network.active_routes[: JOURNEYS_PER_RUN - 1]]
        paths = list({(path := journey(network, route)).key: path for route in wanted}.values())
        for n in range(0, len(paths), JOURNEYS_PER_RUN):
            self._simulate(paths[n : n + JOURNEYS_PER_RUN], stations=n == 0)

    def __repr__(self) -> str:
        return f"<NetworkSolution of {len(self.load)} stations, {self.visits:,} visits simulated>"

    @property
    def load(self) -> np.ndarray:
        """The busy fraction of each station's servers."""
        return self.network.load

    @property
    def bottleneck(self) -> str | None:
        """The name of the station with the highest load."""
        return self.network.bottleneck

    @property
    def visits(self) -> int:
        """The length of the simulations behind the answers so far."""
        return sum(run.visits for _, run in set(self._runs.values()) if run)

    def mean_wait(self) -> Estimate:
        """By station, the mean time from a job's arrival to the start of its service."""
        return self._scaled("the mean wait", 1.0, 0.0)

    def mean_waiting(self) -> Estimate:
        """By station, the mean number of jobs that wait, without those in service."""
        return self._scaled("the mean number waiting", self._flows.throughput, 0.0)

    def mean_present(self) -> Estimate:
        """By station, the mean number of jobs that wait or are in service."""
        return self._scaled("the mean number present", self._flows.throughput, self._flows.busy)

    def latency(self, route: Any = None) -> Latency:
        """The law of the waits plus services on a route. `route` is one of:

        - `None`: every job's whole stay, repeated visits included;
        - the name of a fixed route: the whole stay of its jobs;
        - `[station, ...]`, with Python's `...`: the whole stay of the jobs that enter there;
        - a list of stations: every run of consecutive visits to these, by any job.

        A route that `solve` did not measure takes a simulation of its own, with the same budget.
        """
        wanted = journey(self.network, route)
        measure = functools.partial(self._measure, wanted)
        return Latency(wanted, self._approximate, measure, self.rtol, self._formulas)

    def _measure(self, path: Journey) -> Run:
        if path.key not in self._runs:
            self._simulate([path], stations=False)
        return self._runs[path.key]

    def _approximate(self) -> Approximation:
        if self._approximation is None:
            seconds = RBM_SHARE * self._budget
            self._approximation = brownian(self._flows, self._solver, seconds, self._seed)
        return self._approximation

    def _scaled(self, what: str, factor: Any, offset: Any) -> Estimate:
        wait = self._wait
        found = Estimate(factor * wait.value + offset, factor * wait.error + 1e-12 * offset)
        size = factor * (wait.value + self._flows.service_mean)
        return checked(what, found, size, self.rtol)

    @functools.cached_property
    def _wait(self) -> Estimate:
        if self._exact.all():
            return decomposed(self._flows).wait
        if self._stations is None:
            return self._approximate().wait
        found = self._station_waits(self._stations)
        if self._stations_shortfall(found) > 1:
            return better(found, self._approximate().wait)
        return found

    def _station_waits(self, sample: Sample) -> Estimate:
        known, found = decomposed(self._flows).wait, sample.waits()
        return Estimate(
            np.where(self._exact, known.value, found.value),
            np.where(self._exact, known.error, found.error),
        )

    def _stations_shortfall(self, wait: Estimate) -> float:
        return (wait.error / (wait.value + self._flows.service_mean + 1e-300)).max() / self.rtol

    def _simulate(self, journeys: Sequence[Journey], *, stations: bool) -> None:
        """Measure what no formula gives exactly, of these journeys and of the stations."""
        laws = [j for j in journeys if not (self._formulas and has_exact_law(j))]
        means = [j for j in laws if not (self._formulas and has_exact_mean(j))]
        stations = stations and not self._exact.all()

        def shortfall(sample: Sample) -> float:
            errors = [_mean_error(sample, j) for j in means]
            errors += [_p99_error(sample, j) for j in laws]
            worst = max(errors, default=0.0) / self.rtol
            return max(worst, stations and self._stations_shortfall(self._station_waits(sample)))

        run = Run()
        if (laws or stations) and self._method != "approximation":
            seconds = (1 - RBM_SHARE) * self._budget
            simulation = Simulation(self._flows, journeys, self._seed, seconds)
            run = Run(simulation.run(shortfall), simulation)
        self._runs |= dict.fromkeys((j.key for j in journeys), run)
        if stations:
            self._stations = run.sample


def _mean_error(sample: Sample, journey: Journey) -> float:
    wait = sample.wait(journey)
    return float(wait.error / (wait.value + journey.service))


def _p99_error(sample: Sample, journey: Journey) -> float:
    found = sample.band(journey)[0].quantile(np.array(0.99))
    return float(found.error / (found.value + journey.floor + 1e-300))


def _methods(method: "str | Solver") -> tuple[str, "str | Solver"]:
    """The way to solve the network, and the solver for its Brownian model."""
    if isinstance(method, str):
        name = method.strip().lower()
        if name in METHODS:
            return name, "auto"
        if name.rpartition(":")[2] not in {n.rpartition(":")[2] for n in components("rbm-solver")}:
            raise unknown("method", method, {*METHODS, *components("rbm-solver")})
    return "auto", instance("rbm-solver", method)
