"""The loop's data structures: the agenda, lines, heaps of shared jobs, the pool and the tapes."""

from typing import Any

import numba
import numpy as np

from stochflow_rbm.network.solvers.simulation.records import (
    FREE,
    SIZE,
    VACANT,
    Agenda,
    State,
    Tapes,
)

_BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
inlined = numba.njit(forceinline=True, error_model="numpy", **_BARE)
"""For the parts of the loop. Python cannot call them, which halves the time to compile."""

signed: Any = np.int64
unsigned: Any = np.uint32
"""Casts. One type of argument means one compilation, and an index without a sign needs no test."""


@inlined
def _rise(agenda: Agenda, at: int, actor: int, time: float) -> None:
    due, who, place, _ = agenda
    while time < due[at >> 1]:
        due[at], who[at] = due[at >> 1], who[at >> 1]
        place[who[at]] = at
        at >>= 1
    due[at], who[at], place[actor] = time, actor, at


@inlined
def _sink(agenda: Agenda, at: int, actor: int, time: float) -> None:
    due, who, place, state = agenda
    child, size = 2 * at, state[SIZE]
    while child <= size:
        child += due[unsigned(child + 1)] < due[unsigned(child)]
        key, other = due[unsigned(child)], who[unsigned(child)]
        if time <= key:
            break
        due[unsigned(at)], who[unsigned(at)], place[other] = key, other, at
        at, child = child, 2 * child
    due[unsigned(at)], who[unsigned(at)], place[unsigned(actor)] = time, actor, at


@inlined
def schedule(agenda: Agenda, actor: int, time: float) -> None:
    """Add an actor. The first one of an event takes the root that the event has left."""
    if agenda.state[VACANT]:
        agenda.state[VACANT] = 0
        _sink(agenda, signed(1), signed(actor), time)
    else:
        agenda.state[SIZE] += 1
        _rise(agenda, signed(agenda.state[SIZE]), signed(actor), time)


@inlined
def remove(agenda: Agenda, at: int) -> None:
    """Close the gap at an index with the last entry."""
    size = agenda.state[SIZE]
    time, actor = agenda.due[size], signed(agenda.who[size])
    agenda.due[size], agenda.state[SIZE] = np.inf, size - 1
    if at < size:
        if time < agenda.due[at >> 1]:
            _rise(agenda, at, actor, time)
        else:
            _sink(agenda, at, actor, time)


@inlined
def cancel(agenda: Agenda, actor: int) -> None:
    """Take an actor off the agenda, if it is there."""
    at = signed(agenda.place[actor])
    if at:
        agenda.place[actor] = 0
        remove(agenda, at)


@inlined
def link(actors: np.ndarray, actor: int, before: int) -> None:
    """Put an actor into a circular line, just ahead of `before`. Ahead of the head is the back."""
    previous = actors[before].previous
    actors[actor].previous, actors[actor].next = previous, before
    actors[previous].next = actors[before].previous = actor


@inlined
def unlink(actors: np.ndarray, actor: int) -> None:
    """Take an actor out of its line."""
    previous, following = actors[actor].previous, actors[actor].next
    actors[previous].next, actors[following].previous = following, previous


@inlined
def merge(actors: np.ndarray, one: int, other: int) -> int:
    """The root of the union of two skew heaps (Sleator and Tarjan 1986), ordered by `work`.

    `previous` and `next` serve as the children, and actor 0 holds the root meanwhile.
    """
    last = signed(0)
    while one and other:
        if actors[other].work < actors[one].work:
            one, other = other, one
        actors[last].previous, last = one, one
        one, actors[last].next = signed(actors[last].next), actors[last].previous
    actors[last].previous = one + other
    return signed(actors[0].previous)


@inlined
def take(state: State) -> int:
    """An actor from the pool."""
    clock = state.clock[0]
    actor = clock.free
    clock.free, clock.spare = state.actors[unsigned(actor)].next, clock.spare - 1
    return actor


@inlined
def give_back(state: State, actor: int) -> None:
    """Return an actor to the pool."""
    clock, record = state.clock[0], state.actors[unsigned(actor)]
    record.next, record.step, record.kind = clock.free, FREE, -1
    clock.free, clock.spare = actor, clock.spare + 1


@inlined
def draw(tapes: Tapes, clock: np.ndarray, tape: int) -> float:
    """The next value of a tape."""
    head = tapes.heads[tape]
    head.cursor += 1
    if head.cursor >= head.limit:
        clock[0].low = 1
    return tapes.values[head.cursor]
