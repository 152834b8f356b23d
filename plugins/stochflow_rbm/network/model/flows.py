"""A network as classes of jobs, and the traffic that they bring to each station."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from stochflow_rbm.network.model.checks import ROUNDING
from stochflow_rbm.network.model.distributions.base import Distribution, RandomTime
from stochflow_rbm.network.model.distributions.derived import Interrupted
from stochflow_rbm.network.model.distributions.families import Family, TwoMoments
from stochflow_rbm.network.model.stations import Breakdowns, Station
from stochflow_rbm.network.model.traffic import Cycle, Renewal, Traffic

INFINITE_SCV = 100.0
"""What rough scales take for the SCV of a time with infinite variance."""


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


class Source(NamedTuple):
    """Jobs that arrive from outside in class `kind`."""

    kind: int
    traffic: Traffic


class Population(NamedTuple):
    """Users who enter in class `kind`."""

    kind: int
    size: int
    think: Distribution


class Branch(NamedTuple):
    """A call to class `kind`."""

    kind: int
    timeout: float
    retries: int


@attrs.frozen(eq=False, slots=False)
class Flows:
    """A class is the visits of one stream to one station, or one visit of a fixed route.

    The visits that are called form classes of their own, which come after all others, and after
    their callers. `stream` is 0 for the jobs of the stations' own arrivals, and then counts the
    routes and the users. `calls` holds each class's groups of branches. Every class has traffic.

    Rates and loads are those on offer: they count no loss and no retry, and for users no wait.
    `periods` is the length and the number of the periods of a cycle, if there is one.
    """

    names: tuple[str, ...]
    stations: tuple[Station, ...]
    station: np.ndarray
    stream: np.ndarray
    called: np.ndarray
    priority: np.ndarray
    services: tuple[Distribution, ...]
    calls: tuple[tuple[tuple[Branch, ...], ...], ...]
    routing: sparse.csr_array
    sources: tuple[Source, ...]
    populations: tuple[Population, ...]
    periods: tuple[float, int] | None

    def per_station(self, values: np.ndarray) -> np.ndarray:
        """The sum of `values` over the classes of each station."""
        return np.bincount(self.station, values, len(self.stations))

    def any_class(self, mask: Any) -> np.ndarray:
        """The stations that have a class in `mask`."""
        return self.per_station(np.asarray(mask)) > 0

    def average(self, values: np.ndarray) -> np.ndarray:
        """The mean of `values` over the visits to each station; zero if there are none."""
        return self.per_station(self.share * values)

    def column(self, read: Callable[[Station], Any]) -> np.ndarray:
        """One value for each station."""
        return np.array([read(station) for station in self.stations])

    def entered_by(self, test: Callable[[Traffic], bool]) -> np.ndarray:
        """The stations at which a stream from outside arrives that passes `test`."""
        kinds = [kind for kind, traffic in self.sources if test(traffic)]
        return self.any_class(np.isin(np.arange(len(self.station)), kinds))

    # What the stations are

    @cached_property
    def servers(self) -> np.ndarray:
        """The servers of each station; with shifts, their average."""
        return self.column(
            lambda s: s.servers.rate if isinstance(s.servers, Cycle) else s.most_servers
        )

    @cached_property
    def capacity(self) -> np.ndarray:
        """The places of each station."""
        return self.column(lambda station: station.capacity)

    @cached_property
    def blocks(self) -> np.ndarray:
        """The stations that hold up the jobs for which they have no room."""
        return self.column(lambda station: station.when_full == "block")

    @cached_property
    def discipline(self) -> np.ndarray:
        """The order of service. It is "fcfs" wherever the order can make no difference."""
        named = self.column(lambda station: station.discipline or "fcfs")
        one_level = ~self.any_class(self.level > 0) & (named != "sharing")
        return np.where(one_level | np.isinf(self.servers), "fcfs", named)

    @cached_property
    def level(self) -> np.ndarray:
        """The rank of each class's priority at its station, from 0."""
        ranked = self.column(lambda station: station.discipline in ("priority", "preemptive"))
        level = np.zeros(len(self.station), int)
        for k in np.flatnonzero(ranked & np.isfinite(self.servers)):
            here = self.station == k
            level[here] = np.unique(self.priority[here], return_inverse=True)[1]
        return level

    @cached_property
    def breakdowns(self) -> list[Breakdowns | None]:
        """The breakdowns of each station, if they take any time."""
        return [
            s.breakdowns if s.breakdowns and s.breakdowns.repair.mean else None
            for s in self.stations
        ]

    @cached_property
    def loses_servers(self) -> np.ndarray:
        """The stations where a failure takes a server from all jobs, and not time from one."""
        fails = np.array([failures is not None for failures in self.breakdowns])
        return fails & np.isin(self.discipline, ["preemptive", "sharing"])

    @cached_property
    def impatient(self) -> np.ndarray:
        """The stations that jobs leave when they have waited too long."""
        return self.column(lambda s: s.patience is not None) & np.isfinite(self.servers)

    @cached_property
    def has_shifts(self) -> np.ndarray:
        """The stations whose number of servers follows a cycle."""
        return self.column(lambda station: isinstance(station.servers, Cycle))

    @cached_property
    def sheds(self) -> np.ndarray:
        """The stations that arrivals leave unserved. A job from outside has no server to hold."""
        rejects = np.isfinite(self.capacity) & (~self.blocks | self.entered_by(lambda _: True))
        return rejects | self.impatient

    @cached_property
    def lossy(self) -> np.ndarray:
        """The stations at which a job can be lost, by a timeout too."""
        timed = [any(b.timeout < math.inf for group in c for b in group) for c in self.calls]
        return self.sheds | self.any_class(timed)

    @cached_property
    def closed(self) -> np.ndarray:
        """The classes of users."""
        return np.isin(self.stream, [self.stream[users.kind] for users in self.populations])

    @cached_property
    def calling(self) -> np.ndarray:
        """The classes that make calls."""
        return np.array([bool(groups) for groups in self.calls])

    @cached_property
    def ordinary(self) -> np.ndarray:
        """The stations with unlimited room and patience, fixed servers, no calls, no users, and
        only renewal streams from outside.
        """
        special = np.isfinite(self.capacity) | self.impatient | self.has_shifts | self.loses_servers
        special |= self.any_class(self.calling | self.called | self.closed)
        return ~(special | self.entered_by(lambda traffic: not isinstance(traffic, Renewal)))

    # Times

    @cached_property
    def completions(self) -> tuple[RandomTime, ...]:
        """Each class's own service, with the repairs that interrupt it."""
        pairs = zip(self.services, (self.breakdowns[k] for k in self.station), strict=True)
        return tuple(
            Interrupted(s, b.time_to_failure, b.repair) if b and s.mean else s for s, b in pairs
        )

    def with_calls(self, own: np.ndarray, *, cut: bool = False) -> np.ndarray:
        """Each class's time `own`, plus that of the slowest call in each of its groups.

        With `cut`, a call takes no longer than its timeout.
        """
        total = np.array(own, float)
        for c in np.flatnonzero(self.calling)[::-1]:
            for group in self.calls[c]:
                total[c] += max(min(total[b.kind], b.timeout if cut else math.inf) for b in group)
        return total

    @cached_property
    def duration(self) -> np.ndarray:
        """Roughly the mean time of a visit of each class, with its calls but with no wait."""
        return self.with_calls(np.array([time.mean for time in self.completions]), cut=True)

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean time for which each class takes up a server. A shared one is free in a call."""
        own = np.array([time.mean for time in self.completions])
        return np.where(self.discipline[self.station] == "sharing", own, self.duration)

    @cached_property
    def scv(self) -> np.ndarray:
        """The SCV of that time. It is a guess where there are calls, or no finite variance."""
        scv = np.nan_to_num([time.scv for time in self.completions], posinf=INFINITE_SCV)
        return np.where(self.calling, np.maximum(scv, 1), scv)

    @cached_property
    def service_mean(self) -> np.ndarray:
        """The mean service time at each station, over all its visits."""
        return self.average(self.mean)

    @cached_property
    def service_scv(self) -> np.ndarray:
        """The SCV of the service time at each station, over all its visits."""
        ratio = self.mean / np.maximum(self.service_mean[self.station], 1e-300)
        return self.average(self.scv * ratio**2 + (ratio - 1) ** 2)

    # Traffic

    @cached_property
    def call_counts(self) -> sparse.csr_array:
        """How often each class calls each other."""
        pairs = [(c, b.kind) for c, groups in enumerate(self.calls) for g in groups for b in g]
        rows, columns = np.array(pairs, int).reshape(-1, 2).T
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), self.routing.shape)

    @cached_property
    def moves(self) -> sparse.csr_array:
        """The visits of each class that one visit leads to, by routing or by a call."""
        return self.routing + self.call_counts

    @cached_property
    def open_rate(self) -> np.ndarray:
        """The arrivals from outside per unit of time, by class."""
        rates = np.zeros(len(self.station))
        for kind, traffic in self.sources:
            rates[kind] = traffic.rate
        return rates

    @cached_property
    def arrival_rate(self) -> np.ndarray:
        """`open_rate`, and for users the most that their number and their bottleneck allow."""
        rates = self.open_rate.copy()
        for kind, size, think in self.populations:
            visits = accumulated(self.moves, 1.0 * (np.arange(len(rates)) == kind))
            round_trip = think.mean + visits @ (self.duration * ~self.called)
            demand = self.per_station(visits * self.mean) / self.servers
            rates[kind] = 1 / max(round_trip / size, demand.max())
        return rates

    @cached_property
    def arrival_scv(self) -> np.ndarray:
        """The long-run variability of the arrivals from outside, by class."""
        scv = np.ones(len(self.station))
        for kind, traffic in self.sources:
            scv[kind] = traffic.scv
        return np.nan_to_num(scv, posinf=INFINITE_SCV)

    @cached_property
    def rate(self) -> np.ndarray:
        """The visits per unit of time, by class."""
        return accumulated(self.moves, self.arrival_rate)

    @cached_property
    def period_rates(self) -> np.ndarray:
        """The visits per unit of time that each period's arrivals make, as [period, class]."""
        every, count = self.periods or (1.0, 1)
        rates, middles = np.tile(self.arrival_rate, (count, 1)), every * (np.arange(count) + 0.5)
        for kind, traffic in self.sources:
            if isinstance(traffic, Cycle):
                rates[:, kind] = traffic.at(middles)
        return accumulated(self.moves, rates.T).T

    @cached_property
    def throughput(self) -> np.ndarray:
        """The visits per unit of time, by station."""
        return self.per_station(self.rate)

    @cached_property
    def share(self) -> np.ndarray:
        """Each class's fraction of the visits to its station."""
        return self.rate / self.throughput[self.station]

    @cached_property
    def busy(self) -> np.ndarray:
        """The mean number of busy servers at each station."""
        return self.throughput * self.service_mean

    @cached_property
    def load(self) -> np.ndarray:
        """The busy fraction of each station's servers; zero at a pure delay."""
        return self.busy / self.servers

    @cached_property
    def sure_busy(self) -> np.ndarray:
        """A lower bound on the busy servers: it leaves out users, and all that loss may lessen."""
        after_loss = reachable(self.moves, self.lossy[self.station])
        cut_short = reachable(self.call_counts.T, self.lossy[self.station])
        sure = ~(self.closed | after_loss | cut_short)
        return self.per_station(self.rate * self.mean * sure)

    @cached_property
    def least_servers(self) -> np.ndarray:
        """The fewest servers with which a station may be stable, rounding included."""
        return np.floor(self.sure_busy * (1 + 1e-12)) + 1

    @cached_property
    def queues(self) -> np.ndarray:
        """The indices of the stations that have traffic, and a bound on their servers."""
        return np.flatnonzero(self.load > 0)

    @cached_property
    def work(self) -> np.ndarray:
        """The mean work that a job of each class has yet to bring to each station."""
        own = np.zeros((len(self.station), len(self.servers)))
        own[np.arange(len(own)), self.station] = self.mean
        return accumulated(self.moves, own, backward=True)

    # What depends on what

    def by_station(self, moves: sparse.sparray) -> sparse.csr_array:
        """The rate of these moves between classes, from each station to each other."""
        entries, shape = moves.tocoo(), (len(self.servers),) * 2
        ends = self.station[entries.row], self.station[entries.col]
        return sparse.csr_array((self.rate[entries.row] * entries.data, ends), shape)

    @cached_property
    def transfers(self) -> sparse.csr_array:
        """The rate at which jobs go from each station to each other, or call it."""
        return self.by_station(self.moves)

    @cached_property
    def leads_to(self) -> np.ndarray:
        """Whether station i can influence station j, in one step or more.

        Influence runs with the jobs. It also runs back from a called station, from one that
        blocks, and to the entrance of the users who pass through.
        """
        returns = sparse.diags_array(1.0 * self.closed) @ self.routing
        returns += self.call_counts + self.routing @ sparse.diags_array(
            1.0 * self.blocks[self.station]
        )
        steps = self.transfers + self.by_station(returns).T
        steps.eliminate_zeros()
        return steps @ np.isfinite(csgraph.shortest_path(steps, unweighted=True)) > 0

    def upstream(self, stations: np.ndarray) -> np.ndarray:
        """The stations in a mask, and all that can influence them."""
        return stations | self.leads_to[:, stations].any(1)

    def downstream(self, stations: np.ndarray) -> np.ndarray:
        """The stations in a mask, and all that they can influence."""
        return stations | self.leads_to[stations].any(0)

    @cached_property
    def clockwork(self) -> np.ndarray:
        """A mask of the stations with one stream of jobs, to which nothing random has happened."""
        entering = self.arrival_rate > 0
        varies = self.any_class((self.scv > 0) | entering & (self.arrival_scv > 0))
        varies |= (self.per_station(np.ones(len(entering))) > 1) | ~self.ordinary
        splits = self.any_class(self.routing.max(axis=1).toarray() < 1)
        sources = self.per_station(entering)
        alone = sources + sources @ self.leads_to == 1
        return alone & ~varies & ~self.leads_to[varies | splits].any(0)

    # Times of which only two moments are known

    @cached_property
    def assumed(self) -> np.ndarray:
        """The stations with a time whose family is not given."""
        unknown = self.any_class([isinstance(law, TwoMoments) for law in self.services])
        unknown |= self.entered_by(
            lambda t: isinstance(t, Renewal) and isinstance(t.law, TwoMoments)
        )
        unknown |= [b is not None and isinstance(b.repair, TwoMoments) for b in self.breakdowns]
        unknown |= self.column(lambda station: isinstance(station.patience, TwoMoments))
        for kind, _, think in self.populations:
            unknown[self.station[kind]] |= isinstance(think, TwoMoments)
        return unknown

    def assuming(self, family: type[Family]) -> "Flows | None":
        """The same flows with times of this family in place of gamma, if that changes any."""
        changed = []

        def swap(law: Any) -> Any:
            other = law.instead(family) if isinstance(law, TwoMoments) else law
            changed.append(other is not law)
            return other

        def station(old: Station) -> Station:
            failures = old.breakdowns and Breakdowns(
                old.breakdowns.time_to_failure, swap(old.breakdowns.repair)
            )
            return attrs.evolve(old, patience=swap(old.patience), breakdowns=failures)

        flows = attrs.evolve(
            self,
            stations=tuple(map(station, self.stations)),
            services=tuple(map(swap, self.services)),
            sources=tuple(
                Source(c, Renewal(swap(t.law)) if isinstance(t, Renewal) else t)
                for c, t in self.sources
            ),
            populations=tuple(p._replace(think=swap(p.think)) for p in self.populations),
        )
        return flows if any(changed) else None
