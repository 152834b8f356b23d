"""Ever larger plans, each with one more server where Erlang's formula says that it helps most."""

from collections.abc import Callable

import numpy as np

from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.model.journeys import journey
from stochflow_rbm.network.planning.search import OutOfReach, Search
from stochflow_rbm.network.solvers.decomposition import erlang_c

OVERLOAD = 1e12
"""What a station's wait counts as when it has too few servers."""
MOST_FACTOR, MOST_EXTRA = 30, 200
"""No station gets more servers than this factor times its work, plus this number."""


class Ladder:
    """Plans for stations with so much work, `busy`. A unit of wait at each counts as `weight`.

    Rung 0 has just enough servers for the work. The rungs below it, down to `lowest`, take away
    in proportion to the work, but never go under `least`.
    """

    def __init__(
        self, busy: np.ndarray, weight: np.ndarray, least: np.ndarray, most: np.ndarray
    ) -> None:
        self.busy, self.weight = np.maximum(busy, 1e-300), weight
        self.most = np.minimum(most, np.ceil(MOST_FACTOR * busy + MOST_EXTRA))
        self.least = np.minimum(least, self.most)
        self._rungs = [np.clip(np.floor(busy) + 1, self.least, self.most)]
        self.lowest = int((self.least - self._rungs[0]).sum())
        self.usual = int(np.sqrt(busy).sum() / 2)
        """A rung near which a search may start: the square-root rule."""

    def waits(self, counts: np.ndarray) -> np.ndarray:
        """The weighted mean waits. A last term keeps every further server of some use."""
        busy = np.minimum(self.busy, counts * (1 - 1e-9))
        stable = erlang_c(counts, busy) / (counts - busy) + 1e-30 * (1 + self.busy) ** 2 / counts
        return self.weight * np.where(counts > self.busy, stable, OVERLOAD * self.busy / counts)

    def __getitem__(self, n: int) -> np.ndarray:
        if n < 0:
            spare = self._rungs[0] - self.least
            return self.least + np.round(spare * max(1 - n / min(self.lowest, -1), 0))
        while len(self._rungs) <= n:
            top = self._rungs[-1]
            if (top >= self.most).all():
                return top
            gains = np.where(top < self.most, self.waits(top) - self.waits(top + 1), -1.0)
            self._rungs.append(top + (np.arange(len(top)) == gains.argmax()))
        return self._rungs[n]

    def require_rung(self, n: int) -> None:
        """Refuse to go on from a plan that has all the servers that are allowed."""
        if (self[n] >= self.most).all():
            raise OutOfReach(
                "the target is too close to the result with unlimited servers to be met for sure; "
                "relax it, or lower rtol and raise the budget"
            )

    def first(self, passes: Callable[[int], bool]) -> int:
        """The lowest rung that passes, if all higher ones do."""
        low, high, step = self.lowest - 1, self.usual, 1
        while not passes(high):
            self.require_rung(high)
            low, high, step = high, high + step, 2 * step
        while high - low > 1:
            middle, step = max((low + high) // 2, high - step), 2 * step
            low, high = (low, middle) if passes(middle) else (middle, high)
        return high


def ladders(search: Search, free: np.ndarray, unlimited: Flows) -> list[Ladder]:
    """One ladder for each period, or one in all. `unlimited` has no bound on the `free` servers."""
    flows = search.network.flows
    visits = sum(journey(flows, goal.span).station_visits for goal in search.goals) + 1e-9
    weight = (visits * flows.service_mean * (1 + flows.service_scv))[free]
    most = flows.column(lambda s: np.inf if s.capacity == s.servers else s.capacity)[free]
    rates = unlimited.rate[None].repeat(search.periods or 1, axis=0)
    if search.periods and flows.periods and unlimited.periods:
        # The shifts that `unlimited` lacks may have cut its periods finer, or repeated them.
        middles = (np.arange(search.periods) + 0.5) * flows.periods[0]
        own = (middles // unlimited.periods[0]).astype(int)
        rates = unlimited.period_rates.take(own, axis=0, mode="wrap")
    found = []
    for rate in rates:
        busy = unlimited.per_station(rate * unlimited.mean)[free]
        sure = busy * (flows.sure_busy / np.maximum(flows.busy, 1e-300))[free]
        found.append(Ladder(busy, weight, np.floor(sure * (1 + 1e-12)) + 1, most))
    return found
