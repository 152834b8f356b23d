"""What can be said about a network's stability without running it."""

import numpy as np

from stochflow.errors import StochflowError
from stochflow_rbm.network.model.checks import ROUNDING
from stochflow_rbm.network.model.flows import Flows


class Unstable(StochflowError):
    """A simulation ran into a deadlock, or into queues that grow without bound."""


def one_mean(flows: Flows) -> np.ndarray:
    """The stations at which all classes have the same mean service."""
    gap = abs(flows.mean - flows.service_mean[flows.station])
    return ~flows.any_class(gap > ROUNDING * flows.mean)


def surely_stable(flows: Flows) -> bool:
    """Whether loads below one prove stability.

    No server may be held, no call repeated, and no loop may have a station with priorities or
    two mean services. See Bramson, Convergence to equilibria for fluid models of FIFO queueing
    networks (1996).
    """
    fair = one_mean(flows) & (flows.discipline == "fcfs") | (flows.discipline == "sharing")
    only_users = ~flows.any_class(~flows.closed)
    bounded = flows.sheds | only_users | (flows.load < 1) & (fair | ~flows.leads_to.diagonal())
    holds = flows.any_class(flows.calling) & np.isfinite(flows.servers) | flows.blocks
    leaves_work = flows.any_class(flows.calling) & flows.lossy.any()
    thinks = all(users.think.mean for users in flows.populations)
    return bool(bounded[flows.queues].all() and thinks and not (holds | leaves_work).any())


def open_to_storms(flows: Flows) -> list[str]:
    """The stations with unlimited queues that would be overloaded if every try timed out."""
    tries = flows.rate.copy()
    for kind in np.flatnonzero(flows.calling):
        for branch in (branch for group in flows.calls[kind] for branch in group):
            times = 1 + branch.retries * (branch.timeout < np.inf)
            tries[branch.kind] += tries[kind] * times - flows.rate[kind]
    load = flows.per_station(tries * flows.mean) / flows.servers
    return [
        flows.names[k]
        for k in np.flatnonzero((load >= 1) & (load > flows.load * (1 + ROUNDING)) & ~flows.sheds)
    ]
