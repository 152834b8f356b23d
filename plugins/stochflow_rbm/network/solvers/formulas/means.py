"""The exact means of each class of jobs."""

from typing import NamedTuple

import numpy as np

from stochflow_rbm.network.model.flows import Flows, reachable
from stochflow_rbm.network.solvers import decomposition
from stochflow_rbm.network.solvers.formulas import closed
from stochflow_rbm.network.solvers.formulas.birth_death import BirthDeath
from stochflow_rbm.network.solvers.formulas.exactness import exponential, poisson_input


class Means(NamedTuple):
    """By class, with NaN where no theorem applies.

    Visits are asked for at `rate`. The share `lost` leaves unserved, and they spend the time
    `queued` in the queue on average. Those who are served `wait` until their service starts, are
    then `held` in service, and `stay` for both and any interruptions.
    """

    rate: np.ndarray
    lost: np.ndarray
    queued: np.ndarray
    wait: np.ndarray
    held: np.ndarray
    stay: np.ndarray


def exact_means(flows: Flows, chains: dict[int, BirthDeath]) -> Means:
    """All that is known. By the arrival theorem, a class's means hold on every route."""
    at, shared = flows.station, (flows.discipline == "sharing")[flows.station]
    if closed.applies(flows):
        ratio, present = closed.solve(flows)
        stay = flows.mean * np.maximum(present[at] / (ratio * flows.busy[at]), 1)
        wait = np.where(
            shared | (flows.servers[at] >= flows.populations[0].size), 0.0, stay - flows.mean
        )
        return Means(ratio * flows.rate, np.zeros(len(at)), wait, wait, stay - wait, stay)

    wait, interrupted = _open_waits(flows)
    held = flows.mean + np.where(shared, wait, 0.0)
    may_be_held = flows.calling | (flows.routing @ flows.blocks[at] > 0) | flows.loses_servers[at]
    held[may_be_held] = np.nan
    wait[shared & ~(flows.loses_servers | flows.has_shifts | flows.blocks)[at]] = 0.0
    queued, lost = wait + interrupted, np.where(flows.sheds[at], np.nan, 0.0)
    for k, chain in chains.items():
        here = at == k
        wait[here], queued[here], lost[here], interrupted[here] = (
            chain.wait,
            chain.waiting / chain.rate,
            chain.lost,
            0.0,
        )
        held[here] = flows.mean[here]
    # A rate is in doubt after any loss, and wherever a call can be repeated or left out.
    doubtful = (
        reachable(flows.call_counts.T, flows.lossy[at]) if flows.lossy.any() else flows.lossy[at]
    )
    after_loss = reachable(flows.moves, flows.moves.T @ doubtful > 0)
    rate = np.where(after_loss | flows.closed, np.nan, flows.rate)
    return Means(rate, lost, queued, wait, held, wait + interrupted + held)


def _open_waits(flows: Flows) -> tuple[np.ndarray, np.ndarray]:
    """Erlang C, and with one server Pollaczek–Khinchine and Cobham. Also the interruptions.

    Under sharing it is the time by which the other jobs lengthen a service, for any distribution.
    """
    at, wait = flows.station, np.full(len(flows.station), np.nan)
    known = flows.ordinary & poisson_input(flows) & (flows.load > 0)
    erlang = known & (exponential(flows) | (flows.discipline == "sharing"))
    servers, busy, stretch = flows.servers[erlang], flows.busy[erlang], np.zeros(len(known))
    stretch[erlang] = decomposition.erlang_c(servers, busy) / (servers - busy)
    wait[erlang[at]] = (flows.mean * stretch[at])[erlang[at]]

    single = (known & ~erlang & (flows.servers == 1))[at]
    squares = np.array([time.mean**2 * (1 + time.scv) for time in flows.completions])
    ranked, interrupted = decomposition.by_priority(flows, flows.rate * squares / 2)
    wait[single] = ranked[single]
    wait[(np.isinf(flows.servers) | flows.clockwork)[at]] = 0.0
    return wait, np.where(single, interrupted, 0.0)
