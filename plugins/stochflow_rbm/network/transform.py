"""The Laplace transform of a latency, from the laws of its waits and services."""

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

from stochflow.registry import component
from stochflow.transforms import TransformLaw
from stochflow_rbm.network.approximation import Approximation
from stochflow_rbm.network.flows import accumulated
from stochflow_rbm.network.journeys import Journey

UNKNOWNS = 200_000
"""The size of the linear systems that are solved at once."""


def _log_gamma(s: np.ndarray, mean: np.ndarray, scv: np.ndarray) -> np.ndarray:
    """log E exp(−sX) for a gamma law, or a constant if `scv` is zero."""
    return np.where(scv > 0, -special.log1p(s * mean * scv) / np.where(scv > 0, scv, 1), -s * mean)


class LatencyTransform:
    """E exp(−s (T − floor)) for the latency T of a journey.

    A job waits with probability σ, and then for a geometric number, of ratio η, of residual
    services, each divided by the number of servers. With e(s) for the transform of one,

        w(s) = 1 − σ + σ (1 − η) e(s) / (1 − η e(s)).

    This is Erlang's law for M/M/c, and that of Pollaczek and Khinchine for M/G/1. It is
    infinitely divisible, so w(κs)^(1/κ) is a law with the same mean and κ times the variance. κ
    adds a wait's covariance with the others of the journey: n equal waits get κ = n, and sum to
    n times one wait, as the snapshot principle of heavy traffic says.
    """

    def __init__(self, approximation: Approximation, journey: Journey) -> None:
        flows = self.flows = journey.flows
        self.journey = journey
        wait = approximation.wait.value
        self.queues = np.intersect1d(journey.station, np.flatnonzero(wait > 0))
        wait, chance = wait[self.queues], approximation.chance[self.queues]
        self.step = (flows.service_mean / flows.servers)[self.queues]
        residual = self.step * (1 + flows.service_scv[self.queues]) / 2
        # A smooth stream would call for η < σ; then fewer jobs wait instead.
        self.chance = np.clip(chance, 1e-300, wait / (wait + residual))
        self.rest = self.chance * residual / wait  # 1 − η
        self.stretch = self._stretch(approximation, wait * residual / self.rest * 2 - wait**2)

    def _stretch(self, approximation: Approximation, variance: np.ndarray) -> np.ndarray:
        journey, spread = self.journey, np.sqrt(variance)
        at = 1.0 * (journey.station[:, None] == self.queues)
        if not at.size or not approximation.correlation.any():
            return np.ones_like(spread)
        later = accumulated(journey.moves, at, backward=True) - at
        pairs = (journey.visits[:, None] * at).T @ later
        shared = (pairs + pairs.T) * approximation.correlation[np.ix_(self.queues, self.queues)]
        return np.maximum(1 + shared @ spread / (spread * (journey.visits @ at) + 1e-300), 0.3)

    def _residual(self, s: np.ndarray) -> np.ndarray:
        """e(s) at each queue, for `s` of shape [n, queues]."""
        flows = self.flows
        classes = np.flatnonzero(np.isin(flows.station, self.queues))
        at = np.searchsorted(self.queues, flows.station[classes])
        mean = flows.mean[classes] / flows.servers[flows.station[classes]]
        gaps = -special.expm1(_log_gamma(s[:, at], mean, flows.scv[classes]))
        shares = sparse.csr_array(
            (flows.share[classes], (np.arange(len(at)), at)), (len(at), len(self.queues))
        )
        return gaps @ shares / (s * self.step)

    def _log_waits(self, residual: np.ndarray) -> np.ndarray:
        """log w(κs)^(1/κ) at each station. Both logarithms have arguments with Re > 0."""
        above = 1 - self.chance + (self.chance - 1 + self.rest) * residual
        below = 1 - (1 - self.rest) * residual
        logs = np.zeros((len(residual), len(self.flows.servers)), complex)
        logs[:, self.queues] = (np.log(above) - np.log(below)) / self.stretch
        return logs

    def __call__(self, s: np.ndarray) -> np.ndarray:
        parts = np.array_split(s[:, None], 1 + len(s) * len(self.flows.station) // UNKNOWNS)
        values = np.concatenate([self._evaluate(part) for part in parts if len(part)])
        # For a latency that is all but constant, rounding would be the only variation.
        return np.where(abs(s) * self.journey.unit < 1e-17, 1.0, values)

    def _evaluate(self, s: np.ndarray) -> np.ndarray:
        flows, journey = self.flows, self.journey
        mean, scv = flows.mean[journey.classes], flows.scv[journey.classes]
        waits = self._log_waits(self._residual(s * self.stretch))[:, journey.station]
        visits = np.exp(waits + _log_gamma(s, mean * (scv > 0), scv))
        return self._over_paths(visits, *(np.exp(-s * time) for time in journey.excess))

    def _over_paths(
        self, visits: np.ndarray, starts: np.ndarray, moves: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """The mean, over the journey's paths, of the product of these factors [n, ...]."""
        journey, chain = self.journey, self.journey.moves.tocoo()
        offset = np.arange(0, visits.size, visits.shape[1])[:, None]
        entries = (visits[:, chain.row] * moves * chain.data).ravel()
        places = (offset + chain.row).ravel(), (offset + chain.col).ravel()
        system = sparse.eye_array(visits.size) - sparse.csc_array(
            (entries, places), (visits.size,) * 2
        )
        rest = splu(system.tocsc(), "NATURAL").solve((visits * ends * journey.last).ravel())
        return (rest.reshape(visits.shape) * starts) @ journey.first

    def _atom(self) -> float:
        """P(T = floor): no wait, and only constant services on a shortest path."""
        journey = self.journey
        waits = self._log_waits(np.zeros((1, len(self.queues))))[:, journey.station]
        visits = np.exp(waits) * (self.flows.scv[journey.classes] == 0)
        factors = ((time == 0)[None] for time in journey.excess)
        return float(self._over_paths(visits, *factors)[0].real)

    def _decay(self) -> float:
        """A rate somewhat under that of the tail's decay, for a journey without loops."""
        flows, classes = self.flows, self.journey.classes
        slowest = (flows.mean * flows.scv)[classes].max()
        poles = np.zeros(len(flows.servers))
        np.maximum.at(poles, flows.station, flows.mean * flows.scv / flows.servers[flows.station])
        low, high = np.zeros(len(self.queues)), 1 / np.maximum(poles[self.queues], self.step / 30)
        for _ in range(50):
            rate = (low + high) / 2
            finite = (1 - self.rest) * self._residual(-rate[None])[0] < 1
            low, high = np.where(finite, rate, low), np.where(finite, high, rate)
        slowest = max(slowest, (self.stretch / low).max(initial=0.0))
        rates = 0.95 / (slowest or np.inf) * 0.8 ** np.arange(40)
        # On a long route the transform is huge well before its pole, and would swamp the digits.
        with np.errstate(all="ignore"):
            return float(rates[abs(self(-rates + 0j)) < 1e7].max(initial=0.0))

    def exact_law(self) -> TransformLaw:
        """The law of T − floor, with all digits, also far in the tail."""
        journey = self.journey
        loops = not journey.stations and self.flows.leads_to.diagonal()[journey.station].any()
        abscissa = 0.0 if loops else -self._decay()
        inverter = component("inverter", "laplace:auto")(frequency=0)
        return TransformLaw(self, method=inverter, abscissa=abscissa, atom=self._atom(), warn=False)

    def rough_law(self) -> TransformLaw:
        """The law of T − floor to about three digits, at a cost that no jump in it can raise."""
        inverter = component("inverter", "laplace:auto")(frequency=0, max_terms=320)
        return TransformLaw(self, method=inverter, rtol=0.01, atom=self._atom(), warn=False)
