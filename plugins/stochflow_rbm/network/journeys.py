"""The part of a job's way through the network whose duration is a latency."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from stochflow.errors import InputError
from stochflow_rbm.network import checks
from stochflow_rbm.network.decomposition import scales
from stochflow_rbm.network.flows import Flows, accumulated, leaving, reachable

if TYPE_CHECKING:
    from stochflow_rbm.network.model import Network

Key = tuple[tuple[int, ...], tuple[int, ...]]


@attrs.frozen(eq=False)
class Journey:
    """A Markov chain of visits. Step n is a visit of class `classes[n]`.

    It is either the whole stay of the jobs that arrive in the classes `origins`, or any run of
    consecutive visits to `stations`. `rate` counts journeys per unit of time.
    """

    flows: Flows
    label: str
    origins: tuple[int, ...]
    stations: tuple[int, ...]
    rate: float
    classes: np.ndarray
    first: np.ndarray
    moves: sparse.csr_array

    @property
    def key(self) -> Key:
        """Equal for two descriptions of the same jobs."""
        return self.origins, self.stations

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
    def service(self) -> float:
        """The mean time that a journey spends in service."""
        return float(self.visits @ self.flows.mean[self.classes])

    @cached_property
    def unit(self) -> float:
        """The rough size of the latency."""
        return self.service + float(self.visits @ scales(self.flows).wait[self.station])

    @cached_property
    def _constant(self) -> np.ndarray:
        return np.where(self.flows.scv == 0, self.flows.mean, 0.0)[self.classes]

    @cached_property
    def _remaining(self) -> np.ndarray:
        """The least time that can pass from the start of each step to the journey's end."""
        size = len(self.classes)
        moves, ends = self.moves.tocoo(), np.flatnonzero(self.last)
        to, source = np.r_[moves.row, ends], np.r_[moves.col, np.full(len(ends), size)]
        backward = sparse.csr_array((self._constant[to], (source, to)), (size + 1,) * 2)
        return csgraph.dijkstra(backward, indices=size)[:size]

    @cached_property
    def floor(self) -> float:
        """The least possible latency: the constant service times on the shortest path."""
        return float(self._remaining[self.first > 0].min())

    @cached_property
    def excess(self) -> tuple[np.ndarray, ...]:
        """The constant time that each start, each move and each end adds to `floor`."""
        moves, rest = self.moves.tocoo(), self._remaining - self._constant
        extra = (
            (self._remaining - self.floor) * (self.first > 0),
            self._remaining[moves.col] - rest[moves.row],
            -rest * (self.last > 0),
        )
        return tuple(np.where(time > 1e-12 * self.service, time, 0.0) for time in extra)


def journey(network: "Network", route: Any = None) -> Journey:
    """The journey that `route` stands for; see `NetworkSolution.latency`."""
    flows = network.flows
    entering = flows.arrival_rate > 0
    if route is None:
        return _stay(flows, "all jobs", entering)
    if isinstance(route, str):
        route = checks.match("route or station", route, {*network.routes, *network.names})
        if route in network.routes:
            stream = 1 + list(network.routes).index(route)
            return _stay(flows, route, entering & (flows.stream == stream))
    stops = checks.sequence("route", [route] if np.isscalar(route) else route)
    if len(stops) == 2 and stops[1] in (..., "..."):
        door = network.index(stops[0])
        label = f"{network.names[door]} > ..."
        return _stay(flows, label, entering & (flows.station == door))
    return _run(network, tuple(network.index(stop) for stop in stops))


def _stay(flows: Flows, label: str, origins: np.ndarray) -> Journey:
    if not origins.any():
        raise InputError(f"no job arrives from outside for the route {label!r}")
    chain = _conditioned(flows.arrival_rate * origins, flows.routing, leaving(flows.routing))
    return Journey(flows, label, tuple(np.flatnonzero(origins).tolist()), (), *chain)


def _run(network: "Network", stations: tuple[int, ...]) -> Journey:
    flows, names = network.flows, [network.names[k] for k in stations]
    layers = [np.flatnonzero(flows.station == stations[0])]
    for k in stations[1:]:
        onward = np.unique(flows.routing[layers[-1]].indices)
        layers.append(onward[flows.station[onward] == k])
    for n in (n for n, layer in enumerate(layers) if not len(layer)):
        step = f"goes on from {names[n - 1]!r} to" if n else "visits"
        raise InputError(f"no job takes the route {names}: none {step} {names[n]!r}")
    classes = np.concatenate(layers)
    position = np.repeat(np.arange(len(layers)), [len(layer) for layer in layers])
    moves = flows.routing[classes][:, classes].tocoo()
    keep = position[moves.col] == position[moves.row] + 1
    moves = sparse.csr_array((moves.data[keep], (moves.row[keep], moves.col[keep])), moves.shape)
    starts, ends = flows.rate[classes] * (position == 0), 1.0 * (position == position[-1])
    rate, steps, first, moves = _conditioned(starts, moves, ends)
    return Journey(flows, " > ".join(names), (), stations, rate, classes[steps], first, moves)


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
