"""Rough times by station. They size a simulation and its error bars, and are never an answer."""

import functools
from typing import NamedTuple

import numpy as np

from stochflow_rbm.network.model.flows import INFINITE_SCV, Flows
from stochflow_rbm.network.model.journeys import Journey
from stochflow_rbm.network.solvers import decomposition
from stochflow_rbm.network.solvers.heavy_traffic import obstacle, work_covariance

LEAST_SLACK = 0.05
"""The idle share of the servers that is assumed where the load on offer overstates the real one."""


class Scales(NamedTuple):
    """By station: the `chance` of a wait, and its length for a job that has one (`delay`).

    `relaxation` is the time in which the queue forgets its length, and `longest` the span of a
    long service or think time. `slack` counts the idle servers, and `room` bounds the queue.
    """

    chance: np.ndarray
    delay: np.ndarray
    relaxation: np.ndarray
    longest: np.ndarray
    slack: np.ndarray
    room: np.ndarray

    @property
    def wait(self) -> np.ndarray:
        """The mean wait."""
        return self.chance * self.delay

    @property
    def memory(self) -> np.ndarray:
        """The time in which each station forgets its state."""
        return self.relaxation + self.longest


@functools.lru_cache(maxsize=8)
def scales(flows: Flows) -> Scales:
    """The scales of the Brownian model, with the larger of the short- and long-run variance."""
    queues, size = flows.queues, len(flows.servers)
    smoothness = np.ones(size) if obstacle(flows) else decomposition.arrival_scv(flows)
    local = flows.throughput * flows.service_mean**2 * (smoothness + flows.service_scv)
    variance = np.maximum(local, work_covariance(flows).diagonal())

    slack = abs(flows.servers - flows.busy)
    overstated = (flows.sure_busy < 0.999 * flows.busy) & ~flows.sheds
    slack = np.maximum(slack, np.where(overstated, LEAST_SLACK, 1e-15) * flows.servers)
    room, step = _room(flows), flows.service_mean / flows.servers
    chance, delay, relaxation = np.zeros((3, size))
    servers, busy, spare = flows.servers[queues], flows.busy[queues], slack[queues]
    peakedness = np.maximum(variance[queues] / (2 * busy * flows.service_mean[queues]), 1)
    chance[queues] = decomposition.erlang_c(servers, np.minimum(busy, servers * (1 - 1e-12))) ** (
        1 / peakedness
    )
    full = room[queues] * step[queues]
    delay[queues] = np.where(
        flows.sheds[queues] & (busy > servers),
        full,
        np.minimum(variance[queues] / (2 * spare * busy), full),
    )
    # A bounded queue forgets at the latest when it has diffused across its room.
    relaxation[queues] = np.minimum(2 * variance[queues] / spare**2, room[queues] * full)
    for k in np.flatnonzero(flows.impatient):
        relaxation[k] = min(relaxation[k], 3 * flows.stations[k].patience.mean)
    relaxation += np.where(np.isfinite(room), room, 0) * step
    return Scales(chance, delay, relaxation + _arrival_memory(flows), _longest(flows), slack, room)


def _room(flows: Flows) -> np.ndarray:
    """The most jobs that can pile up. Those at a blocking station pile up before it."""
    room = np.where(flows.sheds & ~flows.blocks, flows.capacity, np.inf)
    users = sum(population.size for population in flows.populations)
    room = np.where(flows.any_class(~flows.closed), room, np.minimum(room, users))
    for k in np.flatnonzero(flows.impatient):
        room[k] = min(room[k], 1 + 3 * flows.stations[k].patience.mean * flows.throughput[k])
    return room


def _longest(flows: Flows) -> np.ndarray:
    longest = np.zeros(len(flows.servers))
    np.maximum.at(longest, flows.station, flows.mean * np.maximum(flows.scv, 1))
    for kind, _, think in flows.populations:
        longest[flows.station[kind]] += think.mean * np.clip(think.scv, 1, INFINITE_SCV)
    return longest


def _arrival_memory(flows: Flows) -> np.ndarray:
    """The memory of the bursts that reach each station, and of loops that batches do not follow."""
    memory, loop = np.zeros(len(flows.servers)), loop_length(flows)
    for kind, traffic in flows.sources:
        out_of_step = (
            traffic.length and abs(loop / traffic.length - round(loop / traffic.length)) > 1e-9
        )
        own = traffic.memory + traffic.length * bool(out_of_step)
        if own:
            reached = flows.downstream(np.arange(len(memory)) == flows.station[kind])
            memory[reached] = np.maximum(memory[reached], own)
    return memory


def loop_length(flows: Flows) -> float:
    """The length of the cycle, or else of the longest trace, or 0."""
    if flows.periods:
        return flows.periods[0] * flows.periods[1]
    return max((traffic.length for _, traffic in flows.sources), default=0.0)


def typical(journey: Journey) -> float:
    """The rough size of a journey's time. For a wait it is never far below one service."""
    flows, visits = journey.flows, journey.station_visits
    services = flows.service_mean @ visits if journey.span.is_wait else journey.service
    return float(services + visits @ scales(flows).wait) or 1.0
