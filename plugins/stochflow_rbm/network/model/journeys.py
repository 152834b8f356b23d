"""The visits that make up a span, as a Markov chain."""

import functools
from functools import cached_property

import attrs
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from stochflow.errors import InputError
from stochflow_rbm.network.model.flows import Flows, accumulated, leaving, reachable
from stochflow_rbm.network.model.spans import Span


@attrs.frozen(eq=False, slots=False)
class Journey:
    """A Markov chain of visits, as if no job were lost. Step n is a visit of class `classes[n]`.

    `rate` counts journeys per unit of time.
    """

    flows: Flows
    span: Span
    rate: float
    classes: np.ndarray
    first: np.ndarray
    moves: sparse.csr_array

    @cached_property
    def station(self) -> np.ndarray:
        """The station of each step."""
        return self.flows.station[self.classes]

    @cached_property
    def last(self) -> np.ndarray:
        """The probability that each step is the last."""
        return leaving(self.moves)

    @cached_property
    def visits(self) -> np.ndarray:
        """How often a journey takes each step, on average."""
        return accumulated(self.moves, self.first)

    @cached_property
    def class_visits(self) -> np.ndarray:
        """The mean number of a journey's visits of each class, its calls included."""
        own = np.bincount(self.classes, self.visits, len(self.flows.station))
        return own if self.span.is_wait else accumulated(self.flows.call_counts, own)

    @cached_property
    def station_visits(self) -> np.ndarray:
        """The mean number of a journey's visits to each station, its calls included."""
        return self.flows.per_station(self.class_visits)

    @cached_property
    def depends_on(self) -> np.ndarray:
        """A mask of the stations that can influence the journey."""
        return self.flows.upstream(self.station_visits > 0)

    @cached_property
    def is_one_visit(self) -> bool:
        """Whether the journey is a single visit to one station, with no calls."""
        return not self.moves.nnz and np.count_nonzero(self.station_visits) == 1

    @cached_property
    def service(self) -> float:
        """The mean time that a journey takes if it never waits; roughly, if it makes calls."""
        return 0.0 if self.span.is_wait else float(self.visits @ self.flows.duration[self.classes])

    @cached_property
    def _least(self) -> np.ndarray:
        own = np.array([time.least for time in self.flows.completions])
        return self.flows.with_calls(own)[self.classes] * (not self.span.is_wait)

    @cached_property
    def _remaining(self) -> np.ndarray:
        """The least time that can pass from the start of each step to the journey's end."""
        size = len(self.classes)
        moves, ends = self.moves.tocoo(), np.flatnonzero(self.last)
        to, source = np.r_[moves.row, ends], np.r_[moves.col, np.full(len(ends), size)]
        backward = sparse.csr_array((self._least[to], (source, to)), (size + 1,) * 2)
        return csgraph.dijkstra(backward, indices=size)[:size]

    @cached_property
    def floor(self) -> float:
        """The least possible time: the shortest services on the shortest path."""
        return float(self._remaining[self.first > 0].min())

    @cached_property
    def excess(self) -> tuple[np.ndarray, ...]:
        """The least time that each start, each move and each end adds to `floor`."""
        moves, rest = self.moves.tocoo(), self._remaining - self._least
        extra = (
            (self._remaining - self.floor) * (self.first > 0),
            self._remaining[moves.col] - rest[moves.row],
            -rest * (self.last > 0),
        )
        return tuple(np.where(time > 1e-12 * self.service, time, 0.0) for time in extra)


def journey(flows: Flows, span: Span) -> Journey:
    """The journey of a span, over the whole cycle. A route that no job takes is refused."""
    return _journey(flows, span.all_periods)


@functools.lru_cache(maxsize=64)
def _journey(flows: Flows, span: Span) -> Journey:
    begins = span.first_classes(flows)
    if span.origins:
        return Journey(
            flows,
            span,
            *_conditioned(flows.arrival_rate * begins, flows.routing, leaving(flows.routing)),
        )
    names = [flows.names[k] for k in span.stations]
    layers = [np.flatnonzero(begins)]
    for k in span.stations[1:]:
        onward = np.unique(flows.routing[layers[-1]].indices)
        layers.append(onward[flows.station[onward] == k])
    for n in (n for n, layer in enumerate(layers) if not len(layer)):
        step = f"goes on from {names[n - 1]!r} to" if n else "visits"
        hint = "; a visit includes its calls" * bool(n and flows.calling[layers[n - 1]].any())
        raise InputError(f"no job takes the route {names}: none {step} {names[n]!r}{hint}")
    classes = np.concatenate(layers)
    position = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])
    moves = flows.routing[classes][:, classes].tocoo()
    keep = position[moves.col] == position[moves.row] + 1
    moves = sparse.csr_array((moves.data[keep], (moves.row[keep], moves.col[keep])), moves.shape)
    starts, ends = flows.rate[classes] * (position == 0), 1.0 * (position == position[-1])
    rate, steps, first, moves = _conditioned(starts, moves, ends)
    return Journey(flows, span, rate, classes[steps], first, moves)


def _conditioned(
    starts: np.ndarray, moves: sparse.csr_array, ends: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, sparse.csr_array]:
    """The rate, steps, start and moves of the paths that reach an end (Doob's h-transform)."""
    steps = np.flatnonzero(reachable(moves, starts > 0) & reachable(moves.T, ends > 0))
    moves = moves[steps][:, steps]
    h = accumulated(moves, ends[steps], backward=True)
    rate = float(starts[steps] @ h)
    moves = sparse.diags_array(1 / h) @ moves @ sparse.diags_array(h)
    return rate, steps, starts[steps] * h / rate, sparse.csr_array(moves)
