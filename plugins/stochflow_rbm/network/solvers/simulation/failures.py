"""Finds the deadlocks and the growing queues in a run."""

import numpy as np
from scipy import sparse

from stochflow_rbm.network.model.flows import Flows, reachable
from stochflow_rbm.network.solvers.scales import scales
from stochflow_rbm.network.solvers.simulation import records
from stochflow_rbm.network.solvers.simulation.layout import Layout
from stochflow_rbm.network.solvers.stability import Unstable


def _listed(flows: Flows, stations: np.ndarray) -> str:
    names = [repr(flows.names[k]) for k in np.flatnonzero(stations)]
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return f"station{'s' * (len(names) > 1)} {', '.join(names[:10])}{more}"


def refuse_deadlock(layout: Layout) -> None:
    """A station is alive if anything there has a time to happen, or waits for one that is alive."""
    flows, actors, stations = layout.flows, layout.state.actors, layout.state.stations
    if not stations["at_door"].any():
        return
    timed, at = layout.agenda.place > 0, flows.station
    alive = (stations["working"] > 0) | (stations["present"] == 0)
    alive |= (stations["waiting"] > 0) & (stations["busy"] < stations["peak"])
    alive[at[actors["kind"][timed & (actors["kind"] >= 0)]]] = True
    blocked = actors[(actors["step"] == records.BLOCKED) & (actors["kind"] >= 0)]
    is_call = np.isin(actors["step"], [records.TRY, records.TRY_FAILED])
    is_call &= actors["ticket"] == actors["stamp"][actors["caller"]]
    callers = at[actors["kind"][actors["caller"][is_call]]]
    alive[callers[timed[is_call]]] = True
    callees = layout.rules.branches["kind"][actors["target"][is_call]]
    waiters, awaited = np.r_[at[blocked["kind"]], callers], at[np.r_[blocked["target"], callees]]
    wakes = sparse.csr_array((np.ones(len(waiters)), (awaited, waiters)), (len(alive),) * 2)
    stuck = ~reachable(wakes, alive) & np.isin(np.arange(len(alive)), awaited)
    if stuck.any():
        raise Unstable(
            f"the network runs into a deadlock: the jobs at {_listed(flows, stuck)} hold their "
            'servers while they wait for room at each other. Set when_full = "reject" at one of '
            "them, or raise its capacity"
        )


def refuse_growth(flows: Flows, crowd: np.ndarray, times_expected: float) -> None:
    """Refuse a run in which `crowd` [batch, station] has risen to many times what is expected."""
    if len(crowd) < 4:
        return
    users = sum(population.size for population in flows.populations)
    limit = times_expected * (1 + flows.throughput * scales(flows).wait) + 3 * (flows.busy + users)
    parts = np.array_split(crowd * ~flows.sheds, 4)
    growing = _rises(parts, limit)
    # The jobs may also swing from one station to another, in ever larger waves.
    if _rises([part.sum(1) for part in parts], limit[~flows.sheds].sum()) and not growing.any():
        growing = np.concatenate(parts[2:]).max(0) > limit
    if growing.any():
        raise Unstable(
            f"the network appears to be unstable: the jobs at {_listed(flows, growing)} keep "
            f"growing, to {crowd[-1, growing].sum():,.0f}. {_cause(flows, growing)}"
        )


def _rises(parts: list[np.ndarray], limit: np.ndarray) -> np.ndarray:
    first, _, third, last = (part.mean(0) for part in parts)
    return (last > 2 * first) & (last > third) & (parts[-1].min(0) > limit)


def _cause(flows: Flows, growing: np.ndarray) -> str:
    retries = flows.any_class([any(b.retries for group in c for b in group) for c in flows.calls])
    if (retries := retries & flows.upstream(growing)).any():
        return (
            f"The retries of {_listed(flows, retries)} can make a storm that never settles, since "
            "the work of a try that timed out is still done. Lower the retries, raise the timeout, "
            "add servers, or give the called station a capacity or patience"
        )
    holds = flows.any_class(flows.calling | (flows.routing @ flows.blocks[flows.station] > 0))
    if (holds & growing).any():
        return (
            "A server is held while its job calls or is blocked, waits included; add servers there "
            "or where the jobs go, or lower the arrival rates"
        )
    if (flows.load[growing] >= 1).any():
        return (
            "More work gets there than the servers can do; add servers, or lower the arrival rates"
        )
    return (
        "Below load 1 this can happen when jobs return to a station with priorities or very "
        "different service times; add servers there, or lower the arrival rates"
    )
