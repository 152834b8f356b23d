"""Runs the discrete-event simulation until it is accurate enough or out of time."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from stochflow.errors import InputError
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.scales import loop_length
from stochflow_rbm.network.solvers.simulation import failures, records
from stochflow_rbm.network.solvers.simulation.layout import Layout
from stochflow_rbm.network.solvers.simulation.probes import BATCHES, Probe
from stochflow_rbm.network.solvers.simulation.sample import LEAST_BATCHES, Sample
from stochflow_rbm.network.solvers.stability import Unstable, surely_stable

FASTEST_VISIT = 5e-8
"""The seconds that a visit takes at the very least."""
FIRST_VISITS = 2**17
"""The length of a run at its first look."""
MAX_BYTES = 1_000_000_000
"""For the jobs that are in the network at once."""
CLOCK_RANGE = 2.0**22
"""The clock is turned back once it reads this many of the shortest mean services."""
STALL = 1_000_000
"""So many events at one instant, and ten more for each user, show that time cannot pass."""


def require_time_for_cycles(flows: Flows, budget: float, share: float = 1.0) -> None:
    """Refuse a cycle or a trace that a run with this `share` of the budget cannot repeat enough."""
    visits = loop_length(flows) * flows.throughput.sum()
    needed = LEAST_BATCHES * visits * FASTEST_VISIT / share
    if visits > FIRST_VISITS and needed > budget:
        raise InputError(
            f"one round of the cycle or trace has {visits:.2g} visits, and an error bar needs "
            f"{LEAST_BATCHES} rounds; raise the budget to {math.ceil(3 * needed)} or more. If "
            "every period is much longer than any backlog lasts, a smaller `every` gives about "
            "the same answers"
        )


class Run:
    """One run from an empty network. Its batches double in length as it goes."""

    def __init__(self, flows: Flows, probes: Sequence[Probe], kept: np.ndarray, seed: int) -> None:
        self.flows, self.probes, self.kept = flows, probes, kept
        self.layout = Layout(flows, probes, kept, seed)
        first = FIRST_VISITS / flows.throughput[kept].sum()
        # A batch holds whole cycles, so that all batches are alike.
        loop, tick = loop_length(flows), first / BATCHES
        self._clock["tick"] = self._clock["end"] = loop * math.ceil(tick / loop) if loop else tick
        self._first_look = max(first, LEAST_BATCHES * self._clock["tick"])
        self._range = CLOCK_RANGE * flows.mean[flows.mean > 0].min(initial=np.inf)
        self._sample: Sample | None = None
        self._look_seconds, self._moved = 0.0, 0

    @property
    def _clock(self) -> np.void:
        return self.layout.state.clock[0]

    @property
    def duration(self) -> float:
        """The simulated time of the complete batches."""
        return float(self._clock["batch"] * self._clock["tick"])

    @property
    def visits(self) -> int:
        """The visits simulated so far."""
        totals = self.layout.history.totals[: self._clock["batch"]], self.layout.state.totals
        return int(sum(part[..., records.ASKED].sum() for part in totals))

    def refine(
        self, shortfall: Callable[[Sample], float], budget: Budget, keep: float = 0.0
    ) -> None:
        """Go on until `shortfall` is at most one, or only the seconds `keep` are left."""
        self._advance(0)  # compile before any clock starts
        goal = self._first_look
        while True:
            with budget.spending():
                in_time = self.reach(goal, budget.left - keep - self._look_seconds)
                start = time.thread_time()
                if self._sample is None:
                    self._check(1000 if in_time else 20)
                    self._sample = Sample(self.layout, self.probes)
                ratio = shortfall(self._sample)
                self._look_seconds = max(self._look_seconds, time.thread_time() - start)
            if ratio <= 1 or not in_time:
                return
            # Looking rarely keeps a run from stopping whenever its error bar is luckily short.
            goal = self.duration * min(1.25 * min(ratio, 2.0) ** 2, 4.0)

    def reach(self, duration: float, seconds: float = math.inf) -> bool:
        """Run for `duration` in all. Returns false if time or memory runs out before."""
        deadline, layout, clock = time.thread_time() + seconds, self.layout, self._clock
        while self.duration < duration:
            if time.thread_time() >= deadline:
                return False
            if clock["spare"] < clock["margin"]:
                if 2 * len(layout.state.actors) * layout.bytes_per_actor > MAX_BYTES:
                    return False
                layout.grow()
            if clock["batch"] == BATCHES:
                self._merge_batches()
            before, self._sample = clock["now"], None
            self._advance(min(math.ceil(duration / clock["tick"]), BATCHES))
            self._keep_time(before)
            layout.recorder.refill(layout.tapes)
            clock["low"] = 0
        return True

    def _keep_time(self, before: float) -> None:
        clock, flows = self._clock, self.flows
        if clock["now"] > before:
            self._moved = clock["slices"]
        elif (clock["slices"] - self._moved) * records.SLICE > STALL + 10 * sum(
            p.size for p in flows.populations
        ):
            full = self.layout.state.stations["present"] >= flows.capacity
            names = ", ".join(repr(flows.names[k]) for k in np.flatnonzero(full))
            raise Unstable(
                "time stands still: users who do not think are turned away at once, over and over, "
                f"by {names or 'a station'}; "
                'give them a think time, or set when_full = "block" there'
            )
        if clock["now"] > self._range:
            loop = loop_length(flows) if flows.periods else 0.0
            self.layout.turn_back(clock["now"] // loop * loop if loop else float(clock["now"]))

    def _check(self, times_expected: float) -> None:
        if not surely_stable(self.flows):
            failures.refuse_deadlock(self.layout)
            failures.refuse_growth(
                self.flows, self.layout.history.crowd[: self._clock["batch"]], times_expected
            )

    def _merge_batches(self) -> None:
        layout, clock, half = self.layout, self._clock, BATCHES // 2
        layout.history.crowd[:half] = layout.history.crowd[1::2]
        counts = layout.tally.counts[:, : clock["columns"] + 1]
        for sums in counts, layout.tally.sums, layout.controls.sums, layout.history.totals:
            sums[:half], sums[half:] = sums[::2] + sums[1::2], 0
        clock["batch"], clock["end"], clock["tick"] = (
            half,
            clock["end"] + clock["tick"],
            2 * clock["tick"],
        )

    def _advance(self, batches: int) -> None:
        from stochflow_rbm.network.solvers.simulation.events import (
            advance,
        )  # formulas need no numba

        part = self.layout
        advance(
            batches,
            part.rules,
            part.state,
            part.agenda,
            part.tapes,
            part.tally,
            part.controls,
            part.history,
        )
