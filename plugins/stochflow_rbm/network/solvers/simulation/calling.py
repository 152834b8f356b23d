"""The part of the compiled loop that makes calls. numba compiles it into `events`."""

import numpy as np

from stochflow_rbm.network.solvers.simulation.records import (
    GIVE_UP,
    IDLE,
    PROCEED,
    TRY,
    TRY_FAILED,
    Agenda,
    Rules,
    State,
)
from stochflow_rbm.network.solvers.simulation.structures import (
    cancel,
    give_back,
    inlined,
    schedule,
    signed,
    take,
    unsigned,
)


@inlined
def begin(state: State, actor: int, target: int, origin: int, caller: int) -> None:
    """Make an actor a new job, which is bound for the class `target`."""
    job = state.actors[unsigned(actor)]
    job.born = job.arrived = state.clock[0].now
    job.kind, job.target, job.origin, job.caller, job.visits, job.holds = (
        -1,
        target,
        origin,
        caller,
        0,
        0,
    )


@inlined
def fan_out(rules: Rules, state: State, agenda: Agenda, actor: int) -> None:
    """Start the calls of a job's next stage."""
    job = state.actors[actor]
    first, end = rules.stages[job.stage], rules.stages[job.stage + 1]
    job.stage, job.pending, job.step = job.stage + 1, end - first, IDLE
    for branch in range(first, end):
        number = take(state)
        call = state.actors[number]
        call.step, call.target, call.caller, call.ticket = TRY, branch, actor, job.stamp
        call.pending, call.next, call.origin = rules.branches[branch].retries, 0, -1
        schedule(agenda, number, state.clock[0].now)


@inlined
def attempt(rules: Rules, state: State, agenda: Agenda, number: int) -> int:
    """Make a call's first try, or its next after a failure. Returns the new job, or 0.

    A try that timed out goes on, but reports to no one.
    """
    call, now = state.actors[number], state.clock[0].now
    caller = state.actors[call.caller]
    state.actors[call.next].caller = 0
    if call.ticket == caller.stamp and call.step == TRY_FAILED and not call.pending:
        caller.step = GIVE_UP
        caller.stamp += 1
        schedule(agenda, signed(call.caller), now)
    if call.ticket != caller.stamp:
        give_back(state, number)
        return 0
    branch, actor = rules.branches[call.target], take(state)
    call.pending -= call.step == TRY_FAILED
    call.step, call.next = TRY_FAILED, actor
    begin(state, actor, signed(branch.kind), signed(-1), number)
    if branch.timeout < np.inf:
        schedule(agenda, number, now + branch.timeout)
    return actor


@inlined
def report_back(state: State, agenda: Agenda, number: int, succeeded: bool) -> None:
    """End the current try of a call."""
    call = state.actors[number]
    cancel(agenda, number)
    call.next, woken = 0, number
    if succeeded:
        caller, woken = state.actors[call.caller], signed(0)
        if call.ticket == caller.stamp:
            caller.pending -= 1
            if not caller.pending:
                caller.step, woken = PROCEED, signed(call.caller)
        give_back(state, number)
    if woken:
        schedule(agenda, woken, state.clock[0].now)
