"""What a run of finite length cannot have seen. All of it enters the error bars.

There are three kinds: stations that have not settled, busy spells too rare to have occurred, and
services from far in a heavy tail, which the spread between batches does not reveal.
"""

from typing import NamedTuple

import numpy as np

from stochflow_rbm.network.model.distributions.base import Distribution
from stochflow_rbm.network.model.flows import Flows, accumulated
from stochflow_rbm.network.model.journeys import Journey
from stochflow_rbm.network.solvers.scales import LEAST_SLACK, scales

UNSEEN = 6.0
"""An event that would occur this often in a run on average is missed once in 400 runs."""
RELAXATIONS, SERVICES = 160, 40
"""A station has settled after so many of its relaxation times, and of its long services."""
START_UP = 8
"""So many relaxation times from the start of a run may be unlike the long run."""
CAUTION = 10.0
"""The factor by which a rough chance of waiting may be too low."""
TAINT = 0.05
"""A station is unsettled if unsettled ones send it more work than this share of its idle time."""
LIGHT = 20.0
"""A tail that falls by the factor e within this many means holds no surprise."""
_GRID = 2.0 ** np.r_[np.arange(-8, 40, 0.125), 40:250]


class Doubts:
    """By station, for a run whose kept part lasts `duration`.

    `is_level` tells where the number of jobs was seen to forget itself, and `often_waits` where
    nearly every part of the run had a wait.
    """

    def __init__(
        self, flows: Flows, duration: float, is_level: np.ndarray, often_waits: np.ndarray
    ) -> None:
        self.flows, self._scale = flows, scales(flows)
        scale, visits = self._scale, np.maximum(duration * flows.throughput, 1e-300)
        self.unsettled = self._unsettled(duration, is_level)
        """The share of a station's visits whose wait cannot be trusted."""
        self.giants = _giants(flows, duration)
        early = START_UP * scale.memory / duration
        is_slow = RELAXATIONS * scale.relaxation > duration
        self._biased = self.unsettled * np.where(
            flows.ordinary & is_slow, np.minimum(early, 1), 1.0
        )

        spell = 1 + flows.throughput * scale.relaxation
        longest = (scale.delay + flows.service_mean / flows.servers) * (flows.load > 0)
        rare = np.where(often_waits, 1.0, UNSEEN) * np.minimum(spell * longest / visits, 1e300)
        # Only at an ordinary station is the rough wait good enough to bound the true one.
        unknown = np.where(
            flows.ordinary & (self.unsettled < 0.01), 3 * self.unsettled * longest, np.inf
        )
        self._own_wait = rare + np.where(self.unsettled > 0, unknown, 0.0)

    def _unsettled(self, duration: float, is_level: np.ndarray) -> np.ndarray:
        flows, scale = self.flows, self._scale
        chance = np.where(flows.ordinary, np.minimum(CAUTION * scale.chance, 1), 1.0)
        slow = (RELAXATIONS * scale.relaxation > duration) | (SERVICES * scale.longest > duration)
        own = (slow | ~is_level) & (flows.throughput > 0)
        if not own.any():
            return np.zeros(len(own))
        tainted = np.minimum(
            accumulated(flows.moves, flows.rate * (own * chance)[flows.station]), flows.rate
        )
        work = flows.per_station(tainted * flows.mean)
        held_up = ~flows.ordinary | flows.leads_to.diagonal() & flows.blocks.any()
        held_up &= flows.downstream(own & (chance > 1e-3) & ~flows.ordinary)
        return chance * (own | held_up | (work > TAINT * scale.slack))

    @property
    def waits(self) -> np.ndarray:
        """What may be missing from the mean wait at each station."""
        flows, giant = self.flows, self.giants.wait
        if not giant.any():
            return self._own_wait
        sources = np.flatnonzero(giant)
        share = np.minimum(
            flows.throughput[sources, None] / np.maximum(flows.throughput, 1e-300), 1
        )
        passed_on = np.where(
            flows.leads_to[sources] & (flows.load > 0), giant[sources, None] * share, 0
        ).max(0)
        return self._own_wait + np.maximum(giant, passed_on)

    def mean(self, path: Journey) -> float:
        """What may be missing from the mean time of a journey."""
        used = path.station_visits > 0
        visits = path.station_visits[used]
        largest = (visits * self.waits[used]).max()
        waits = visits @ (self._own_wait + self.giants.wait)[used]
        return float(
            max(waits, largest)
            + (not path.span.is_wait) * (path.class_visits @ self.giants.service)
        )

    def share(self, path: Journey) -> float:
        """The share of a journey's visits whose waits cannot be trusted."""
        return float(path.station_visits @ self.unsettled)

    def struck(self, path: Journey, effect: np.ndarray) -> float:
        """An `effect` of the giants by station, summed over a journey. A station that only feeds
        it counts by its traffic.
        """
        feeds = np.minimum(self.flows.throughput / path.rate, 1) * (path.station_visits == 0)
        return float(effect @ path.station_visits + (effect * feeds * path.depends_on).max())

    def tail(self, path: Journey, times: np.ndarray) -> np.ndarray:
        """The doubt about P(time > t) from unsettled stations.

        Only the start-up counts where the relaxation time is known, since later swings show in the
        batches. A job whose own service there is longer than t counts whatever it waits.
        """
        flows, doubt = self.flows, np.zeros(len(times))
        weights = path.class_visits * self._biased[flows.station]
        if path.span.is_wait or flows.calling.any() or np.count_nonzero(weights) > 1000:
            return doubt + weights.sum()
        coarse = times[np.minimum(np.arange(15, len(times) + 15, 16), len(times) - 1)]
        for c in np.flatnonzero(weights):
            doubt += weights[c] * (1 - flows.services[c].tail(coarse)).repeat(16)[: len(times)]
        return doubt

    def spell(self, path: Journey) -> float:
        """The journeys that one busy spell of a settled station can affect."""
        return (
            1 + path.rate * (self._scale.memory * (path.depends_on & (self.unsettled == 0))).max()
        )


class _Giants(NamedTuple):
    """The effects of times so long that the run is unlikely to have had them.

    By class, they add to the mean `service`. By station, they add to the mean `wait`, and make all
    waits and losses likelier by the part `factor`. Where the other servers cannot cope meanwhile,
    a share of the visits is `jammed`, of which those that find room are `held` up for long.
    """

    service: np.ndarray
    wait: np.ndarray
    factor: np.ndarray
    jammed: np.ndarray
    held: np.ndarray


def _giants(flows: Flows, duration: float) -> _Giants:
    """While a time x takes up one of c servers, the others lack b − (c − 1) for the work b. A queue
    then grows for the time x, and adds about x² to the waits.
    """
    scale, (first, second) = scales(flows), np.zeros((2, len(flows.station)))
    for c, law in enumerate(flows.services):
        draws = flows.rate[c] * duration
        moments = _beyond(law, draws)
        if (failures := flows.breakdowns[flows.station[c]]) and law.mean:
            repairs = law.mean / failures.time_to_failure
            moments += repairs * _beyond(failures.repair, repairs * draws)
        first[c], second[c] = moments
    present, squares = (flows.per_station(flows.rate * moment) for moment in (first, second))
    factor = CAUTION * present * np.isfinite(flows.servers)
    wait, (jammed, held) = factor * scale.wait, np.zeros((2, len(present)))
    lacks = np.clip(flows.busy - flows.servers + 1, 0, 1) * (flows.discipline != "sharing")
    for k in np.flatnonzero(present * lacks):
        drain = 1 + lacks[k] / max(scale.slack[k], LEAST_SLACK * flows.sheds[k])
        jammed[k], visits = present[k] * drain, flows.throughput[k] * duration
        held[k] = min(jammed[k], scale.room[k] * UNSEEN / visits)
        growth = squares[k] * lacks[k] / flows.busy[k] * drain / 2
        wait[k] += min(growth, scale.room[k] * present[k] / flows.throughput[k])
    return _Giants(first, wait, factor, jammed, held)


def _beyond(law: Distribution, draws: float) -> np.ndarray:
    """E(X; X > x) and E(X²; X > x), for the x that so many draws exceed `UNSEEN` times."""
    is_light = law.decay * law.mean * LIGHT > 1 and draws > LIGHT * UNSEEN
    if not law.mean or is_light:
        return np.zeros(2)
    x = law.mean * _GRID
    tail = law.tail(x)
    masses = np.maximum(-np.diff(tail), 0) * (tail[:-1] * draws <= UNSEEN)
    return np.array([masses @ x[1:], np.inf if law.scv == np.inf else masses @ x[1:] ** 2])
