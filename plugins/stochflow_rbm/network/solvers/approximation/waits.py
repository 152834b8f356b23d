"""Waits from formulas: the Brownian model's view of the network, corrected for finite load."""

import warnings
from typing import TYPE_CHECKING

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning, StochflowError
from stochflow.transforms import Estimate
from stochflow_rbm.network.model.distributions.families import with_moments
from stochflow_rbm.network.model.flows import Flows, Source
from stochflow_rbm.network.model.traffic import Renewal
from stochflow_rbm.network.solvers import decomposition
from stochflow_rbm.network.solvers.formulas.exactness import exponential, poisson_input
from stochflow_rbm.network.solvers.heavy_traffic import (
    heavy_traffic,
    holding_shares,
    work_covariance,
)
from stochflow_rbm.network.solvers.stability import surely_stable
from stochflow_rbm.network.solvers.transform import Waits

if TYPE_CHECKING:
    from stochflow_rbm.solvers.base import Solver

MAX_DIMENSION = 30
LEAST_SCV = 0.1
"""The Brownian model gets at least this much noise, so that its covariance is regular."""
PRIORITY_DOUBT = 0.5
"""The relative error of dividing a station's wait among its priorities as in M/G/1."""


@attrs.frozen(eq=False)
class Approximation:
    """By station, the mean `wait` in order of arrival, the `chance` of one, and the `correlation`
    of two. The error of `wait` is what the formulas are known to need without a simulation.
    """

    flows: Flows
    wait: Estimate
    chance: np.ndarray
    correlation: np.ndarray | None = None

    def by_class(self, *, interruptions: bool) -> Estimate:
        """Each class's mean wait, and if wanted its time in interruptions too."""
        flows, at = self.flows, self.flows.station
        squares = flows.rate * flows.mean**2 * (1 + flows.scv)
        parts = squares / flows.per_station(squares)[at] * (1 - flows.load[at])
        factor, interrupted = decomposition.by_priority(flows, parts)
        crowded = self.chance[at] / np.maximum(flows.load[at], 1e-300)
        value = factor * self.wait.value[at] + interruptions * interrupted * crowded
        ranked = (flows.discipline != "fcfs") & ~_exact(flows)
        return Estimate(value, factor * self.wait.error[at] + PRIORITY_DOUBT * ranked[at] * value)

    def waits(self, *, interruptions: bool) -> Waits:
        """What the transform of a latency needs."""
        return Waits(
            self.by_class(interruptions=interruptions).value, self.chance, self.correlation
        )


def _exact(flows: Flows) -> np.ndarray:
    """The stations at which the decomposition gives the true mean wait."""
    known = poisson_input(flows) & (exponential(flows) | (flows.servers == 1))
    return known | flows.clockwork | (flows.load == 0)


def decomposed(flows: Flows) -> Approximation:
    """The two-moment decomposition, in which all waits are independent."""
    arrival_scv = decomposition.arrival_scv(flows)
    wait, chance = decomposition.waits(flows, arrival_scv)
    # A bottleneck feels the long-run variability of its work, which the decomposition can miss.
    local = flows.busy * flows.service_mean * (arrival_scv + flows.service_scv)
    long_run = wait * work_covariance(flows).diagonal() / np.where(local > 0, local, np.inf)
    return Approximation(flows, Estimate(wait, _doubt(flows, wait, long_run, 0.3)), chance)


def brownian(flows: Flows, method: "str | Solver", seconds: float, seed: int) -> Approximation:
    """The decomposition, with each station's variability and all dependence from the RBM.

    A queue with SCVs that sum to v has E Z = v ρ / (2 (1 − ρ)) in heavy traffic. So the RBM's
    means tell the v that each station really feels, which replaces the decomposition's. Where no
    RBM exists, or none can be solved, the decomposition stands.
    """
    from stochflow_rbm.network.solvers.approximation.rbm import moments

    plain, queues, noisy = decomposed(flows), flows.queues, _noisy(flows)
    if not 0 < len(queues) <= MAX_DIMENSION:
        return plain
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AccuracyWarning)  # its error enters ours
            mean, covariance = moments(*heavy_traffic(noisy), method, seconds, seed)
    except (StochflowError, np.linalg.LinAlgError):
        if method != "auto":
            raise
        return plain
    if not (mean.error < mean.value).all():
        return plain
    load = flows.load[queues]
    local = (decomposition.arrival_scv(noisy) + noisy.service_scv)[queues]
    # Z counts the jobs of the lowest priority. Their work is what all would share without one.
    size = (
        flows.per_station(holding_shares(flows) * flows.mean)[queues] / flows.service_mean[queues]
    )
    factor, unsure = np.ones(len(flows.load)), np.zeros(len(flows.load))
    factor[queues] = 2 * (1 - load) * mean.value * size / (load * local)
    unsure[queues] = mean.error / mean.value
    wait = plain.wait.value * np.where(_exact(flows), 1.0, factor)

    # Queues hardly move during one job's stay only in heavy traffic; M/M/1 gives the factor ρ.
    spread = np.sqrt(covariance.diagonal().clip(1e-300) / load)
    correlation = np.zeros((len(wait),) * 2)
    correlation[np.ix_(queues, queues)] = (covariance / np.outer(spread, spread)).clip(-1, 1)
    error = _doubt(flows, wait, plain.wait.value, unsure)
    return Approximation(flows, Estimate(wait, error), plain.chance, correlation)


def _noisy(flows: Flows) -> Flows:
    """Flows with the same means, and no SCV below `LEAST_SCV`."""
    scvs, gap_scvs = flows.scv.clip(LEAST_SCV), flows.arrival_scv.clip(LEAST_SCV)
    return attrs.evolve(
        flows,
        stations=tuple(attrs.evolve(station, breakdowns=None) for station in flows.stations),
        services=tuple(map(with_moments, flows.mean, scvs)),
        sources=tuple(
            Source(c, Renewal(with_moments(1 / t.rate, gap_scvs[c]))) for c, t in flows.sources
        ),
    )


def _doubt(
    flows: Flows, wait: np.ndarray, other: np.ndarray, unsure: np.ndarray | float
) -> np.ndarray:
    """The error of a mean wait that no simulation has checked, fitted to generated networks.

    It grows as the load falls, and with the gap to an `other` approximation. At light load, two
    moments also miss the bursts of a gamma stream, which with SCV v cause waits of order ρ^(1/v).
    """
    if np.inf in [time.scv for time in flows.completions] + [t.scv for _, t in flows.sources]:
        return np.where(flows.load == 0, 0.0, np.inf)
    if not surely_stable(flows):
        return np.where(_exact(flows), 1e-9 * wait, np.inf)
    queues, idle, bursts = flows.queues, 1 - flows.load, np.zeros(len(wait))
    burstiest = max(1.0, flows.service_scv.max(), flows.arrival_scv.max())
    servers = flows.servers[queues]
    crowded = decomposition.erlang_c(servers, flows.busy[queues]) ** (1 / burstiest)
    bursts[queues] = crowded * (flows.service_mean * (1 + flows.service_scv))[queues] / servers
    bursts *= 0.25 * max(burstiest, 3) * idle**2
    error = wait * (0.1 + 1.2 * idle + unsure) + abs(wait - other) + bursts
    return np.where(_exact(flows), 1e-9 * wait, error)
