"""The records and arrays on which the compiled loop works.

numba freezes the constants here into the cached loop, and its cache knows to watch this file.
"""

from typing import NamedTuple

import numpy as np

SLICE = 16
"""The events between two looks at the room that is left, and at the weights of the controls."""
CONTROLLED, POWERS = 5, 4
UNLIMITED = 2**31 - 1

# What happens to an actor when its time comes, or what it waits for.
(
    SERVED,
    ARRIVAL,
    PROCEED,
    ASK,
    LEAVE,
    IDLE,
    SHARED,
    THOUGHT,
    IMPATIENT,
    GIVE_UP,
    TRY,
    TRY_FAILED,
    SHIFT,
    FAILURE,
    REPAIRED,
    BLOCKED,
    FREE,
) = range(17)

IN_ORDER, PREEMPTIVE, SHARING = range(3)

DONE, LOST = -1, -2
"""What a job has as its next class when it leaves the network."""

SIZE, VACANT = range(2)
"""The entries of `Agenda.state`."""

SUM, MISSED = range(2)
"""The last axis of `Tally.sums`."""

ASKED, STARTED, SHED, WAIT, QUEUED, STAY, HELD = range(7)
"""The sums that each station keeps, in `totals`."""


def _record(floats: str, indices: str = "", integers: str = "") -> np.dtype:
    """Indices have no sign, which spares the loop a test for negative ones."""
    groups = (floats, "f8"), (indices, "u4"), (integers, "i4")
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


ACTOR = _record(
    "born arrived since work",
    "next previous caller stamp ticket stage pending visits",
    "step kind target origin holds fresh",
)
"""Anything with a place in the agenda or in a line. Actor 0 stands for none.

A job is in class `kind`, or −1 before it enters, and is bound for class `target`. It entered the
network in class `origin` at time `born`, and its station at `arrived`. It has waited or been served
`since` then, and has `work` left. A called job has no `origin`, and reports to its `caller`.

That caller is a call: an actor for branch `target`, whose own `caller` is the calling job. It has
`pending` retries, and its try is `next`. It is void once its `ticket` is not the job's `stamp`.

The other actors are the sources of jobs, the timers of station `target`, and the heads of lines.
"""

STATION = _record(
    "backlog virtual updated every",
    "line levels door timer top failures repairs shifts periods",
    "discipline servers staffed broken peak capacity blocks patience "
    "present busy waiting working at_door",
)
"""`servers` is `staffed` less `broken`, and at most `peak`. Of the jobs `present`, `busy` hold a
server, `working` are in their own service (counted unless served in order), and `waiting` wait with
work of `backlog`. `at_door` more are blocked. Actors `line + level` head the waiting lines, and
`line + levels + level` the lines of those who can be preempted. Under sharing, each job has had the
service `virtual` at time `updated`, and `top` is the root of a heap of those in service.
"""

CLASS = _record(
    "mean rate",
    "station level service gaps control moves last_move stages last_stage "
    "waits stays runs probes_end",
    "closed",
)
"""`service` and `gaps` are tapes; for users, `gaps` holds think times. Its probes are listed from
`waits` on: first those of its wait, of the stays that begin in it, and of the runs that end in it.
"""

BRANCH = _record("timeout", "kind retries")
TAPE = _record("", "cursor limit")
PROBE = _record("floor scale", "row periods table bins length stops", "shift base")
CLOCK = np.dtype(
    [(name, "f8") for name in ("now", "end", "tick", "period")]
    + [(name, "i8") for name in ("batch", "free", "spare", "margin", "low", "columns", "slices")]
)
"""A batch lasts `tick`, and the current one until `end`. `free` heads the list of `spare` actors,
of which a slice can need `margin`. `low` says that a tape is running out.
"""


class Agenda(NamedTuple):
    """A binary heap from index 1, of the times at which actors are `due`, and `who` they are.

    `place` is each actor's index in it, or 0. While an event runs, the root may be `VACANT`.
    """

    due: np.ndarray
    who: np.ndarray
    place: np.ndarray
    state: np.ndarray


class Tapes(NamedTuple):
    """Random numbers, drawn ahead. Each tape is a stretch of `values`. Tape 0 is uniform."""

    values: np.ndarray
    heads: np.ndarray


class Rules(NamedTuple):
    """A class moves to the first class in `move_to` whose `move_below` exceeds a uniform number.

    Its calls come in stages. Stage n has the `branches` from `stages[n]` to `stages[n + 1]`.
    """

    classes: np.ndarray
    move_below: np.ndarray
    move_to: np.ndarray
    stages: np.ndarray
    branches: np.ndarray
    shifts: np.ndarray


class State(NamedTuple):
    """`recent` [actor, visit, 2] is a ring of each job's last stations, and its arrivals there."""

    clock: np.ndarray
    actors: np.ndarray
    stations: np.ndarray
    totals: np.ndarray
    recent: np.ndarray


class Tally(NamedTuple):
    """The `probes`, and what they have seen in each batch.

    A probe has a row of `sums` for each period. Each bin of its histograms gets a column of
    `counts` when it is first hit, which `columns` remembers.
    """

    probes: np.ndarray
    listed: np.ndarray
    stops: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    sums: np.ndarray


class Controls(NamedTuple):
    """The noise in the work for a few `stations`, which `weights` turn into a level of crowding.

    `work` [class, station] is the work still to come, with a last row of zeros for a job that
    leaves, and `onward` its mean after a move. `sums` is [batch, station, power].
    """

    stations: np.ndarray
    weights: np.ndarray
    work: np.ndarray
    onward: np.ndarray
    noise: np.ndarray
    level: np.ndarray
    sums: np.ndarray


class History(NamedTuple):
    """By batch and station: the `totals`, and the `crowd` of jobs there at the batch's end."""

    totals: np.ndarray
    crowd: np.ndarray
