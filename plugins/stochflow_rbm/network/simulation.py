"""Runs the discrete-event simulation until it is accurate enough or out of time."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stochflow.errors import StochflowError
from stochflow_rbm.network import layout
from stochflow_rbm.network.decomposition import scales
from stochflow_rbm.network.exactness import surely_stable
from stochflow_rbm.network.flows import Flows
from stochflow_rbm.network.journeys import Journey
from stochflow_rbm.network.sample import Sample

BATCHES = 256
MEMORIES = 160
"""The least length of a run, in multiples of the network's memory. A 16th is warm-up."""
MAX_BYTES = 500_000_000


class Unstable(StochflowError):
    """The queues grow without bound, although every load is below one."""


class Simulation:
    """One run from an empty network, of at most `seconds`. Its batches double as it goes."""

    def __init__(
        self, flows: Flows, journeys: Sequence[Journey], seed: int, seconds: float = math.inf
    ) -> None:
        self.flows, self.journeys = flows, journeys
        self._seconds, self.spent = seconds, 0.0
        self._least = max(MEMORIES * scales(flows).memory * flows.rate.sum(), 2.0**17)
        self._rng = np.random.default_rng(seed)
        self._rules, self._probes = layout.rules_of(flows), layout.probes_of(flows, journeys)
        self._state = layout.empty(flows, self._rules, self._probes, self._rng)
        size, count = len(flows.servers), len(journeys)
        self._totals = layout.Totals(
            np.zeros((BATCHES, size)),
            np.zeros((BATCHES, size)),
            np.zeros((BATCHES, count)),
            np.zeros((BATCHES, count, len(layout.EDGES)), np.uint32),
            np.zeros((BATCHES, len(self._probes.controlled), layout.POWERS)),
        )
        self._crowd = np.zeros(BATCHES)
        self._count, self._slices = 0, 8
        self._advance(0)  # compile before any clock starts

    @property
    def visits(self) -> int:
        """The visits simulated so far."""
        return self._count * self._slices * layout.SLICE

    def run(self, shortfall: Callable[[Sample], float]) -> Sample | None:
        """Go on until `shortfall`, the ratio of the errors to those wanted, is at most one.

        Returns `None` if the network cannot be seen to settle in the time that is left.
        """
        goal = self._least
        while True:
            in_time = self._reach(goal)
            crowd = self._crowd[self._count // 16 : self._count]
            self._refuse_growth(crowd, 1000 if in_time else 20)
            if self.visits < self._least:
                return None
            sample = self._sample() if _is_level(crowd) else None
            ratio = 2.0 if sample is None else shortfall(sample)
            if ratio <= 1 or not in_time:
                return sample
            # Looking rarely keeps a run from stopping whenever its error bar is luckily short.
            goal = self.visits * min(1.25 * ratio * ratio, 4.0)

    def _reach(self, goal: float) -> bool:
        """Run to `goal` visits, unless time or memory runs out, or clearly will before `_least`."""
        while self.visits < goal:
            start = time.thread_time()
            used = self.spent / self._seconds
            if used >= 1 or used > max(0.1, 2 * self.visits / self._least) or not self._batch():
                return False
            self.spent += time.thread_time() - start
        return True

    def _sample(self) -> Sample:
        kept = slice(self._count // 16, self._count)
        totals = layout.Totals(*(sums[kept].copy() for sums in self._totals))
        return Sample(self.flows, self.journeys, totals, self.visits)

    def _refuse_growth(self, crowd: np.ndarray, times_expected: float) -> None:
        if surely_stable(self.flows) or len(crowd) < 8:
            return
        early, *_, late = (part.mean() for part in np.array_split(crowd, 3))
        expected = 1 + self.flows.busy.sum() + self.flows.throughput @ scales(self.flows).wait
        if late > 2 * early and late > times_expected * expected:
            raise Unstable(
                f"the network appears to be unstable: its queues keep growing, to {crowd[-1]:,.0f} "
                f"jobs after {self.visits:,} simulated visits. Below load 1 this can happen when "
                "jobs return to a station with very different service times; add servers there, "
                "or lower the arrival rates"
            )

    def _batch(self) -> bool:
        """Run one more batch, unless the jobs no longer fit in memory."""
        if self._count == BATCHES:
            self._count, self._slices = BATCHES // 2, 2 * self._slices
            self._crowd[: self._count] = self._crowd[1::2]
            for sums in self._totals:
                sums[: self._count], sums[self._count :] = sums[::2] + sums[1::2], 0
        left = self._slices
        while left := self._advance(left):
            if 2 * sum(array.nbytes for array in self._state) > MAX_BYTES:
                return False
            self._state = layout.doubled(self._state)
        state = self._state
        self._crowd[self._count] = state.size[0]
        self._count += 1
        now = state.due[0]
        state.due[: state.size[0]] -= now
        state.free[:] -= now
        # Clockwork streams would keep their first offset for ever, so let it drift.
        clocks = (self.flows.arrival_rate > 0) & (self.flows.arrival_scv == 0)
        if clocks.sum() > 1:
            state.pause[:] = clocks * self._rules.gap_mean * self._rng.random(len(clocks))
        return True

    def _advance(self, slices: int) -> int:
        from stochflow_rbm.network.events import advance  # formulas need not wait for numba

        totals = layout.Totals(*(sums[self._count] for sums in self._totals))
        return advance(self._rng, slices, self._rules, self._probes, self._state, totals)


class Run(NamedTuple):
    """A sample, if there is one, and the simulation that can extend it."""

    sample: Sample | None = None
    simulation: Simulation | None = None


def _is_level(crowd: np.ndarray) -> bool:
    """Whether the number of jobs forgets itself within a 32nd of the run."""
    groups = np.array([part.mean() for part in np.array_split(crowd, 32)]) - crowd.mean()
    return bool(groups[1:] @ groups[:-1] <= 0.6 * groups @ groups or abs(groups).max() < 2)
