"""Lays out the histograms in which a run records the times of spans."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.model.spans import Span
from stochflow_rbm.network.solvers.scales import typical
from stochflow_rbm.network.solvers.simulation.records import PROBE, Tally

BATCHES = 256
OCTAVES = 64
LOWEST, LOWEST_WAIT = -18, -40
"""Times below two to this power of the typical one count as none. Rounding blurs a latency's floor,
but a wait of none is exact.
"""
BITS, PERIOD_BITS = 7, 5
"""An octave has two to this power of bins, and fewer where there is a histogram for each period."""


class Probe(NamedTuple):
    """A span over the whole cycle, measured as one or `by_period`."""

    span: Span
    by_period: bool = False

    @classmethod
    def of(cls, span: Span) -> "Probe":
        """The probe that answers questions about a span."""
        return cls(span.all_periods, span.period is not None)


def edges(record: np.void) -> np.ndarray:
    """The left edges of a probe's bins, as times above its floor."""
    leading = np.arange(1, record["bins"], dtype=np.int64) + record["base"]
    return np.r_[0.0, (leading << record["shift"]).view(float)] / record["scale"]


def tally_of(flows: Flows, probes: Sequence[Probe], classes: np.ndarray) -> Tally:
    """Empty histograms. Each of `classes` is told where its probes are listed."""
    records, stops = np.zeros(len(probes), PROBE), list[int]()
    members = np.zeros((len(classes), 3, len(probes)), bool)
    rows = cells = 0
    for n, (span, by_period) in enumerate(probes):
        path, record = journey(flows, span), records[n]
        periods = flows.periods[1] if by_period and flows.periods else 1
        bits = PERIOD_BITS - (periods > 200) if by_period else BITS
        record["floor"], record["scale"] = path.floor, 1 / typical(path)
        record["shift"], record["bins"] = 52 - bits, 1 + (OCTAVES << bits)
        record["base"] = ((1023 + (LOWEST_WAIT if span.is_wait else LOWEST)) << bits) - 1
        record["row"], record["periods"], record["table"] = rows, periods, cells
        record["length"], record["stops"] = len(span.stations), len(stops)
        rows, cells = rows + periods, cells + periods * int(record["bins"])
        stops += span.stations
        if span.origins or span.is_wait:
            members[:, int(not span.is_wait), n] = span.first_classes(flows)
        else:
            members[:, 2, n] = flows.station == span.stations[-1]
    bounds = np.r_[0, members.sum(2).cumsum()]
    for n, name in enumerate(["waits", "stays", "runs", "probes_end"]):
        classes[name] = bounds[n::3][: len(classes)]
    return Tally(
        records,
        members.nonzero()[2].astype(np.uint32),
        np.array(stops, float),
        np.zeros(cells, np.uint32),
        np.zeros((BATCHES, cells + 1), np.uint32),  # Only the pages that are used take memory.
        np.zeros((BATCHES, rows, 2)),
    )


def ring_size(probes: Sequence[Probe]) -> int:
    """The visits that a job must remember: a power of two, or none."""
    longest = max(len(probe.span.stations) for probe in probes)
    return 2 ** math.ceil(math.log2(longest)) if longest > 1 else 0
