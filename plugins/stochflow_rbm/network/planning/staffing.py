"""The fewest servers that meet a target."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from stochflow.errors import AccuracyWarning
from stochflow.transforms import Estimate
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.planning import shifts
from stochflow_rbm.network.planning.ladder import Ladder, ladders
from stochflow_rbm.network.planning.search import Search, Verdict
from stochflow_rbm.network.solvers.approximation.waits import decomposed
from stochflow_rbm.network.solvers.heavy_traffic import obstacle
from stochflow_rbm.network.solvers.transform import LatencyTransform

SWAPS = 6
"""The stations that may give up a server, and those that may get it, in one trial exchange."""

Plan = tuple[float, ...]


@attrs.frozen(eq=False)
class Staffing:
    """The `servers` of each station, as [period, station] for a cycle; the `network` that has them.

    `certain` is false if a plan with fewer servers came within its error bar of the target, or if
    this one may miss it with times of another family than gamma.
    """

    servers: np.ndarray
    network: Any
    certain: bool
    verdict: Verdict = attrs.field(repr=False)

    def _result(self, name: str) -> Estimate | None:
        goals = self.verdict.goals
        return next(
            (self.verdict.worst(n) for n, goal in enumerate(goals) if goal.name == name), None
        )

    @property
    def latency(self) -> Estimate | None:
        """The quantile or mean that the target bounds; for a cycle, in the worst period."""
        return self._result("latency")

    @property
    def wait(self) -> Estimate | None:
        """The service level, or the mean wait if the target bounds that."""
        return self._result("wait")

    @property
    def lost(self) -> Estimate | None:
        """The share that is lost, if the plan had to bound it."""
        return self._result("lost")


def fewest_servers(search: Search) -> Staffing:
    """Add servers where they cut the mean wait most, then take away all that can be spared."""
    free = search.target.sized(search.network)
    unlimited = search.staffed(free, [math.inf] * len(free))
    search.require_reachable(unlimited, "with unlimited servers")
    steps = ladders(search, free, unlimited.flows)
    trial = functools.cache(lambda plan: search.trial(search.staffed(free, plan)))
    plan: tuple[Any, ...]
    if search.periods and len(free):

        def plan_of(rungs: np.ndarray) -> tuple[Plan, ...]:
            return tuple(tuple(ladder[n]) for ladder, n in zip(steps, rungs, strict=True))

        rungs, is_least = shifts.fewest_rungs(steps, lambda rungs: trial(plan_of(rungs)))
        plan = plan_of(rungs)
    else:
        plan, is_least = _steady(
            steps[0], trial, functools.cache(functools.partial(_guess, search, free, steps[0]))
        )

    chosen = search.staffed(free, plan)
    verdict = search.trial(chosen, final=True, gamma_only=False)
    holds = bool(verdict.meets.all()) or not chosen.flows.assumed.any()
    if holds and not verdict.meets.all():
        verdict = trial(plan)
    _warn(is_least, holds)
    servers = np.tile(chosen.servers, (*np.shape(plan)[:-1], 1))
    servers[..., free] = plan
    return Staffing(servers, chosen, is_least and holds, verdict)


def _warn(is_least: bool, holds: bool) -> None:
    if not is_least:
        warnings.warn(
            "these servers meet the target, and one fewer might: that plan is within its error "
            "bar of the target; a smaller rtol and a larger budget may decide it",
            AccuracyWarning,
            stacklevel=4,
        )
    if not holds:
        warnings.warn(
            "these servers meet the target with gamma times, but may miss it with lognormal or "
            "hyperexponential times of the same mean and SCV; name the distributions",
            AccuracyWarning,
            stacklevel=4,
        )


def _steady(
    ladder: Ladder, trial: Callable[[Plan], Verdict], guess: Callable[[Plan], float]
) -> tuple[Plan, bool]:
    """One number of servers for each station, and whether every leaner plan surely missed."""
    plan = tuple(ladder[ladder.first(lambda n: bool(trial(tuple(ladder[n])).meets.all()))])
    while True:
        plans = _leaner(plan, ladder, guess)
        better = next((leaner for leaner in plans if trial(leaner).meets.all()), None)
        if better is None:
            return plan, all(trial(leaner).misses.any() for leaner in plans)
        # Go on in the same direction, with ever longer steps.
        cut = np.subtract(plan, better)
        while (
            cut.min() >= 0
            and (better - cut >= ladder.least).all()
            and trial(tuple(better - cut)).meets.all()
        ):
            better, cut = tuple(better - cut), 2 * cut
        plan = better


def _guess(search: Search, free: np.ndarray, ladder: Ladder, plan: Plan) -> float:
    """A cheap stand-in for a trial, by which to rank plans. For a latency in a network that the
    decomposition treats, it is its chance of missing the target. Otherwise it sums the waits.
    """
    goal = search.goals[0]
    if len(free) == 1 or obstacle(search.network.flows) or goal.name != "latency":
        return float(ladder.waits(np.array(plan)).sum())
    with search.budget.spending():
        flows = search.staffed(free, plan).flows
        path, waits = journey(flows, goal.span), decomposed(flows).waits(interruptions=True)
        if goal.question.what == "mean":
            return float(path.visits @ waits.mean[path.classes])
        return float(
            LatencyTransform(waits, path).rough_law().tail(max(goal.bound - path.floor, 0.0))
        )


def _leaner(plan: Plan, ladder: Ladder, guess: Callable[[Plan], float]) -> list[Plan]:
    """The most promising plans with one server fewer: after exchanges that help, and without."""
    unit, waits = np.eye(len(plan)), ladder.waits

    def donors(counts: np.ndarray) -> np.ndarray:
        spare = np.flatnonzero(counts > ladder.least)
        losses = waits(np.maximum(counts - 1, ladder.least)) - waits(counts)
        return spare[losses[spare].argsort()[:SWAPS]]

    plain = {tuple(plan - unit[k]) for k in donors(np.array(plan))}
    plans, best = set(plain), None
    while plans and best != (best := min(sorted(plans), key=guess)):
        counts = np.array(best)
        takers = [
            j
            for j in (waits(counts + 1) - waits(counts)).argsort()[:SWAPS]
            if counts[j] < ladder.most[j]
        ]
        plans |= {tuple(counts - unit[i] + unit[j]) for i in donors(counts) for j in takers}
    return list(
        dict.fromkeys(sorted(sorted(plans), key=guess)[:2] + sorted(sorted(plain), key=guess))
    )
