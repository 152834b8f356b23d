"""A network as classes of jobs, and the traffic that they bring to each station."""

from functools import cached_property

import attrs
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

ROUNDING = 1e-9


def reachable(graph: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """The nodes on a path from any node in the mask `sources`, these included."""
    steps = csgraph.dijkstra(graph, indices=np.flatnonzero(sources), min_only=True)
    return np.isfinite(steps)


def leaving(routing: sparse.sparray) -> np.ndarray:
    """What each row lacks to one. A gap that is only rounding counts as none."""
    rest = 1 - routing.sum(axis=1)
    return np.where(rest > ROUNDING, rest, 0.0)


def accumulated(moves: sparse.sparray, values: np.ndarray, *, backward: bool = False) -> np.ndarray:
    """The sum over all paths: (I − Mᵀ)⁻¹ `values`, or (I − M)⁻¹ `values` if `backward`."""
    system = sparse.eye_array(moves.shape[0]) - moves
    return splu(system.tocsc()).solve(values, "N" if backward else "T")


@attrs.frozen(eq=False)
class Flows:
    """A class is the randomly routed jobs at one station, or one visit of a fixed route.

    `servers` has one entry per station, and all else one per class. Every class has traffic.
    `stream` is 0 for the randomly routed jobs and counts the fixed routes from 1.
    """

    servers: np.ndarray
    station: np.ndarray
    stream: np.ndarray
    arrival_rate: np.ndarray
    arrival_scv: np.ndarray
    mean: np.ndarray
    scv: np.ndarray
    routing: sparse.csr_array

    def per_station(self, values: np.ndarray) -> np.ndarray:
        """The sum of `values` over the classes of each station."""
        return np.bincount(self.station, values, len(self.servers))

    def average(self, values: np.ndarray) -> np.ndarray:
        """The mean of `values` over the visits to each station; zero if there are none."""
        return self.per_station(self.share * values)

    @cached_property
    def rate(self) -> np.ndarray:
        """The visits per unit of time, by class."""
        return accumulated(self.routing, self.arrival_rate)

    @cached_property
    def throughput(self) -> np.ndarray:
        """The visits per unit of time, by station."""
        return self.per_station(self.rate)

    @cached_property
    def share(self) -> np.ndarray:
        """Each class's fraction of the visits to its station."""
        return self.rate / self.throughput[self.station]

    @cached_property
    def service_mean(self) -> np.ndarray:
        """The mean service time at each station, over all its visits."""
        return self.average(self.mean)

    @cached_property
    def service_scv(self) -> np.ndarray:
        """The SCV of the service time at each station, over all its visits."""
        ratio = self.mean / self.service_mean[self.station]
        return self.average(self.scv * ratio**2 + (ratio - 1) ** 2)

    @cached_property
    def busy(self) -> np.ndarray:
        """The mean number of busy servers at each station."""
        return self.throughput * self.service_mean

    @cached_property
    def load(self) -> np.ndarray:
        """The busy fraction of each station's servers; zero at a pure delay."""
        return self.busy / self.servers

    @cached_property
    def least_servers(self) -> np.ndarray:
        """The fewest servers that keep each station's load below one, rounding included."""
        return np.floor(self.busy * (1 + 1e-12)) + 1

    @cached_property
    def queues(self) -> np.ndarray:
        """The indices of the stations at which a job can have to wait."""
        return np.flatnonzero(self.load > 0)

    @cached_property
    def transfers(self) -> sparse.csr_array:
        """The rate at which jobs go from each station to each other."""
        moves, shape = self.routing.tocoo(), (len(self.servers),) * 2
        ends = self.station[moves.row], self.station[moves.col]
        return sparse.csr_array((self.rate[moves.row] * moves.data, ends), shape)

    @cached_property
    def leads_to(self) -> np.ndarray:
        """Whether jobs at station i can influence station j, by one transfer or more."""
        onward = np.isfinite(csgraph.shortest_path(self.transfers, unweighted=True))
        return self.transfers @ onward > 0

    @cached_property
    def clockwork(self) -> np.ndarray:
        """A mask of the stations with one stream of jobs, to which nothing random has happened."""
        entering = self.arrival_rate > 0
        varies = self.per_station((self.scv > 0) | entering & (self.arrival_scv > 0)) > 0
        varies |= self.per_station(np.ones(len(entering))) > 1
        splits = self.per_station(self.routing.max(axis=1).toarray() < 1) > 0
        sources = self.per_station(entering)
        alone = sources + sources @ self.leads_to == 1
        return alone & ~varies & ~self.leads_to[varies | splits].any(0)

    @cached_property
    def work(self) -> np.ndarray:
        """The mean work that a job of each class has yet to bring to each station."""
        own = np.zeros((len(self.station), len(self.servers)))
        own[np.arange(len(own)), self.station] = self.mean
        return accumulated(self.routing, own, backward=True)
