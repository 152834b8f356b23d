"""Lays a network out in the arrays of the compiled loop."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from stochflow_rbm.network.model.distributions.families import Exponential
from stochflow_rbm.network.model.flows import Flows, leaving
from stochflow_rbm.network.model.traffic import Cycle, Renewal, Traffic
from stochflow_rbm.network.solvers.scales import scales
from stochflow_rbm.network.solvers.simulation import records
from stochflow_rbm.network.solvers.simulation.probes import BATCHES, Probe, ring_size, tally_of
from stochflow_rbm.network.solvers.simulation.records import Agenda, Controls, History, Rules, State
from stochflow_rbm.network.solvers.simulation.tapes import Drifting, Recorder


class Layout:
    """The empty network, of which only the stations in the mask `kept` get jobs."""

    def __init__(self, flows: Flows, probes: Sequence[Probe], kept: np.ndarray, seed: int) -> None:
        self.flows, self.kept = flows, kept
        self._rates = flows.rate * kept[flows.station]
        chooses = flows.routing.max(axis=1).toarray() < 1
        self.recorder = Recorder(
            np.random.Generator(np.random.SFC64(seed)),
            self._rates @ (chooses & (leaving(flows.routing) < 1)),
        )
        self._timers: list[tuple[int, int, np.ndarray]] = []
        self._shifts: list[float] = []
        classes, stations = self._classes(), self._stations()
        self.rules = Rules(
            classes, *self._moves(classes), *self._calls(classes), np.array(self._shifts, np.int32)
        )
        self.tally = tally_of(flows, probes, classes)
        self.controls = self._controls(classes)
        self.state, self.agenda = self._start(stations, ring_size(probes))
        size = len(stations)
        self.history = History(
            np.zeros((BATCHES, *self.state.totals.shape)), np.zeros((BATCHES, size))
        )
        self.tapes = self.recorder.tapes()

    def _classes(self) -> np.ndarray:
        flows, recorder = self.flows, self.recorder
        classes = np.zeros(len(flows.station), records.CLASS)
        classes["station"], classes["level"], classes["closed"] = (
            flows.station,
            flows.level,
            flows.closed,
        )
        for c in np.flatnonzero(self._rates).tolist():
            time = (flows.services if flows.loses_servers[flows.station[c]] else flows.completions)[
                c
            ]
            classes[c]["service"], classes[c]["mean"] = (
                recorder.tape_of(time, flows.rate[c]),
                time.mean,
            )
        sources = [source for source in flows.sources if self._rates[source.kind]]
        drifts = sum(traffic.scv == 0 for _, traffic in sources) > 1
        for c, traffic in sources:
            gaps = (
                Drifting(1 / traffic.rate, recorder.rng)
                if drifts and traffic.scv == 0
                else traffic.gaps(recorder.rng)
            )
            # A renewal stream starts at a random offset. Any other keeps to its own clock.
            first = (
                recorder.rng.random(1) / traffic.rate if isinstance(traffic, Renewal) else gaps(1)
            )
            classes[c]["gaps"], classes[c]["rate"] = (
                recorder.add(gaps, traffic.rate),
                _control_rate(traffic),
            )
            self._timers.append((records.ARRIVAL, c, first))
        for c, size, think in flows.populations:
            if self._rates[c]:
                classes[c]["gaps"] = recorder.tape_of(think, flows.arrival_rate[c])
                self._timers.append(
                    (
                        records.THOUGHT,
                        c,
                        recorder.rng.random(size) * think.sample(recorder.rng, size),
                    )
                )
        return classes

    def _stations(self) -> np.ndarray:
        flows = self.flows
        stations = np.zeros(len(flows.stations), records.STATION)
        stations["peak"] = flows.column(lambda s: min(s.most_servers, records.UNLIMITED))
        stations["staffed"] = stations["peak"]
        stations["capacity"], stations["blocks"] = (
            flows.capacity.clip(max=records.UNLIMITED),
            flows.blocks,
        )
        stations["discipline"][flows.discipline == "preemptive"] = records.PREEMPTIVE
        stations["discipline"][flows.discipline == "sharing"] = records.SHARING
        np.maximum.at(stations["levels"], flows.station, (flows.level + 1).astype(np.uint32))
        # Each station has actors for its two sets of lines, its door and its timer.
        stations["timer"] = (2 * stations["levels"] + 2).cumsum()
        stations["door"] = stations["timer"] - 1
        stations["line"] = stations["door"] - 2 * stations["levels"]
        for k in np.flatnonzero(self.kept & (flows.throughput > 0)).tolist():
            self._add_timers(k, stations[k])
        stations["servers"] = stations["staffed"]
        return stations

    def _add_timers(self, k: int, record: np.void) -> None:
        flows, station, recorder = self.flows, self.flows.stations[k], self.recorder
        if flows.impatient[k]:
            record["patience"] = recorder.tape_of(station.patience, flows.throughput[k])
        if isinstance(shifts := station.servers, Cycle):
            record["shifts"], record["periods"] = len(self._shifts), len(shifts.values)
            record["every"], record["staffed"] = shifts.every, shifts.values[0]
            self._shifts += shifts.values
            self._timers.append((records.SHIFT, k, np.array([shifts.every])))
        if flows.loses_servers[k] and (failures := station.breakdowns):
            gap = failures.time_to_failure / record["peak"]
            record["failures"] = recorder.tape_of(Exponential(gap), 1 / gap)
            record["repairs"] = recorder.tape_of(failures.repair, 1 / gap)
            self._timers.append((records.FAILURE, k, np.zeros(1)))

    def _moves(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A move to a station that is not kept leaves the network."""
        routing = self.flows.routing @ sparse.diags_array(1.0 * (self._rates > 0))
        moves = sparse.csr_array(sparse.hstack([leaving(routing)[:, None], routing]))
        moves.eliminate_zeros()
        classes["moves"], classes["last_move"] = moves.indptr[:-1], moves.indptr[1:] - 1
        rows = np.split(moves.data, moves.indptr[1:-1])
        return np.concatenate([row.cumsum() for row in rows]), moves.indices.astype(
            np.int32
        ) + records.DONE

    def _calls(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds = np.cumsum([0, *map(len, self.flows.calls)])
        classes["stages"], classes["last_stage"] = bounds[:-1], bounds[1:]
        groups = [group for stages in self.flows.calls for group in stages]
        branches = [(b.timeout, b.kind, b.retries) for group in groups for b in group]
        return np.cumsum([0, *map(len, groups)], dtype=np.uint32), np.array(
            branches, records.BRANCH
        )

    def _controls(self, classes: np.ndarray) -> Controls:
        """The stations that get control variates are those whose luck moves the waits most."""
        flows, scale = self.flows, scales(self.flows)
        luck = self.kept * scale.relaxation * (flows.throughput * scale.wait) ** 2
        chosen = np.argsort(-luck)[: min(records.CONTROLLED, (luck > 1e-3 * luck.max()).sum())]
        slot = np.full(len(luck), len(chosen))
        slot[chosen] = np.arange(len(chosen))
        has_variance = [time.scv < np.inf for time in flows.completions]
        classes["control"] = np.where(has_variance, slot[flows.station], len(chosen))
        delay, servers, mean = (
            scale.delay[chosen],
            flows.servers[chosen],
            flows.service_mean[chosen],
        )
        shares = flows.discipline[chosen] == "sharing"
        per_job = np.where(
            shares,
            1 / (servers + flows.throughput[chosen] * delay),
            (servers == 1) * mean / delay / 2,
        )
        work = flows.work[:, chosen]
        return Controls(
            chosen.astype(np.uint32),
            np.column_stack([1 / (servers * delay), per_job]),
            np.ascontiguousarray(np.vstack([work, np.zeros(len(chosen))])),
            np.ascontiguousarray(flows.routing @ work),
            np.zeros(len(chosen) + 1),
            np.zeros(len(chosen)),
            np.zeros((BATCHES, len(chosen), records.POWERS)),
        )

    def _start(self, stations: np.ndarray, ring: int) -> tuple[State, Agenda]:
        fixed = int(stations["timer"][-1]) + 1
        steps, targets, times = zip(*self._timers, strict=True)
        counts, due = [len(part) for part in times], np.concatenate(times)
        actors = np.zeros(fixed + len(due), records.ACTOR)
        actors["next"] = actors["previous"] = np.arange(len(actors))
        actors["kind"] = -1
        actors["step"][:fixed] = records.SHARED
        actors["target"][stations["timer"]] = np.arange(len(stations))
        actors["step"][fixed:] = np.repeat(steps, counts)
        actors["target"][fixed:] = actors["origin"][fixed:] = np.repeat(targets, counts)

        order = due.argsort(kind="stable")  # A sorted array is a heap.
        who = np.r_[0, fixed + order, np.zeros(fixed, int)].astype(np.uint32)
        place = np.zeros(len(actors), np.uint32)
        place[fixed + order] = 1 + np.arange(len(due))
        agenda = Agenda(
            np.r_[-np.inf, due[order], np.full(fixed, np.inf)], who, place, np.array([len(due), 0])
        )

        clock = np.zeros(1, records.CLOCK)
        clock["margin"] = records.SLICE * (2 + np.diff(self.rules.stages).max(initial=0))
        clock["period"] = self.flows.periods[0] if self.flows.periods else 1.0
        totals = np.zeros((len(stations), records.HELD + 1))
        return State(clock, actors, stations, totals, np.zeros((len(actors), ring, 2))), agenda

    @property
    def bytes_per_actor(self) -> int:
        """The memory that one more job takes."""
        return records.ACTOR.itemsize + 16 + 16 * self.state.recent.shape[1]

    def grow(self) -> None:
        """Double the pool of actors."""
        state, clock = self.state, self.state.clock[0]
        old, more = len(state.actors), max(len(state.actors), 2 * int(clock["margin"]))
        fresh = np.zeros(more, records.ACTOR)
        fresh["step"], fresh["kind"] = records.FREE, -1
        fresh["next"] = np.r_[old + np.arange(1, more), clock["free"]]
        clock["free"], clock["spare"] = old, clock["spare"] + more
        self.state = state._replace(
            actors=np.concatenate([state.actors, fresh]),
            recent=np.pad(state.recent, ((0, more), (0, 0), (0, 0))),
        )
        due, who, place, header = self.agenda
        self.agenda = Agenda(
            np.r_[due, np.full(more, np.inf)],
            np.pad(who, (0, more)),
            np.pad(place, (0, more)),
            header,
        )

    def turn_back(self, time: float) -> None:
        """Subtract `time` from every clock reading, which would otherwise lose its last digits."""
        state = self.state
        for records_, names in (
            (state.clock, "now end"),
            (state.actors, "born arrived since"),
            (state.stations, "updated"),
        ):
            for name in names.split():
                records_[name] -= time
        state.recent[..., 1] -= time
        self.agenda.due[:] -= time


def _control_rate(traffic: Traffic) -> float:
    """The rate against which a gap is a surprise, or 0 if the gaps make no control variate."""
    return traffic.rate if isinstance(traffic, Renewal) and 0 < traffic.scv < np.inf else 0.0
