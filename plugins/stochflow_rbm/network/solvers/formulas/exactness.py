"""Where the theorems of queueing theory apply."""

import functools

import numpy as np

from stochflow_rbm.network.model.checks import ROUNDING
from stochflow_rbm.network.model.flows import Flows, reachable
from stochflow_rbm.network.model.journeys import Journey
from stochflow_rbm.network.model.traffic import Renewal
from stochflow_rbm.network.solvers.stability import one_mean


def exponential(flows: Flows) -> np.ndarray:
    """The stations that serve all jobs in order of arrival, with one exponential time."""
    other = flows.any_class([not time.memoryless for time in flows.completions])
    return one_mean(flows) & ~other & (flows.discipline == "fcfs")


def product_form(flows: Flows) -> np.ndarray:
    """The stations whose kind of service allows product form (Baskett et al. 1975; Kelly)."""
    return exponential(flows) | np.isinf(flows.servers) | (flows.discipline == "sharing")


@functools.lru_cache(maxsize=8)
def poisson_input(flows: Flows) -> np.ndarray:
    """The stations that behave as if their arrivals were Poisson.

    That is so where the streams from outside are, and all stations so far have product form.
    """
    poisson = ~flows.entered_by(lambda t: not (isinstance(t, Renewal) and t.law.memoryless))
    poisson &= ~flows.any_class(flows.closed | flows.called | flows.calling)
    poisson &= ~(flows.has_shifts | flows.loses_servers)
    plain = poisson & flows.ordinary & product_form(flows)
    return poisson & ~flows.leads_to[~plain].any(0)


def waits_have_a_transform(journey: Journey) -> bool:
    """Whether every wait on a journey is nil, or that of an M/M/c or an M/G/1 queue."""
    flows = journey.flows
    transforms = ~flows.any_class([not time.decay for time in flows.completions])
    single = (flows.servers == 1) & (flows.discipline == "fcfs") & transforms
    known = flows.ordinary & poisson_input(flows) & (exponential(flows) | single)
    free = np.isinf(flows.servers) & ~flows.any_class(flows.calling) | flows.clockwork
    return bool((known | free)[journey.station].all())


def has_independent_visits(journey: Journey) -> bool:
    """Whether the visits of a journey take independent times.

    That is so on paths where no job can overtake another: single servers between the first queue
    and the last, and no detour that rejoins the path (Walrand and Varaiya 1980; Burke 1972).
    """
    flows, station = journey.flows, journey.station
    queued = ((flows.load > 0) & ~flows.clockwork)[station]
    if not journey.moves.nnz or not queued.any():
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
