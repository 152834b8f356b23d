"""The compiled loop of the discrete-event simulation.

It draws no random numbers of its own, but reads them from tapes, so any distribution will do. A
job's way from one service to the next is a fixed order of steps, and an event enters it at one:

    SERVED → PROCEED (make calls, or choose the next class) → ASK (for a place there)
           → LEAVE (free the server and the place) → enter the next station, or the outside

A step that must wait ends the event. Whatever ends the wait schedules the job for that instant.
"""

from stochflow.jit import cached
from stochflow_rbm.network.solvers.simulation.calling import attempt, begin, fan_out, report_back
from stochflow_rbm.network.solvers.simulation.measuring import count_all, count_runs, miss_all
from stochflow_rbm.network.solvers.simulation.records import (
    ARRIVAL,
    ASK,
    ASKED,
    BLOCKED,
    DONE,
    GIVE_UP,
    HELD,
    IDLE,
    IMPATIENT,
    LEAVE,
    LOST,
    POWERS,
    PREEMPTIVE,
    PROCEED,
    QUEUED,
    REPAIRED,
    SERVED,
    SHARED,
    SHED,
    SHIFT,
    SLICE,
    STAY,
    THOUGHT,
    TRY,
    TRY_FAILED,
    VACANT,
    Agenda,
    Controls,
    History,
    Rules,
    State,
    Tally,
    Tapes,
)
from stochflow_rbm.network.solvers.simulation.serving import (
    catch_up,
    dequeue,
    enqueue,
    first_in_line,
    preempt,
    restaff,
    retime,
    start,
)
from stochflow_rbm.network.solvers.simulation.structures import (
    cancel,
    draw,
    give_back,
    inlined,
    link,
    merge,
    remove,
    schedule,
    signed,
    take,
    unlink,
    unsigned,
)

HIGHEST_LEVEL = 6.0


@inlined
def _change_servers(rules: Rules, state: State, agenda: Agenda, tapes: Tapes, actor: int) -> None:
    """A new shift, a repair, or a failure. Failures are thinned from the rate of all servers."""
    timer, now = state.actors[actor], state.clock[0].now
    k = signed(timer.target)
    station = state.stations[k]
    if timer.step == REPAIRED:
        station.broken -= 1
        give_back(state, actor)
    elif timer.step == SHIFT:
        timer.stage = (timer.stage + 1) % station.periods
        station.staffed = rules.shifts[station.shifts + timer.stage]
        schedule(agenda, actor, now + station.every)
    else:
        schedule(agenda, actor, now + draw(tapes, state.clock, station.failures))
        if draw(tapes, state.clock, unsigned(0)) * station.peak < min(
            station.working, station.servers
        ):
            station.broken += 1
            repair = take(state)
            state.actors[repair].step, state.actors[repair].target = REPAIRED, k
            schedule(agenda, repair, now + draw(tapes, state.clock, station.repairs))
            if station.discipline == PREEMPTIVE:
                preempt(state, agenda, k, signed(-1))
    restaff(state, agenda, k)


@inlined
def _shed(
    rules: Rules, state: State, tally: Tally, actor: int, number: int, arrived: float
) -> None:
    """A job leaves the station of this class unserved."""
    kind = rules.classes[number]
    state.totals[kind.station, SHED] += 1
    miss_all(tally, state.clock, kind.waits, kind.stays, arrived)
    state.actors[actor].target = LOST


@inlined
def _other_event(
    rules: Rules, state: State, agenda: Agenda, tapes: Tapes, tally: Tally, actor: int
) -> tuple[int, int, int]:
    """Returns the job that goes on, its step, and the station that may have a server to give."""
    record = state.actors[actor]
    step, k = record.step, signed(record.target)
    if step == SHARED:
        station = state.stations[k]
        catch_up(state, k)
        actor = signed(station.top)
        job = state.actors[actor]
        station.top = merge(state.actors, signed(job.previous), signed(job.next))
        station.working -= 1
        retime(state, agenda, k)
        return actor, SERVED, -1
    if step == THOUGHT:
        begin(state, actor, signed(record.origin), signed(record.origin), signed(0))
        return actor, ASK, -1
    if step == IMPATIENT:
        k = signed(rules.classes[record.kind].station)
        dequeue(state, k, actor)
        state.totals[k, QUEUED] += state.clock[0].now - record.since
        _shed(rules, state, tally, actor, signed(record.kind), record.arrived)
        return actor, LEAVE, -1
    if step == GIVE_UP:
        record.target = LOST
        return actor, LEAVE, -1
    if step in (TRY, TRY_FAILED):
        actor = attempt(rules, state, agenda, actor)
        return actor, ASK if actor else IDLE, -1
    _change_servers(rules, state, agenda, tapes, actor)
    return actor, IDLE, k


@inlined
def _arrive(
    rules: Rules, state: State, agenda: Agenda, tapes: Tapes, controls: Controls, source: int
) -> int:
    """A job from outside, and the time of the next one."""
    number = unsigned(state.actors[unsigned(source)].target)
    kind = rules.classes[number]
    gap = draw(tapes, state.clock, kind.gaps)
    schedule(agenda, source, state.clock[0].now + gap)
    if kind.rate:
        for i in range(len(controls.stations)):
            controls.noise[i] += (1 - gap * kind.rate) * controls.work[number, i]
    actor = take(state)
    begin(state, actor, signed(number), signed(number), signed(0))
    return actor


@inlined
def _next_class(rules: Rules, state: State, tapes: Tapes, controls: Controls, number: int) -> int:
    """The class of a job's next visit, or DONE."""
    kind = rules.classes[number]
    move, count = signed(kind.moves), signed(kind.last_move) - signed(kind.moves) + 1
    if count == 1:
        return signed(rules.move_to[move])
    u = draw(tapes, state.clock, unsigned(0))
    while count > 1:
        half = count >> 1
        move += half * (u >= rules.move_below[unsigned(move + half - 1)])
        count -= half
    target = signed(rules.move_to[unsigned(move)])
    for i in range(len(controls.stations)):
        controls.noise[i] += controls.work[target, i] - controls.onward[number, i]
    return target


@inlined
def _ask(rules: Rules, state: State, tally: Tally, actor: int) -> int:
    """Take a place at the next station, wait at its door, or be rejected. Returns the next step."""
    job = state.actors[unsigned(actor)]
    kind = rules.classes[unsigned(job.target)]
    station = state.stations[kind.station]
    state.totals[kind.station, ASKED] += 1
    if station.present < station.capacity or (
        job.kind >= 0 and rules.classes[job.kind].station == kind.station
    ):
        station.present += 1
        return LEAVE
    if station.blocks and (job.kind >= 0 or job.origin < 0 or kind.closed):
        link(state.actors, actor, signed(station.door))
        station.at_door += 1
        job.step = BLOCKED
        return IDLE
    _shed(rules, state, tally, actor, signed(job.target), state.clock[0].now)
    return LEAVE


@inlined
def _leave(rules: Rules, state: State, agenda: Agenda, actor: int) -> int:
    """Free a job's server and its place, and let in the first at the door. Returns the station."""
    job, now = state.actors[unsigned(actor)], state.clock[0].now
    k = signed(rules.classes[unsigned(job.kind)].station)
    station = state.stations[k]
    station.present -= 1
    station.busy -= job.holds
    state.totals[k, STAY] += now - job.arrived
    state.totals[k, HELD] += (now - job.since) * job.holds
    job.arrived, job.holds = now, 0
    if station.at_door and station.present < station.capacity:
        first = signed(state.actors[station.door].next)
        unlink(state.actors, first)
        station.at_door -= 1
        station.present += 1
        state.actors[first].step = LEAVE
        schedule(agenda, first, now)
    return k


@inlined
def _enter(
    rules: Rules,
    state: State,
    agenda: Agenda,
    tapes: Tapes,
    tally: Tally,
    controls: Controls,
    actor: int,
) -> None:
    """Bring a job into the place that it has taken, to be served or to wait."""
    job = state.actors[unsigned(actor)]
    kind = rules.classes[unsigned(job.target)]
    k = signed(kind.station)
    station = state.stations[k]
    job.kind, job.since, job.fresh = job.target, job.arrived, 1
    job.work = draw(tapes, state.clock, kind.service)
    controls.noise[kind.control] += job.work - kind.mean
    depth = state.recent.shape[1]
    if depth:
        state.recent[actor, job.visits & (depth - 1), 0] = k
        state.recent[actor, job.visits & (depth - 1), 1] = job.arrived
        job.visits += 1
    if station.busy < station.servers or (
        station.discipline == PREEMPTIVE and preempt(state, agenda, k, signed(kind.level))
    ):
        start(rules.classes, state, agenda, tally, actor)
        return
    enqueue(state, k, actor, signed(station.line + kind.level))
    if station.patience:
        job.step = IMPATIENT
        schedule(
            agenda,
            actor,
            state.clock[0].now + draw(tapes, state.clock, unsigned(station.patience)),
        )


@inlined
def _finish(
    rules: Rules, state: State, agenda: Agenda, tapes: Tapes, tally: Tally, actor: int
) -> None:
    """A job is done or lost. It returns to its caller, starts to think, or is gone."""
    job = state.actors[unsigned(actor)]
    if job.origin >= 0:
        kind = rules.classes[unsigned(job.origin)]
        if job.target == DONE:
            count_all(tally, state.clock, kind.stays, kind.runs, job.born)
        else:
            miss_all(tally, state.clock, kind.stays, kind.runs, job.born)
        if kind.closed:
            job.step, job.kind = THOUGHT, -1
            schedule(agenda, actor, state.clock[0].now + draw(tapes, state.clock, kind.gaps))
            return
    elif job.caller:
        report_back(state, agenda, signed(job.caller), job.target == DONE)
    give_back(state, actor)


@inlined
def _event(
    rules: Rules, state: State, agenda: Agenda, tapes: Tapes, tally: Tally, controls: Controls
) -> None:
    """Run the event that is due first."""
    actor, freed = signed(agenda.who[1]), signed(-1)
    state.clock[0].now, agenda.place[actor], agenda.state[VACANT] = agenda.due[1], 0, 1
    step = signed(state.actors[actor].step)
    if step == ARRIVAL:
        actor, step = _arrive(rules, state, agenda, tapes, controls, actor), ASK
    elif step >= SHARED:
        actor, step, freed = _other_event(rules, state, agenda, tapes, tally, actor)
    job = state.actors[unsigned(actor)]

    if step in (SERVED, PROCEED):
        kind = rules.classes[unsigned(job.kind)]
        if step == SERVED:
            job.stage = kind.stages
            if state.stations[kind.station].discipline == PREEMPTIVE:
                unlink(state.actors, actor)
                state.stations[kind.station].working -= 1
        if job.stage < kind.last_stage:
            fan_out(rules, state, agenda, actor)
            step = IDLE
        else:
            count_runs(tally, state, kind.runs, kind.probes_end, actor)
            job.target = _next_class(rules, state, tapes, controls, unsigned(job.kind))
            step = ASK if job.target >= 0 else LEAVE
    if step == ASK:
        step = _ask(rules, state, tally, actor)
    if step == LEAVE and job.kind >= 0:
        freed = _leave(rules, state, agenda, actor)
    if freed >= 0:
        station = state.stations[freed]
        while station.waiting and station.busy < station.servers:
            first = first_in_line(state, freed)
            dequeue(state, freed, first)
            if station.patience:
                cancel(agenda, first)
            start(rules.classes, state, agenda, tally, first)
    if step == LEAVE:
        if job.target >= 0:
            _enter(rules, state, agenda, tapes, tally, controls, actor)
        else:
            _finish(rules, state, agenda, tapes, tally, actor)

    if agenda.state[VACANT]:
        agenda.state[VACANT] = 0
        remove(agenda, signed(1))


@inlined
def _close_batch(state: State, history: History) -> None:
    clock = state.clock[0]
    for k in range(len(state.stations)):
        history.crowd[clock.batch, k] = state.stations[k].present + state.stations[k].at_door
        for n in range(state.totals.shape[1]):
            history.totals[clock.batch, k, n], state.totals[k, n] = state.totals[k, n], 0.0
    clock.batch += 1
    clock.now, clock.end = clock.end, clock.end + clock.tick


# The loop allocates nothing, and counting references to its arrays would take four times as long.
@cached(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
def advance(
    batches: int,
    rules: Rules,
    state: State,
    agenda: Agenda,
    tapes: Tapes,
    tally: Tally,
    controls: Controls,
    history: History,
) -> None:
    """Run until so many batches are complete, a tape runs low or the pool of actors does.

    A control variate is the sum, over slices, of the noise in a station's work times a power of
    its queue before the slice. As a martingale it has mean zero. In heavy traffic it tends to
    the gradient of the Brownian model's value function, and so explains most of a run's luck.
    """
    clock = state.clock[0]
    while clock.batch < batches and not clock.low and clock.spare >= clock.margin:
        for i in range(len(controls.stations)):
            station = state.stations[controls.stations[i]]
            level = (
                station.backlog * controls.weights[i, 0]
                + (station.present - station.waiting) * controls.weights[i, 1]
            )
            controls.level[i], controls.noise[i] = min(level, HIGHEST_LEVEL), 0.0
        for _ in range(SLICE):
            if agenda.due[1] >= clock.end:
                break
            _event(rules, state, agenda, tapes, tally, controls)
        clock.slices += 1
        for i in range(len(controls.stations)):
            term = controls.noise[i]
            for power in range(POWERS):
                controls.sums[clock.batch, i, power] += term
                term *= controls.level[i]
        if agenda.due[1] >= clock.end:
            _close_batch(state, history)
