"""What a run of the simulation has measured."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.band import Band
from stochflow_rbm.network.batches import Batches
from stochflow_rbm.network.decomposition import scales
from stochflow_rbm.network.flows import Flows
from stochflow_rbm.network.journeys import Journey
from stochflow_rbm.network.layout import EDGES, Totals

UNSEEN = 6.0
"""An event that would occur this often in a run on average is missed once in 400 runs."""


class Sample:
    """The batches of a run after its warm-up. `visits` counts the whole run."""

    def __init__(
        self, flows: Flows, journeys: Sequence[Journey], totals: Totals, visits: int
    ) -> None:
        self.flows, self.totals, self.visits = flows, totals, visits
        self._slots = {journey.key: slot for slot, journey in enumerate(journeys)}
        self._batches = Batches(totals.controls.reshape(len(totals.controls), -1))
        self._duration = totals.visits.sum() / flows.rate.sum()

    @cached_property
    def _unseen_wait(self) -> np.ndarray:
        """By station, the mean wait that busy spells too rare to show in the run could add."""
        flows, scale = self.flows, scales(self.flows)
        sparse = self._batches.spread(self.totals.station_wait) < 0.9
        spell = 1 + flows.throughput * scale.relaxation
        longest = scale.delay + flows.service_mean / flows.servers
        visits = np.maximum(self._duration * flows.throughput, 1e-300)
        return np.where(sparse, UNSEEN, 1.0) * np.minimum(spell * longest / visits, 1e300)

    def waits(self) -> Estimate:
        """The mean wait of a visit to each station."""
        found = self._batches.ratio(self.totals.station_wait, self.totals.visits)
        return Estimate(found.value, found.error + self._unseen_wait)

    def wait(self, journey: Journey) -> Estimate:
        """The mean of the sum of the waits on a journey."""
        slot = self._slots[journey.key]
        counts = self.totals.histogram[:, slot].sum(1)
        found = self._batches.ratio(self.totals.journey_wait[:, slot], counts)
        unseen = journey.visits @ self._unseen_wait[journey.station]
        return Estimate(found.value, found.error + unseen)

    def band(self, journey: Journey) -> tuple[Band, int]:
        """The tail of the latency above its floor, and the last point that the run resolves.

        Beyond it too few excursions came so far, and the band is only a bound.
        """
        histogram = self.totals.histogram[:, self._slots[journey.key]]
        mass = histogram.sum(0)
        seen = np.flatnonzero(mass)
        count, edges = max(mass.sum(), 1), journey.unit * EDGES
        above = histogram[:, seen][:, ::-1].cumsum(1, dtype=float)[:, ::-1]
        found = self._batches.ratio(above, above[:, :1])
        good = (found.error < 0.6 * found.value) & (self._batches.spread(above) > 0.6)
        resolved = int(np.logical_and.accumulate(good).sum())

        spell = 1 + journey.rate * scales(self.flows).memory
        beyond = np.arange(len(seen) + 1) >= resolved
        value = np.where(beyond[:-1], above.sum(0) / count, found.value.clip(max=1))
        error = np.r_[found.error, 0.0] + UNSEEN * np.where(beyond, spell, 1.0) / count
        place = np.searchsorted(seen, np.arange(len(edges)))
        tail, error = np.minimum.accumulate(np.r_[value, 0.0])[place], error[place]

        # An atom, or a jump of the density, may lie anywhere in its bin.
        widths = np.diff(edges, append=2 * edges[-1])
        density = np.pad(mass / count / widths, 1, mode="edge")
        lump = np.maximum(mass / count - widths * np.minimum(density[:-2], density[2:]), 0)
        low, high = tail - error - lump, tail + error + np.r_[0.0, lump[:-1]]
        if not self.flows.scv[journey.classes].any():
            tail[0], high[0] = tail[1], tail[1] + error[1]
            high[1] = high[0]
        low = np.maximum.accumulate(low.clip(0)[::-1])[::-1]
        high = np.minimum.accumulate(high.clip(max=1))
        # A law that ends abruptly is resolved up to the point where its tail is zero.
        last = seen[resolved - 1] + 2 * (resolved == len(seen)) if resolved else 0
        return Band(edges, low, tail, high), int(min(last, len(edges) - 1))
