"""The part of the compiled loop that gives jobs their servers. numba compiles it into `events`."""

import numpy as np

from stochflow_rbm.network.solvers.simulation.measuring import count_all
from stochflow_rbm.network.solvers.simulation.records import (
    HELD,
    IDLE,
    PREEMPTIVE,
    QUEUED,
    SERVED,
    SHARING,
    STARTED,
    WAIT,
    Agenda,
    State,
    Tally,
)
from stochflow_rbm.network.solvers.simulation.structures import (
    cancel,
    inlined,
    link,
    merge,
    schedule,
    signed,
    unlink,
    unsigned,
)


@inlined
def catch_up(state: State, k: int) -> None:
    """Credit the jobs at a sharing station with their service since its last change."""
    station, now = state.stations[k], state.clock[0].now
    if station.working:
        station.virtual += (now - station.updated) * min(1.0, station.servers / station.working)
    else:
        station.virtual = 0.0
    station.updated = now


@inlined
def retime(state: State, agenda: Agenda, k: int) -> None:
    """Set a sharing station's timer to the end of the next service, at its present pace."""
    station = state.stations[k]
    cancel(agenda, signed(station.timer))
    if station.working and station.servers:
        left = max(state.actors[station.top].work - station.virtual, 0.0)
        slowdown = max(1.0, station.working / station.servers)
        schedule(agenda, signed(station.timer), station.updated + left * slowdown)


@inlined
def start(classes: np.ndarray, state: State, agenda: Agenda, tally: Tally, actor: int) -> None:
    """Begin or resume a job's service."""
    job, now = state.actors[unsigned(actor)], state.clock[0].now
    kind = classes[unsigned(job.kind)]
    k = signed(kind.station)
    station = state.stations[k]
    state.totals[k, QUEUED] += now - job.since
    if job.fresh:
        state.totals[k, STARTED] += 1
        state.totals[k, WAIT] += now - job.arrived
        count_all(tally, state.clock, kind.waits, kind.stays, job.arrived)
    job.since, job.fresh = now, 0
    if station.discipline == SHARING:
        catch_up(state, k)
        state.totals[k, HELD] += job.work
        job.work, job.step, job.previous, job.next = station.virtual + job.work, IDLE, 0, 0
        station.top = merge(state.actors, signed(station.top), actor)
        station.working += 1
        retime(state, agenda, k)
        return
    job.holds, job.step = 1, SERVED
    station.busy += 1
    schedule(agenda, actor, now + job.work)
    if station.discipline == PREEMPTIVE:
        station.working += 1
        link(state.actors, actor, signed(station.line + station.levels + kind.level))


@inlined
def enqueue(state: State, k: int, actor: int, before: int) -> None:
    """Make a job wait."""
    station, job = state.stations[k], state.actors[unsigned(actor)]
    link(state.actors, actor, before)
    job.step = IDLE
    station.waiting += 1
    station.backlog += job.work


@inlined
def dequeue(state: State, k: int, actor: int) -> None:
    """End a job's wait."""
    station = state.stations[k]
    unlink(state.actors, actor)
    station.waiting -= 1
    station.backlog -= state.actors[unsigned(actor)].work


@inlined
def first_in_line(state: State, k: int) -> int:
    """The job with the highest priority that has waited longest. There must be one."""
    head = state.stations[k].line
    while state.actors[head].next == head:
        head += unsigned(1)
    return signed(state.actors[head].next)


@inlined
def preempt(state: State, agenda: Agenda, k: int, below: int) -> bool:
    """Send the latest job of the lowest priority in service back to the front of its line.

    Returns whether there was one whose level is after `below`.
    """
    station, now = state.stations[k], state.clock[0].now
    for level in range(signed(station.levels) - 1, below, -1):
        head = signed(station.line + station.levels) + level
        actor = signed(state.actors[head].previous)
        if actor != head:
            job = state.actors[actor]
            state.totals[k, HELD] += now - job.since
            job.work, job.since, job.holds = agenda.due[agenda.place[actor]] - now, now, 0
            cancel(agenda, actor)
            unlink(state.actors, actor)
            station.busy -= 1
            station.working -= 1
            enqueue(state, k, actor, signed(state.actors[head - station.levels].next))
            return True
    return False


@inlined
def restaff(state: State, agenda: Agenda, k: int) -> None:
    """Follow a change of the servers that are staffed or broken."""
    station = state.stations[k]
    if station.discipline == SHARING:
        catch_up(state, k)
    station.servers = max(station.staffed - station.broken, 0)
    if station.discipline == SHARING:
        retime(state, agenda, k)
