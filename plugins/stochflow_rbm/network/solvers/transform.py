"""The Laplace transform of a latency, from the laws of its waits and services."""

from collections.abc import Callable

import attrs
import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

from stochflow.registry import component
from stochflow.transforms import TransformLaw
from stochflow_rbm.network.model.distributions.base import RandomTime
from stochflow_rbm.network.model.flows import INFINITE_SCV, accumulated
from stochflow_rbm.network.model.journeys import Journey
from stochflow_rbm.network.solvers.scales import typical

UNKNOWNS = 200_000
"""The size of the linear systems that are solved at once."""


@attrs.frozen(eq=False)
class Waits:
    """The `mean` wait by class. By station, the `chance` of one and the `correlation` of two."""

    mean: np.ndarray
    chance: np.ndarray
    correlation: np.ndarray | None = None


def _log_excess(time: RandomTime, s: np.ndarray) -> np.ndarray:
    """log E exp(−s (X − least)). A time without a transform is taken as gamma above its least."""
    if time.decay or time.atom == 1:
        return time.log_laplace(s) if time.decay else np.zeros_like(s)
    mean, variance = time.mean - time.least, min(time.scv, INFINITE_SCV) * time.mean**2
    return -special.log1p(s * variance / mean) * mean**2 / variance


def inverted(
    transform: Callable[[np.ndarray], np.ndarray], decay: float, atom: float
) -> TransformLaw:
    """The law with all digits, also far in its tail, which falls at least at the rate `decay`."""
    rates = 0.95 * decay * 0.8 ** np.arange(40)
    # On a long route the transform is huge well before its pole, and would swamp the digits.
    with np.errstate(all="ignore"):
        rate = float(rates[abs(transform(-rates + 0j)) < 1e7].max(initial=0.0)) if decay else 0.0
    inverter = component("inverter", "laplace:auto")(frequency=0)
    return TransformLaw(transform, method=inverter, abscissa=-rate, atom=min(atom, 1.0), warn=False)


class LatencyTransform:
    """E exp(−s (T − floor)) for the time T of a journey.

    A job waits with probability σ, and then for a geometric number, of ratio η, of residual
    services, each divided by the number of servers. With e(s) for the transform of one,

        w(s) = 1 − σ + σ (1 − η) e(s) / (1 − η e(s)).

    This is Erlang's law for M/M/c, and that of Pollaczek and Khinchine for M/G/1. It is
    infinitely divisible, so w(κs)^(1/κ) is a law with the same mean and κ times the variance. κ
    adds a wait's covariance with the others of the journey: n equal waits get κ = n, and sum to
    n times one wait, as the snapshot principle of heavy traffic says.

    A line is the jobs of one priority at one station. Each has its own w.
    """

    def __init__(self, waits: Waits, journey: Journey) -> None:
        flows = self.flows = journey.flows
        self.journey, self.unit = journey, typical(journey)
        self.waiting = np.flatnonzero(waits.mean[journey.classes] > 0)
        classes = journey.classes[self.waiting]
        keys = flows.station[classes] * len(flows.station) + flows.level[classes]
        _, first, self.line = np.unique(keys, return_index=True, return_inverse=True)
        self.queues = flows.station[classes[first]]
        weights = journey.visits[self.waiting]
        wait = np.bincount(self.line, weights * waits.mean[classes]) / np.bincount(
            self.line, weights
        )
        self.step = (flows.service_mean / flows.servers)[self.queues]
        residual = self.step * (1 + flows.service_scv[self.queues]) / 2
        # A smooth stream would call for η < σ; then fewer jobs wait instead.
        self.chance = np.clip(waits.chance[self.queues], 1e-300, wait / (wait + residual))
        self.rest = self.chance * residual / wait  # 1 − η
        self.stretch = self._stretch(waits.correlation, wait * residual / self.rest * 2 - wait**2)
        self.members = [np.flatnonzero(flows.station == k) for k in self.queues]

    def _stretch(self, correlation: np.ndarray | None, variance: np.ndarray) -> np.ndarray:
        journey, spread = self.journey, np.sqrt(variance)
        if correlation is None or not len(spread):
            return np.ones_like(spread)
        at = np.zeros((len(journey.classes), len(spread)))
        at[self.waiting, self.line] = 1
        later = accumulated(journey.moves, at, backward=True) - at
        pairs = (journey.visits[:, None] * at).T @ later
        shared = (pairs + pairs.T) * correlation[np.ix_(self.queues, self.queues)]
        return np.maximum(1 + shared @ spread / (spread * (journey.visits @ at) + 1e-300), 0.3)

    def _residual(self, s: np.ndarray) -> np.ndarray:
        """e(s) in each line, for `s` of shape [n, lines]."""
        flows, gaps = self.flows, np.zeros_like(s)
        for line, (k, classes) in enumerate(zip(self.queues, self.members, strict=True)):
            z = s[:, line] / flows.servers[k]
            for c in classes:
                time = flows.completions[c]
                gaps[:, line] -= flows.share[c] * special.expm1(
                    _log_excess(time, z) - z * time.least
                )
        return gaps / (s * self.step)

    def _log_waits(self, residual: np.ndarray) -> np.ndarray:
        """log w(κs)^(1/κ) at each step. Both logarithms have arguments with Re > 0."""
        above = 1 - self.chance + (self.chance - 1 + self.rest) * residual
        below = 1 - (1 - self.rest) * residual
        logs = np.zeros((len(residual), len(self.journey.classes)), complex)
        logs[:, self.waiting] = ((np.log(above) - np.log(below)) / self.stretch)[:, self.line]
        return logs

    @property
    def _services(self) -> list[RandomTime]:
        """The service of each step. A wait has none."""
        services = [self.flows.completions[c] for c in self.journey.classes]
        return [] if self.journey.span.is_wait else services

    def __call__(self, s: np.ndarray) -> np.ndarray:
        parts = np.array_split(s[:, None], 1 + len(s) * len(self.journey.classes) // UNKNOWNS)
        values = np.concatenate([self._evaluate(part) for part in parts if len(part)])
        # For a latency that is all but constant, rounding would be the only variation.
        return np.where(abs(s) * self.unit < 1e-17, 1.0, values)

    def _evaluate(self, s: np.ndarray) -> np.ndarray:
        logs = self._log_waits(self._residual(s * self.stretch))
        for step, time in enumerate(self._services):
            logs[:, step] += _log_excess(time, s[:, 0])
        return self._over_paths(np.exp(logs), *(np.exp(-s * time) for time in self.journey.excess))

    def _over_paths(
        self, visits: np.ndarray, starts: np.ndarray, moves: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """The mean, over the journey's paths, of the product of these factors [n, ...]."""
        journey, chain = self.journey, self.journey.moves.tocoo()
        overflows = ~np.isfinite(visits).all(1)
        visits = np.where(overflows[:, None], 0, visits)
        offset = np.arange(0, visits.size, visits.shape[1])[:, None]
        entries = (visits[:, chain.row] * moves * chain.data).ravel()
        places = (offset + chain.row).ravel(), (offset + chain.col).ravel()
        system = sparse.eye_array(visits.size) - sparse.csc_array(
            (entries, places), (visits.size,) * 2
        )
        rest = splu(system.tocsc(), "NATURAL").solve((visits * ends * journey.last).ravel())
        return np.where(overflows, np.nan, (rest.reshape(visits.shape) * starts) @ journey.first)

    def _atom(self) -> float:
        """P(T = floor): no wait, and only the least services, on a shortest path."""
        visits = np.exp(self._log_waits(np.zeros((1, len(self.queues)))))
        for step, time in enumerate(self._services):
            visits[:, step] *= time.atom if time.decay else time.atom == 1
        factors = ((time == 0)[None] for time in self.journey.excess)
        return float(self._over_paths(visits, *factors)[0].real)

    @np.errstate(all="ignore")
    def _decay(self) -> float:
        """The rate at which the tail falls, for a journey without loops; 0 if it just ends."""
        flows = self.flows
        poles = np.array([min(flows.completions[c].decay for c in cs) for cs in self.members])
        low, high = (
            np.zeros(len(poles)),
            np.minimum(poles * flows.servers[self.queues], 30 / self.step),
        )
        for _ in range(50):
            rate = (low + high) / 2
            finite = (1 - self.rest) * self._residual(-rate[None] + 0j)[0].real < 1
            low, high = np.where(finite, rate, low), np.where(finite, high, rate)
        slowest = min(
            [time.decay for time in self._services] + [*(low / self.stretch)], default=0.0
        )
        return float(slowest) if slowest < np.inf else 0.0

    def exact_law(self) -> TransformLaw:
        """The law of T − floor, with all digits, also far in the tail."""
        journey = self.journey
        loops = journey.span.origins and self.flows.leads_to.diagonal()[journey.station].any()
        return inverted(self, 0.0 if loops else self._decay(), self._atom())

    def rough_law(self) -> TransformLaw:
        """The law of T − floor to about three digits, at a cost that no jump in it can raise."""
        inverter = component("inverter", "laplace:auto")(frequency=0, max_terms=320)
        return TransformLaw(
            self, method=inverter, rtol=0.01, atom=min(self._atom(), 1.0), warn=False
        )
