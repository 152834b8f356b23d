"""The arrays on which the compiled loop works, and how a network is laid out in them.

numba freezes the constants here into its cache of `events`: touch that file after changing one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stochflow_rbm.network.decomposition import scales
from stochflow_rbm.network.flows import Flows, leaving
from stochflow_rbm.network.journeys import Journey

CONTROLLED = 6
BITS, LOWEST, _HIGHEST = 7, -18, 14
EDGES = np.r_[
    0.0, np.outer(2.0 ** np.arange(LOWEST, _HIGHEST), 1 + np.arange(2**BITS) / 2**BITS).ravel()
]
"""The left edges of a histogram's bins, 128 to the octave. A float's leading bits give its bin."""

SLICE = 32
"""The events for which the weights of the control variates are held fixed."""

POWERS = 3

JOB = np.dtype(
    [("kind", "i4"), ("origin", "i4"), ("visits", "i8"), ("waited", "f8"), ("spent", "f8")]
)
VISIT = np.dtype([("station", "i8"), ("waited", "f8"), ("spent", "f8")])


class Rules(NamedTuple):
    """The network by class of job. Class c moves by the entries `move_start[c]:move_start[c+1]`."""

    station: np.ndarray
    mean: np.ndarray
    scv: np.ndarray
    gap_mean: np.ndarray
    gap_scv: np.ndarray
    move_start: np.ndarray
    move_below: np.ndarray
    move_to: np.ndarray
    server_start: np.ndarray


class Probes(NamedTuple):
    """What to measure: journeys, and the noise in the work for the `controlled` stations.

    Journey j is a whole stay if `origins[j]` marks a class, and else `stations[j, :length[j]]`.
    `work` is [class, controlled] with a last row of zeros, and `onward` its mean after a move.
    """

    origins: np.ndarray
    stations: np.ndarray
    length: np.ndarray
    floor: np.ndarray
    unit: np.ndarray
    controlled: np.ndarray
    wait_unit: np.ndarray
    work: np.ndarray
    onward: np.ndarray


class State(NamedTuple):
    """The first `size[0]` entries of `due` and `order` are a heap of the jobs' next arrivals.

    The rest of `order` lists the unused places in `jobs`. `free` holds a heap for each station,
    of the times at which its servers will be done. `pause` postpones a stream's next job.
    """

    size: np.ndarray
    due: np.ndarray
    order: np.ndarray
    jobs: np.ndarray
    recent: np.ndarray
    free: np.ndarray
    serving: np.ndarray
    pause: np.ndarray
    noise: np.ndarray
    level: np.ndarray


class Totals(NamedTuple):
    """Sums over a batch of events, or with a leading axis over several."""

    visits: np.ndarray
    station_wait: np.ndarray
    journey_wait: np.ndarray
    histogram: np.ndarray
    controls: np.ndarray


def empty(flows: Flows, rules: Rules, probes: Probes, rng: np.random.Generator) -> State:
    """A network without jobs, with each stream's first one due at a random offset."""
    origins = np.flatnonzero(flows.arrival_rate)
    room, longest = 1024 + len(origins), probes.length.max()
    depth = 2 ** math.ceil(math.log2(longest)) if longest else 0
    jobs, due = np.zeros(room, JOB), np.zeros(room)
    first = rules.gap_mean[origins] * rng.random(len(origins))
    due[: len(origins)] = np.sort(first)
    jobs["kind"][: len(origins)] = jobs["origin"][: len(origins)] = origins[first.argsort()]
    servers, controlled = rules.server_start[-1], len(probes.controlled)
    return State(
        np.array([len(origins)]),
        due,
        np.arange(room),
        jobs,
        np.zeros((room, depth), VISIT),
        np.zeros(servers),
        np.zeros(servers, np.int64),
        np.zeros(len(flows.station)),
        *np.zeros((2, controlled)),
    )


def doubled(state: State) -> State:
    """The same state, with room for twice as many jobs."""
    room = len(state.due)
    return state._replace(
        due=np.r_[state.due, state.due],
        order=np.r_[state.order, np.arange(room, 2 * room)],
        jobs=np.concatenate([state.jobs, state.jobs]),
        recent=np.concatenate([state.recent, state.recent]),
    )


def rules_of(flows: Flows) -> Rules:
    """Leaving is a move to class −1, and a pure delay has no servers."""
    moves = sparse.csr_array(sparse.hstack([leaving(flows.routing)[:, None], flows.routing]))
    rows = np.split(moves.data, moves.indptr[1:-1])
    servers = np.where(flows.load > 0, flows.servers, 0).astype(int)
    return Rules(
        flows.station,
        flows.mean,
        flows.scv,
        1 / np.where(flows.arrival_rate > 0, flows.arrival_rate, 1.0),
        flows.arrival_scv,
        moves.indptr.astype(int),
        np.concatenate([row.cumsum() for row in rows]),
        moves.indices.astype(int) - 1,
        np.r_[0, servers.cumsum()],
    )


def probes_of(flows: Flows, journeys: Sequence[Journey]) -> Probes:
    """The stations that get control variates are those whose luck moves the waits most."""
    length = np.array([len(journey.stations) for journey in journeys])
    origins = np.zeros((len(journeys), len(flows.station)), bool)
    stations = np.zeros((len(journeys), length.max()), int)
    for j, journey in enumerate(journeys):
        origins[j, list(journey.origins)] = True
        stations[j, : length[j]] = journey.stations
    scale = scales(flows)
    luck = scale.relaxation * (flows.throughput * scale.wait) ** 2
    controlled = np.argsort(-luck)[: min(CONTROLLED, (luck > 1e-3 * luck.max()).sum())].copy()
    work = flows.work[:, controlled]
    return Probes(
        origins,
        stations,
        length,
        np.array([journey.floor for journey in journeys]),
        np.array([journey.unit for journey in journeys]),
        controlled,
        scale.delay[controlled],
        np.ascontiguousarray(np.vstack([work, np.zeros(len(controlled))])),
        np.ascontiguousarray(flows.routing @ work),
    )
