"""Waits from formulas: the Brownian model's view of the network, corrected for finite load."""

import warnings
from typing import TYPE_CHECKING

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning, StochflowError
from stochflow.transforms import Estimate
from stochflow_rbm.network import decomposition
from stochflow_rbm.network.brownian import heavy_traffic, work_covariance
from stochflow_rbm.network.exactness import exact_stations, surely_stable
from stochflow_rbm.network.flows import Flows

if TYPE_CHECKING:
    from stochflow_rbm.solvers.base import Solver

MAX_DIMENSION = 30
LEAST_SCV = 0.1
"""The Brownian model gets at least this much noise, so that its covariance is regular."""


@attrs.frozen(eq=False)
class Approximation:
    """By station, the mean `wait` and the `chance` of one; and the `correlation` of two waits.

    The error of `wait` is what the formulas are known to need without a simulation.
    """

    flows: Flows
    wait: Estimate
    chance: np.ndarray
    correlation: np.ndarray


def decomposed(flows: Flows) -> Approximation:
    """The two-moment decomposition, in which all waits are independent."""
    arrival_scv = decomposition.arrival_scv(flows)
    wait, chance = decomposition.waits(flows, arrival_scv)
    # A bottleneck feels the long-run variability of its work, which the decomposition can miss.
    local = flows.busy * flows.service_mean * (arrival_scv + flows.service_scv)
    long_run = wait * work_covariance(flows).diagonal() / np.where(local > 0, local, np.inf)
    estimate = Estimate(wait, _doubt(flows, wait, long_run, 0.3))
    return Approximation(flows, estimate, chance, np.zeros((len(wait),) * 2))


def brownian(flows: Flows, method: "str | Solver", budget: float, seed: int) -> Approximation:
    """The decomposition, with each station's variability and all dependence from the RBM.

    A queue with SCVs that sum to v has E Z = v ρ / (2 (1 − ρ)) in heavy traffic. So the RBM's
    means tell the v that each station really feels, which replaces the decomposition's. Where no
    RBM exists, or none can be solved, the decomposition stands.
    """
    plain, queues = decomposed(flows), flows.queues
    exact = exact_stations(flows)
    if not 0 < len(queues) <= MAX_DIMENSION:
        return plain
    noisy = attrs.evolve(
        flows, scv=flows.scv.clip(LEAST_SCV), arrival_scv=flows.arrival_scv.clip(LEAST_SCV)
    )
    try:
        mean, covariance = _moments(noisy, method, budget, seed)
    except StochflowError:
        if method != "auto":
            raise
        return plain
    if not (mean.error < mean.value).all():
        return plain
    load = flows.load[queues]
    local = (decomposition.arrival_scv(noisy) + noisy.service_scv)[queues]
    factor, unsure = np.ones(len(exact)), np.zeros(len(exact))
    factor[queues] = 2 * (1 - load) * mean.value / (load * local)
    unsure[queues] = mean.error / mean.value
    wait = plain.wait.value * np.where(exact, 1.0, factor)

    # Queues hardly move during one job's stay only in heavy traffic; M/M/1 gives the factor ρ.
    spread = np.sqrt(covariance.diagonal().clip(1e-300) / load)
    correlation = np.zeros_like(plain.correlation)
    correlation[np.ix_(queues, queues)] = (covariance / np.outer(spread, spread)).clip(-1, 1)
    error = _doubt(flows, wait, plain.wait.value, unsure)
    return Approximation(flows, Estimate(wait, error), plain.chance, correlation)


def _moments(
    flows: Flows, method: "str | Solver", budget: float, seed: int
) -> tuple[Estimate, np.ndarray]:
    from stochflow_rbm.model import RBM

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)  # its error enters ours
        law = RBM(*heavy_traffic(flows)).stationary(
            method, rtol=0.05, budget=budget, seed=seed, assume_stable=True
        )
        return law.mean(), law.covariance().value


def _doubt(
    flows: Flows, wait: np.ndarray, other: np.ndarray, unsure: np.ndarray | float
) -> np.ndarray:
    """The error of a mean wait that no simulation has checked, fitted to generated networks.

    It grows as the load falls, and with the gap to an `other` approximation. At light load, two
    moments also miss the bursts of a gamma stream, which with SCV v cause waits of order ρ^(1/v).
    """
    if not surely_stable(flows):
        return np.where(exact_stations(flows), 1e-9 * wait, np.inf)
    queues, idle, bursts = flows.queues, 1 - flows.load, np.zeros(len(wait))
    burstiest = max(1.0, flows.service_scv.max(), flows.arrival_scv.max())
    servers = flows.servers[queues]
    crowded = decomposition.erlang_c(servers, flows.busy[queues]) ** (1 / burstiest)
    bursts[queues] = crowded * (flows.service_mean * (1 + flows.service_scv))[queues] / servers
    bursts *= 0.25 * max(burstiest, 3) * idle**2
    error = wait * (0.1 + 1.2 * idle + unsure) + abs(wait - other) + bursts
    return np.where(exact_stations(flows), 1e-9 * wait, error)
