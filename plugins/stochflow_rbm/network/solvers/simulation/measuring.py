"""The part of the compiled loop that records times. numba compiles it into `events`."""

import numpy as np

from stochflow_rbm.network.solvers.simulation.records import MISSED, SUM, State, Tally
from stochflow_rbm.network.solvers.simulation.structures import inlined, signed, unsigned


@inlined
def _period(tally: Tally, clock: np.ndarray, probe: int, began: float) -> int:
    periods = signed(tally.probes[probe].periods)
    return signed(np.floor(began / clock[0].period)) % periods if periods > 1 else 0


@inlined
def count(tally: Tally, clock: np.ndarray, probe: int, began: float) -> None:
    """Record a span that ends now. The leading bits of its length give its bin."""
    spec, own, period = tally.probes[probe], clock[0], _period(tally, clock, probe, began)
    time, batch = own.now - began, unsigned(own.batch)
    bits = np.float64((time - spec.floor) * spec.scale).view(np.int64)
    index = min(max((bits >> spec.shift) - spec.base, 0), spec.bins - 1)
    cell = unsigned(spec.table + period * spec.bins + index)
    if not tally.columns[cell]:
        own.columns += 1
        tally.columns[cell] = own.columns
    tally.counts[batch, tally.columns[cell]] += 1
    tally.sums[batch, unsigned(spec.row + period), SUM] += time


@inlined
def count_all(tally: Tally, clock: np.ndarray, first: int, end: int, began: float) -> None:
    """Record a span with each of the probes that are listed from `first` to `end`."""
    for n in range(first, end):
        count(tally, clock, tally.listed[n], began)


@inlined
def miss_all(tally: Tally, clock: np.ndarray, first: int, end: int, began: float) -> None:
    """Record a span that its job has left unfinished."""
    for n in range(first, end):
        probe = tally.listed[n]
        row = tally.probes[probe].row + _period(tally, clock, probe, began)
        tally.sums[clock[0].batch, row, MISSED] += 1


@inlined
def count_runs(tally: Tally, state: State, first: int, end: int, actor: int) -> None:
    """Record each run of visits that a job's latest visit completes."""
    job, ring = state.actors[actor], state.recent.shape[1] - 1
    for entry in range(first, end):
        probe = tally.listed[entry]
        spec = tally.probes[probe]
        since, n = signed(job.visits) - signed(spec.length), 0
        while (
            since >= 0
            and n < spec.length - 1
            and state.recent[actor, (since + n) & ring, 0] == tally.stops[spec.stops + n]
        ):
            n += 1
        if n == spec.length - 1:
            count(
                tally,
                state.clock,
                probe,
                state.recent[actor, since & ring, 1] if n else job.arrived,
            )
