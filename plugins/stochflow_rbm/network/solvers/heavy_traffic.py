"""The heavy-traffic model of a multi-class network (Harrison and Nguyen's QNET)."""

import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.network.model.flows import Flows


def work_covariance(flows: Flows) -> np.ndarray:
    """Γ, the covariance per unit of time of the work that arrives for each pair of stations.

    Its three terms are the noise of the services, of the arrivals and of the routing.
    """
    work, onward = flows.work, flows.routing @ flows.work
    entries = flows.arrival_rate * flows.arrival_scv + flows.rate @ flows.routing
    return (
        np.diag(flows.per_station(flows.rate * flows.mean**2 * flows.scv))
        + work.T @ (entries[:, None] * work)
        - onward.T @ (flows.rate[:, None] * onward)
    )


def holding_shares(flows: Flows) -> np.ndarray:
    """Each class's share of its station's queue in heavy traffic. The lowest priority has all."""
    lowest = np.zeros(len(flows.servers), int)
    np.maximum.at(lowest, flows.station, flows.level)
    rates = flows.rate * (flows.level == lowest[flows.station])
    return rates / flows.per_station(rates)[flows.station]


def obstacle(flows: Flows) -> str | None:
    """Why the Brownian model and the decomposition do not describe a network, if they do not."""
    for k in np.flatnonzero(~flows.ordinary | (flows.discipline == "sharing")):
        return (
            f"station {flows.names[k]!r} has a capacity, patience, calls, sharing, users, "
            "breakdowns under preemption, or arrivals or servers that vary"
        )
    return None


def heavy_traffic(flows: Flows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """μ, Σ and R for the numbers of jobs at `flows.queues`.

    In heavy traffic each class holds its share of its station's queue. So R⁻¹ has as entry (k, j)
    the work that a job at j has yet to bring to k, counted in k's mean services τ_k, and
    μ = R (λ − servers/τ) and Σ = R τ⁻¹Γτ⁻¹ Rᵀ. With one class per station, R = I − Pᵀ.
    """
    queues, shares = flows.queues, holding_shares(flows)
    if reason := obstacle(flows):
        raise InputError(f"there is no heavy-traffic model, since {reason}")
    if not len(queues):
        raise InputError("every station is a pure delay, so there is no heavy-traffic model")
    tau = flows.service_mean[queues]
    ahead = np.array([flows.per_station(shares * flows.work[:, k])[queues] for k in queues])
    ahead /= tau[:, None]
    if np.linalg.cond(ahead * tau[:, None] / tau) > 1e12:
        raise InputError("the routes make the reflection matrix of this network singular")
    R = np.linalg.inv(ahead)
    R[abs(R) < 1e-13] = 0.0
    spread = work_covariance(flows)[np.ix_(queues, queues)] / np.outer(tau, tau)
    Sigma = R @ spread @ R.T
    Sigma[abs(Sigma) < 1e-13 * abs(R) @ abs(spread) @ abs(R).T] = 0.0
    surplus = flows.throughput[queues] - flows.servers[queues] / tau
    return R @ surplus, (Sigma + Sigma.T) / 2, R
