"""The compiled loop of the discrete-event simulation.

In a first-come first-served station a job's departure is settled when it arrives. So there is
one kind of event, an arrival at a station, and each visit costs one.
"""

import numba
import numpy as np

from stochflow.jit import cached
from stochflow_rbm.network.layout import (
    BITS,
    EDGES,
    LOWEST,
    POWERS,
    SLICE,
    Probes,
    Rules,
    State,
    Totals,
)

_inline = numba.njit(forceinline=True, error_model="numpy")


@_inline
def _gamma(rng: np.random.Generator, scv: float) -> float:
    """A gamma variate of mean one, by the method of Marsaglia and Tsang (2000)."""
    if scv == 0:
        return 1.0
    if scv == 1:
        return rng.standard_exponential()
    d = 1 / scv + (scv > 1) - 1 / 3
    c = 1 / np.sqrt(9 * d)
    while True:
        x = rng.standard_normal()
        v = (1 + c * x) ** 3
        u = rng.random()
        if v > 0 and (u < 1 - 0.0331 * x**4 or np.log(u) < x * x / 2 + d * (1 - v + np.log(v))):
            return d * v * scv * (np.exp(-scv * rng.standard_exponential()) if scv > 1 else 1.0)


@_inline
def _sink(keys: np.ndarray, items: np.ndarray, base: int, size: int, key: float, item: int) -> None:
    """Put an item in place of the least one of the heap in `[base : base + size]`."""
    at, child, end = base, base + 1, base + size
    while child < end:
        child += keys[min(child + 1, end - 1)] < keys[child]
        if key <= keys[child]:
            break
        keys[at], items[at] = keys[child], items[child]
        at, child = child, 2 * child + 1 - base
    keys[at], items[at] = key, item


@_inline
def _admit(state: State, kind: int, time: float) -> None:
    """Add a new job to the heap. It is due no earlier than the root."""
    at = state.size[0]
    number, parent = state.order[at], (at - 1) >> 1
    while time < state.due[parent]:
        state.due[at], state.order[at] = state.due[parent], state.order[parent]
        at, parent = parent, (parent - 1) >> 1
    state.due[at], state.order[at] = time, number
    state.size[0] += 1
    job = state.jobs[number]
    job.kind, job.origin, job.visits, job.waited, job.spent = kind, kind, 0, 0.0, 0.0


@_inline
def _next_class(rng: np.random.Generator, rules: Rules, kind: int) -> int:
    """The class of the job's next visit, or −1 if it leaves."""
    move, last = rules.move_start[kind], rules.move_start[kind + 1] - 1
    u = rng.random() if move < last else 0.0
    for entry in range(move, last):
        move += u >= rules.move_below[entry]
    return rules.move_to[move]


@_inline
def _record(probes: Probes, state: State, totals: Totals, number: int) -> None:
    """Count each journey that a job's latest visit completes."""
    job, ring = state.jobs[number], state.recent.shape[1] - 1
    for j in range(len(probes.length)):
        waited, spent, length = job.waited, job.spent, probes.length[j]
        if length:
            since, n = job.visits - length, 0
            while (
                since >= 0
                and n < length
                and state.recent[number, (since + n) & ring].station == probes.stations[j, n]
            ):
                n += 1
            if n < length:
                continue
            before = state.recent[number, since & ring]
            waited, spent = waited - before.waited, spent - before.spent
        elif job.kind >= 0 or not probes.origins[j, job.origin]:
            continue
        bits = int(np.float64((spent - probes.floor[j]) / probes.unit[j]).view(np.int64))
        index = (bits >> (52 - BITS)) - ((1023 + LOWEST) << BITS) + 1
        totals.histogram[j, min(max(index, 0), len(EDGES) - 1)] += 1
        totals.journey_wait[j] += waited


@_inline
def _visit(
    rng: np.random.Generator, rules: Rules, probes: Probes, state: State, totals: Totals
) -> None:
    """Serve the job that is due first, and add the surprises to `state.noise`."""
    now, number = state.due[0], state.order[0]
    job = state.jobs[number]
    c, gap = job.kind, 1.0
    k = rules.station[c]
    if job.visits == 0:
        gap = _gamma(rng, rules.gap_scv[c])
        _admit(state, c, now + gap * rules.gap_mean[c] + state.pause[c])
        state.pause[c] = 0.0

    service = rules.mean[c] * _gamma(rng, rules.scv[c])
    first, servers = rules.server_start[k], rules.server_start[k + 1] - rules.server_start[k]
    wait = max(state.free[first] - now, 0.0) if servers else 0.0
    done = now + wait + service
    if servers:
        _sink(state.free, state.serving, first, servers, done, number)
    totals.visits[k] += 1
    totals.station_wait[k] += wait

    depth = state.recent.shape[1]
    if depth:
        visit = state.recent[number, job.visits & (depth - 1)]
        visit.station, visit.waited, visit.spent = k, job.waited, job.spent
    job.visits += 1
    job.waited += wait
    job.spent += wait + service
    job.kind = _next_class(rng, rules, c)
    if depth or job.kind < 0:
        _record(probes, state, totals, number)

    for i in range(len(probes.controlled)):
        state.noise[i] += (
            (1 - gap) * probes.work[c, i]
            + (service - rules.mean[c]) * (probes.controlled[i] == k)
            + (probes.work[job.kind, i] - probes.onward[c, i])
        )

    if job.kind < 0:
        state.size[0] -= 1
        last = state.size[0]
        done, number, state.order[last] = state.due[last], state.order[last], number
    _sink(state.due, state.order, 0, state.size[0], done, number)


# The loop allocates nothing, and counting references to its arrays would take four times as long.
@cached(nogil=True, error_model="numpy", _nrt=False)
def advance(
    rng: np.random.Generator,
    slices: int,
    rules: Rules,
    probes: Probes,
    state: State,
    totals: Totals,
) -> int:
    """Add `slices` × SLICE visits to `totals`. Returns the slices left undone for want of room.

    A control variate is the sum, over slices, of the noise in a station's work times a power of
    the wait there before the slice. As a martingale it has mean zero. In heavy traffic it tends to
    the gradient of the Brownian model's value function, and so explains most of a run's luck.
    """
    while slices and state.size[0] + SLICE <= len(state.due):
        for i in range(len(probes.controlled)):
            wait = state.free[rules.server_start[probes.controlled[i]]] - state.due[0]
            state.level[i], state.noise[i] = min(max(wait, 0.0) / probes.wait_unit[i], 6.0), 0.0
        for _ in range(SLICE):
            _visit(rng, rules, probes, state, totals)
        for i in range(len(probes.controlled)):
            for power in range(POWERS):
                state.noise[i] *= state.level[i]
                totals.controls[i, power] += state.noise[i]
        slices -= 1
    return slices
