"""Which answers of the formulas are theorems."""

import numpy as np

from stochflow_rbm.network.flows import ROUNDING, Flows, reachable
from stochflow_rbm.network.journeys import Journey


def _one_mean(flows: Flows) -> np.ndarray:
    differs = abs(flows.mean / flows.service_mean[flows.station] - 1) > ROUNDING
    return flows.per_station(differs) == 0


def surely_stable(flows: Flows) -> bool:
    """Whether loads below one prove stability: no loop has a station with two mean services.

    See Bramson, Convergence to equilibria for fluid models of FIFO queueing networks (1996).
    """
    return bool((_one_mean(flows) | ~flows.leads_to.diagonal())[flows.queues].all())


def exact_stations(flows: Flows) -> np.ndarray:
    """A mask of the stations whose wait has a known law.

    Product form holds where all stations so far have Poisson arrivals from outside, and are
    pure delays or exponential with one mean (Kelly). What leaves such a part is Poisson again,
    so a single server behind it is an M/G/1 queue. Where nothing is random, no job waits.
    """
    delay = flows.load == 0
    poisson = flows.per_station((flows.arrival_rate > 0) & (flows.arrival_scv != 1)) == 0
    exponential = _one_mean(flows) & (flows.per_station(flows.scv != 1) == 0)
    plain = poisson & (exponential | delay)
    poisson_input = poisson & ~flows.leads_to[~plain].any(0)
    return delay | flows.clockwork | poisson_input & (exponential | (flows.servers == 1))


def has_exact_law(journey: Journey) -> bool:
    """Whether the visits of a journey take independent times, each with a known law.

    That is so on paths where no job can overtake another: single servers between the first queue
    and the last, and no detour that rejoins the path (Walrand and Varaiya 1980; Burke 1972).
    """
    flows, station = journey.flows, journey.station
    queued = ((flows.load > 0) & ~flows.clockwork)[station]
    # Constant services that differ from path to path put jumps in the law, which invert badly.
    if any(excess.any() for excess in journey.excess):
        return False
    if not has_exact_mean(journey):
        return False
    if len(journey.stations) == 1 or not queued.any():
        return True
    if flows.leads_to.diagonal()[station].any():
        return False
    past_a_queue = journey.moves.T @ reachable(journey.moves, queued) > 0
    before_a_queue = journey.moves @ reachable(journey.moves.T, queued) > 0
    constant_delay = (flows.load == 0) & (flows.service_scv < ROUNDING**2)
    keeps_order = (flows.servers == 1) | constant_delay
    arrives = (flows.leads_to | np.eye(len(flows.load), dtype=bool))[:, station[queued]]
    ways = (flows.transfers[station[queued | past_a_queue]] > 0) @ arrives.astype(int)
    return bool(keeps_order[station[past_a_queue & before_a_queue]].all() and ways.max() <= 1)


def has_exact_mean(journey: Journey) -> bool:
    """Whether every mean wait is known. By the arrival theorem it is the same on every route."""
    return bool(exact_stations(journey.flows)[journey.station].all())
