"""Stations one at a time, from two moments (Whitt, The queueing network analyzer, 1983)."""

import numpy as np
from scipy import special

from stochflow_rbm.network.model.flows import Flows


def erlang_c(servers: np.ndarray, busy: np.ndarray) -> np.ndarray:
    """The probability of having to wait in an M/M/c queue with `busy` busy servers."""
    full = np.exp(special.xlogy(servers, busy) - busy - special.gammaln(servers + 1))
    return full / (full + (1 - busy / servers) * special.gammaincc(servers, busy))


def arrival_scv(flows: Flows) -> np.ndarray:
    """The SCV of the times between arrivals at each station, by QNA's linear equations.

    A pure delay of random length makes its stream more like Poisson's, the more jobs it holds.
    """
    used = flows.throughput > 0
    rate = np.where(used, flows.throughput, 1.0)
    mixed = flows.busy * flows.service_scv
    load = np.where(np.isinf(flows.servers), mixed / (1 + mixed), flows.load)
    transfers = flows.transfers.toarray()
    onward, source = transfers / rate[:, None], transfers / rate
    outside = flows.arrival_rate / rate[flows.station]
    streams = 1 / np.where(used, (source**2).sum(0) + flows.per_station(outside**2), 1.0)
    weight = 1 / (1 + 4 * (1 - load) ** 2 * (streams - 1))
    served = 1 + (np.maximum(flows.service_scv, 0.2) - 1) / np.sqrt(flows.servers)
    split = 1 - onward + onward * (load**2 * served)[:, None]
    constant = flows.per_station(outside * flows.arrival_scv) + (source * split).sum(0)
    passed = weight * source * onward * (1 - load**2)[:, None]
    scv = np.linalg.solve(np.eye(len(rate)) - passed.T, 1 + weight * (constant - 1))
    return np.where(flows.clockwork, 0.0, scv)


def waits(flows: Flows, arrival_scv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean wait, and the probability of a wait, at each station.

    The M/M/c values are scaled for the SCVs, with the corrections of Krämer and
    Langenbach-Belz. Both are exact for M/M/c and M/G/1.
    """
    queues = flows.queues
    c, rho, tau = flows.servers[queues], flows.load[queues], flows.service_mean[queues]
    ca, cs = arrival_scv[queues], flows.service_scv[queues]
    delayed = erlang_c(c, rho * c)
    smooth = np.exp(-2 * (1 - rho) * np.maximum(1 - ca, 0) ** 2 / (3 * rho * (ca + cs) + 1e-300))
    shape = np.where(
        ca <= 1,
        (1 + ca + rho * cs) / (1 + rho * (cs - 1) + rho**2 * (4 * ca + cs)),
        4 * rho / (ca + rho**2 * (4 * ca + cs) + 1e-300),
    )
    mean, chance = np.zeros((2, len(flows.servers)))
    mean[queues] = delayed * tau / (c * (1 - rho)) * (ca + cs) / 2 * smooth
    chance[queues] = delayed * np.clip(1 + (ca - 1) * (1 - rho) * shape, 0, 1 / rho)
    return mean, chance


def work_ahead(flows: Flows, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class, `values` summed over its station's higher priorities; and with its own."""
    sums = np.zeros((len(flows.servers), flows.level.max() + 2))
    np.add.at(sums, (flows.station, flows.level + 1), values)
    sums = sums.cumsum(1)
    return sums[flows.station, flows.level], sums[flows.station, flows.level + 1]


def by_priority(flows: Flows, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean wait, and its mean time in interruptions, by the formulas of Cobham.

    `residual` is each class's part of the mean work in service that an arrival finds. With σ⁻
    for the load of the higher priorities, and σ with its own, the wait is the work that the
    class cannot preempt over (1 − σ⁻)(1 − σ).
    """
    higher, with_own = work_ahead(flows, flows.rate * flows.mean / flows.servers[flows.station])
    preempts = flows.discipline[flows.station] == "preemptive"
    found = np.where(
        preempts, work_ahead(flows, residual)[1], flows.per_station(residual)[flows.station]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return found / ((1 - higher) * (1 - with_own)), preempts * flows.mean * higher / (
            1 - higher
        )
