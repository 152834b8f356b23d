"""Waits from formulas: the Brownian model's view of the network, corrected for finite load."""

import warnings
from typing import TYPE_CHECKING

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning, StochflowError
from stochflow.transforms import Estimate
from stochflow_rbm.network import decomposition
from stochflow_rbm.network.brownian import heavy_traffic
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
    source: str
    wait: Estimate
    chance: np.ndarray
    correlation: np.ndarray


def decomposed(flows: Flows) -> Approximation:
    """The two-moment decomposition, in which all waits are independent."""
    wait, chance = decomposition.waits(flows, decomposition.arrival_scv(flows))
    estimate = Estimate(wait, _doubt(flows, wait, wait, 1.0))
    return Approximation(flows, "decomposition", estimate, chance, np.zeros((len(wait),) * 2))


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
        name, mean, covariance = _moments(noisy, method, budget, seed)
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
    return Approximation(flows, f"RBM ({name})", Estimate(wait, error), plain.chance, correlation)


def _moments(
    flows: Flows, method: "str | Solver", budget: float, seed: int
) -> tuple[str, Estimate, np.ndarray]:
    from stochflow_rbm.model import RBM

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AccuracyWarning)  # its error enters ours
        law = RBM(*heavy_traffic(flows)).stationary(
            method, rtol=0.05, budget=budget, seed=seed, assume_stable=True
        )
        return law.method, law.mean(), law.covariance().value


def _doubt(
    flows: Flows, wait: np.ndarray, other: np.ndarray, unsure: np.ndarray | float
) -> np.ndarray:
    error = wait * (0.1 + 2 * (1 - flows.load) + unsure) + abs(wait - other)
    error = error if surely_stable(flows) else error + np.inf
    return np.where(exact_stations(flows), 1e-9 * wait, error)
