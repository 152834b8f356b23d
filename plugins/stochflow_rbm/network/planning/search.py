"""The trials of networks against a target."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate
from stochflow.validation import positive, whole
from stochflow_rbm.network.answers.inquiry import Inquiry
from stochflow_rbm.network.model.description import Description, Overloaded
from stochflow_rbm.network.model.traffic import Cycle
from stochflow_rbm.network.planning.target import Goal, Target
from stochflow_rbm.network.solvers.auto import Auto
from stochflow_rbm.network.solvers.base import Question
from stochflow_rbm.network.solvers.budget import Budget
from stochflow_rbm.network.solvers.simulation.run import require_time_for_cycles
from stochflow_rbm.network.solvers.stability import Unstable

TRIAL_SHARE, LEAST_SHARE = 0.15, 0.004
"""A trial may take this share of the time that is left, and at least that share of the budget."""
EXTRA_LOSS = 0.01
"""What a plan may lose beyond the unavoidable, if the target bounds only those who finish."""


class OutOfReach(InputError):
    """No number of servers, or no highest arrival rate, answers a target."""


class Verdict(NamedTuple):
    """The answers `found` for `goals`, as [goal, period]. With no periods there is one column."""

    goals: Sequence[Goal]
    found: Estimate

    @property
    def _bounds(self) -> np.ndarray:
        return np.array([[goal.bound] for goal in self.goals])

    @property
    def meets(self) -> np.ndarray:
        """The periods in which every error bar is within its bound."""
        return (self.found.value + self.found.error <= self._bounds).all(0)

    @property
    def seems_met(self) -> np.ndarray:
        """The periods in which every value is within its bound, whatever its error."""
        return np.all((self.found.value <= self._bounds) & (self.found.error < np.inf), axis=0)

    @property
    def misses(self) -> np.ndarray:
        """The periods in which a whole error bar is above its bound."""
        return (self.found.value > self._bounds + self.found.error).any(0)

    @property
    def met(self) -> bool | None:
        """Whether the target is met, or `None` if that is too close to call."""
        return True if self.meets.all() else False if self.misses.any() else None

    def worst(self, n: int) -> Estimate:
        """The answer for goal n in its worst period, as people state it."""
        found = self.found[n]
        value = found.value.max()
        return self.goals[n].shown(
            Estimate(value, (found.value + found.error).max() - value if value < math.inf else 0.0)
        )


def judge(
    inquiry: Inquiry, goals: Sequence[Goal], periods: int, rtol: float, *, in_full: bool
) -> Verdict:
    """Each answer to `rtol`, or unless `in_full` only until it differs from its bound."""

    def shortfall(bound: float, found: Estimate) -> float:
        gap = 0.0 if in_full else abs(float(found) - bound)
        wanted = max(gap, rtol * max(float(found), bound))
        return float(found.error / min(wanted, 1e300))

    value, error = np.zeros((2, len(goals), periods or 1))
    for n, goal in enumerate(goals):
        for k in goal.span.busy_periods(inquiry.flows) if periods else [0]:
            found = inquiry.refined(
                goal.in_period(k if periods else None), functools.partial(shortfall, goal.bound)
            ).estimate
            value[n, k], error[n, k] = found.value, found.error
        if not (in_full or periods) and value[n, 0] > goal.bound + error[n, 0]:
            error[n + 1 :] = np.inf
            break
    return Verdict(goals, Estimate(value, error))


class Search:
    """Tries variants of `network` against a target, within one budget."""

    def __init__(
        self, network: Description, target: Target, rtol: float, budget: float, seed: int
    ) -> None:
        self.network, self.target = network, target
        self.goals = target.goals(network)
        self.periods = network.periods * target.by_period
        self.rtol, self.seed = positive("rtol", rtol), whole("seed", seed, least=0)
        self.budget = Budget(positive("budget", budget))
        require_time_for_cycles(network.flows, budget, TRIAL_SHARE / 10)

    def trial(
        self, network: Description, *, final: bool = False, gamma_only: bool = True
    ) -> Verdict:
        """The verdict on one network. A `final` one is found to `rtol`, with the time left."""
        seconds = max(
            self.budget.left * (0.9 if final else TRIAL_SHARE), LEAST_SHARE * self.budget.seconds
        )
        # Without its shifts, as with unlimited servers, a network may have fewer periods or none.
        periods = network.periods * self.target.by_period
        spans = [goal.in_period(0 if periods else None).span for goal in self.goals]
        budget = Budget(seconds)
        try:
            network.require_capacity()
            inquiry = Inquiry(network.flows, Auto, budget, self.seed, gamma_only=gamma_only)
            inquiry.prepare([span for span in spans if span])
            return judge(inquiry, self.goals, periods, self.rtol, in_full=final)
        except (Overloaded, Unstable):
            return Verdict(self.goals, Estimate(np.full((len(self.goals), periods or 1), np.inf)))
        finally:
            self.budget.spent += budget.spent

    def staffed(self, stations: np.ndarray, counts: Any) -> Description:
        """The network with these `counts` of servers, [station] or [period, station].

        A capacity that equals the servers stays equal to them. Any other bounds them.
        """
        network, changed = self.network, {}
        for k, count in zip(stations, np.transpose(counts), strict=True):
            station = network.flows.stations[k]
            capacity = np.max(count) if station.capacity == station.servers else station.capacity
            count = np.minimum(count, capacity)
            servers = (
                Cycle(network.flows.periods[0], count)
                if count.ndim and network.flows.periods
                else count
            )
            full = station.when_full if capacity < math.inf else "reject"
            changed[network.names[k]] = attrs.evolve(
                station, servers=servers, capacity=capacity, when_full=full
            )
        return network.replace(stations={**network.stations, **changed}, for_sizing=True)

    def require_reachable(self, best: Description, condition: str) -> None:
        """Refuse a target that even the `best` network does not surely meet.

        A bound on those who finish could be met by turning the others away. Unless the target
        bounds the loss itself, it may therefore exceed that of the best network only a little.
        """
        verdict = self.trial(best)
        for n, goal in enumerate(self.goals):
            if not Verdict([goal], verdict.found[n : n + 1]).meets.all():
                found = verdict.worst(n)
                outcome = (
                    f"the result is {goal.measure} {found}"
                    if np.isfinite(verdict.found.value).all()
                    else "the network is overloaded"
                )
                raise OutOfReach(
                    f"the target, {goal.text('')}, is out of reach: {condition}, {outcome}; "
                    "relax the target, shorten the services, or raise a capacity or timeout"
                )
        counts_loss = any(goal.question.what in ("lost", "late") for goal in self.goals)
        if self.network.flows.lossy.any() and not counts_loss:
            guard = Goal("lost", Question("lost", self.target.loss_span(self.network)), EXTRA_LOSS)
            own, self.goals = self.goals, [guard]
            least = self.trial(best).worst(0)
            self.goals = [*own, guard._replace(bound=float(least) + EXTRA_LOSS)]
