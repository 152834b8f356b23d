"""What a run of the simulation has measured."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.journeys import Journey, journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.band import Band
from stochflow_rbm.network.solvers.base import Answer, Question, read
from stochflow_rbm.network.solvers.simulation import records
from stochflow_rbm.network.solvers.simulation.batches import Batches
from stochflow_rbm.network.solvers.simulation.doubts import UNSEEN, Doubts
from stochflow_rbm.network.solvers.simulation.layout import Layout
from stochflow_rbm.network.solvers.simulation.probes import Probe, edges

LEAST_BATCHES = 9
"""A shorter run gives no error bar. A batch is at least one cycle."""
WARM_UPS = 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 13 / 16, 7 / 8
FEW_OVERDUE = 1e-4
MOST_DOUBT = 0.3
"""If a larger share of the journeys is in doubt, the run says nothing about them."""


class Sample:
    """The complete batches of a run, after its warm-up. It is void once the run goes on.

    The run began empty, so it lacks the jobs that would have been born before. They are about as
    many as those that are older than the warm-up at its end. These are called overdue.
    """

    def __init__(self, layout: Layout, probes: Sequence[Probe]) -> None:
        self.flows, self._layout, self._probes = layout.flows, layout, list(probes)
        clock, actors = layout.state.clock[0], layout.state.actors
        self._tick, self._count = float(clock["tick"]), int(clock["batch"])
        inside = actors["kind"] >= 0
        self._ages, self._places = (
            clock["now"] - actors["born"][inside],
            self.flows.station[actors["kind"][inside]],
        )
        self._kept = slice(self._warm_up(), self._count)
        self._bands: dict[Span, tuple[Band, int]] = {}

    def _warm_up(self) -> int:
        """The batches to drop: as few as leave hardly any job overdue."""
        flows, count = self.flows, self._count
        options = [
            n
            for share in WARM_UPS
            if count - (n := max(1, int(share * count))) >= LEAST_BATCHES - 1
        ]
        rate = flows.arrival_rate @ self._layout.kept[flows.station]
        overdue = [
            np.count_nonzero(self._ages > n * self._tick) / (rate * (count - n) * self._tick)
            for n in options
        ]
        return options[np.argmin(np.maximum(overdue, FEW_OVERDUE))] if options else count

    @cached_property
    def _totals(self) -> np.ndarray:
        return self._layout.history.totals[self._kept]

    @cached_property
    def _batches(self) -> Batches:
        controls = self._layout.controls.sums[self._kept]
        return Batches(controls.reshape(len(controls), -1))

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.full(len(self._totals), self._tick)

    @cached_property
    def _doubts(self) -> Doubts:
        flows, crowd = self.flows, self._layout.history.crowd[self._kept]
        # The jobs in service at a large station vary slowly, but make no one wait.
        queue = np.where(flows.any_class(flows.closed), crowd, np.maximum(crowd - flows.servers, 0))
        often_waits = self._batches.spread(self._totals[..., records.WAIT]) >= 0.9
        return Doubts(flows, self._lengths.sum(), self._batches.is_level(queue), often_waits)

    def _overdue(self, stations: np.ndarray) -> np.ndarray:
        """The ages of the overdue jobs at the stations of a mask."""
        return self._ages[(self._ages > self._kept.start * self._tick) & stations[self._places]]

    def answer(self, question: Question) -> Answer:
        """The answer to a question about the stations, or about a span that has a probe."""
        if self._kept.start >= self._count:
            shape = question.at.shape if question.span else self.flows.servers.shape
            return Answer(Estimate(np.zeros(shape), np.inf), "simulation")
        if question.span is None:
            return Answer(self._by_station(question.what), "simulation")
        span, path = question.span, journey(self.flows, question.span)
        histogram, sums = self._recorded(span)[1:]
        finished = histogram.sum(1, dtype=float)
        overdue, count = self._overdue(path.depends_on), max(finished.sum(), 1.0)
        if span.period is not None:  # They belong to all periods, and are few.
            count *= self._layout.tally.probes[self._probes.index(Probe.of(span))]["periods"]
        doubts = self._doubts
        doubt = doubts.share(path) + len(overdue) / count
        band = None
        if question.what == "mean":
            found = _wider(
                self._batches.ratio(sums[:, records.SUM], finished),
                self._doubts.mean(path) + 2 * overdue.sum() / count,
            )
        elif question.what == "throughput":
            found = self._batches.ratio(finished, self._lengths)
            jammed = doubts.struck(path, doubts.giants.jammed)
            found = self._per_period(
                _wider(found, (doubt + jammed) * found.value + UNSEEN / self._lengths.sum()), span
            )
        elif question.what == "lost":
            found = _wider(
                self._share(sums[:, records.MISSED], finished + sums[:, records.MISSED], path),
                doubt,
            )
        else:
            if span not in self._bands:
                self._bands[span] = self._band(span, path, len(overdue) / count)
            band = self._bands[span]
            found = read(band[0], path.floor, question)
            if question.what == "late":
                found = self._late(found, span, path, doubt)
        if doubt > MOST_DOUBT:
            return Answer(Estimate(found.value, np.inf), "simulation")
        return Answer(found, "simulation", *(band or ()))

    def _per_period(self, found: Estimate, span: Span) -> Estimate:
        periods = 1 if span.period is None or not self.flows.periods else self.flows.periods[1]
        return Estimate(periods * found.value, periods * found.error)

    def _share(self, cases: np.ndarray, among: np.ndarray, path: Journey) -> Estimate:
        """The share of cases that may be rare, and come in clumps."""
        visited = path.station_visits > 0
        if not self.flows.lossy[visited].any():
            return Estimate(0.0)
        clump = 1.0 if self._batches.spread(cases) >= 0.9 else self._doubts.spell(path)
        found, giants = self._batches.ratio(cases, among), self._doubts.giants
        struck = self._doubts.struck(path, giants.jammed + giants.factor * found.value)
        return _wider(found, UNSEEN * clump / max(among.sum(), 1.0) + struck)

    def _late(self, tail: Estimate, span: Span, path: Journey, doubt: float) -> Estimate:
        """The share that is lost or slow, from the share of the served that is slow."""
        histogram, sums = self._recorded(span)[1:]
        lost = self._share(
            sums[:, records.MISSED], histogram.sum(1) + sums[:, records.MISSED], path
        )
        error = (1 - lost.value) * tail.error + (1 - tail.value + tail.error) * (
            lost.error + doubt * (lost.error > 0)
        )
        return Estimate(
            lost.value + (1 - lost.value) * tail.value,
            np.nan_to_num(error, nan=np.inf, posinf=np.inf),
        )

    def _recorded(self, span: Span) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bins of a span that were ever hit, their counts by batch, and the batches' sums."""
        tally = self._layout.tally
        record, period = tally.probes[self._probes.index(Probe.of(span))], (span.period or 0)
        period %= int(record["periods"])
        columns = tally.columns[record["table"] + period * record["bins"] :][: record["bins"]]
        hit = np.flatnonzero(columns)
        return (
            hit,
            tally.counts[self._kept, columns[hit]],
            tally.sums[self._kept, record["row"] + period],
        )

    def _band(self, span: Span, path: Journey, overdue: float) -> tuple[Band, int]:
        """The tail of the time above its floor, and the last point that the run resolves.

        Beyond it too few excursions came so far, and the band is only a bound.
        """
        seen, histogram, _ = self._recorded(span)
        x, used = (
            edges(self._layout.tally.probes[self._probes.index(Probe.of(span))]),
            histogram.any(0),
        )
        seen, histogram = seen[used], histogram[:, used]
        if not len(seen):
            return Band(x, 0 * x, 0 * x, 0 * x + 1), 0
        above = np.ascontiguousarray(histogram[:, ::-1].cumsum(1, dtype=float)[:, ::-1])
        found, count = self._batches.ratio(above, above[:, :1]), above[:, 0].sum()
        good = (found.error < 0.6 * found.value) & (self._batches.spread(above) > 0.6)
        resolved = int(np.logical_and.accumulate(good).sum())

        beyond = np.arange(len(seen) + 1) >= resolved
        value = np.where(beyond[:-1], above.sum(0) / count, found.value.clip(max=1))
        spell = 1 + (self._doubts.spell(path) - 1) * min(
            count / (path.rate * self._lengths.sum()), 1
        )
        error = np.r_[found.error, 0.0] + UNSEEN * np.where(beyond, spell, 1.0) / count
        place = np.searchsorted(seen, np.arange(len(x)))
        tail = np.minimum.accumulate(np.r_[value, 0.0])[place]
        error = error[place] + self._doubts.tail(path, path.floor + x) + overdue

        # An atom, or a jump of the density, may lie anywhere in its bin.
        mass, widths = np.zeros(len(x)), np.diff(x, append=2 * x[-1])
        mass[seen] = histogram.sum(0) / count
        density = np.pad(mass / widths, 1, mode="edge")
        lump = np.maximum(mass - widths * np.minimum(density[:-2], density[2:]), 0)
        has_atom = span.is_wait or any(self.flows.completions[c].atom for c in path.classes)
        if has_atom and (span.is_wait or mass[0] > 100 * mass[1:129].sum()):
            tail[0], error[0], lump[0] = tail[1], error[1], 0.0
        giants = self._doubts.giants
        struck = self._doubts.struck(path, giants.held) + self._doubts.struck(
            path, giants.factor
        ) * tail * (1 - tail)
        low, high = tail - error - lump, tail + error + np.r_[0.0, lump[:-1]] + struck
        low = np.maximum.accumulate(low.clip(0)[::-1])[::-1]
        high = np.minimum.accumulate(high.clip(max=1))
        # A law that ends abruptly is resolved up to the point where its tail is zero.
        last = seen[resolved - 1] + 2 * (resolved == len(seen)) if resolved else 0
        return Band(x, low, tail, high), int(min(last, len(x) - 1))

    def _by_station(self, what: str) -> Estimate:
        flows, doubts, lengths = self.flows, self._doubts, self._lengths[:, None]
        asked, started, shed, wait, queued, stay, held = np.moveaxis(self._totals, 2, 0)
        visits = np.maximum(asked.sum(0), 1.0)
        rate = visits / lengths.sum()
        overdue = np.bincount(self._places, self._ages > self._kept.start * self._tick, len(rate))
        missing = np.minimum((overdue + overdue @ flows.leads_to) / visits, 1.0)
        share = doubts.unsettled + doubts.giants.jammed + missing + UNSEEN / visits
        if what in ("visits", "load"):
            found = self._batches.ratio(
                asked if what == "visits" else held * self._load_per_work, lengths
            )
            doubt = (
                found.value * share
                + (what == "load")
                * flows.per_station(flows.rate * doubts.giants.service)
                / flows.servers
            )
        elif what == "shed":
            found = self._batches.ratio(shed, asked)
            doubt = (share + doubts.giants.factor * found.value) * flows.sheds
        else:
            sums = {"wait": wait, "waiting": queued, "present": stay}[what]
            found = self._batches.ratio(sums, started if what == "wait" else lengths)
            doubt = doubts.waits * (1.0 if what == "wait" else rate) + 2 * missing * found.value
            doubt += (what == "present") * flows.per_station(flows.rate * doubts.giants.service)
        error = np.where(
            (missing > MOST_DOUBT) | (doubts.unsettled > MOST_DOUBT), np.inf, found.error + doubt
        )
        return Estimate(found.value, np.where(flows.throughput > 0, error, 0.0))

    @property
    def _load_per_work(self) -> np.ndarray:
        """Where failures take servers away, the time of their repairs is not in the sums."""
        flows = self.flows
        repairs = [b.repair.mean / b.time_to_failure if b else 0.0 for b in flows.breakdowns]
        return (1 + flows.loses_servers * np.array(repairs)) / flows.servers


def _wider(found: Estimate, doubt: float | np.ndarray) -> Estimate:
    return Estimate(found.value, found.error + doubt)
