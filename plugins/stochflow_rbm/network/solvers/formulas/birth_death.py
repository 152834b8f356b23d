"""One station whose number of jobs is a birth–death chain: Erlang A and B, and M/M/c/K."""

import math
from functools import cached_property

import attrs
import numpy as np

from stochflow.transforms import TransformLaw
from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.solvers.formulas.exactness import exponential, poisson_input
from stochflow_rbm.network.solvers.transform import inverted

MAX_STATES = 3_000_000
MAX_PHASES = 2_000
"""The longest queue for which the law of the wait is inverted."""
NEGLIGIBLE = 1e-40


@attrs.frozen(eq=False, slots=False)
class BirthDeath:
    """Poisson arrivals at `rate`, `servers` of mean service `mean`, and at most `top` jobs.

    Each waiting job leaves at the rate `leaving`.
    """

    rate: float
    mean: float
    servers: int
    top: int
    leaving: float

    @cached_property
    def chances(self) -> np.ndarray:
        """The stationary law of the number of jobs."""
        n = np.arange(1, self.top + 1)
        deaths = (
            np.minimum(n, self.servers) / self.mean + np.maximum(n - self.servers, 0) * self.leaving
        )
        logs = np.r_[0, np.log(self.rate / deaths).cumsum()]
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    @cached_property
    def _phases(self) -> tuple[np.ndarray, np.ndarray]:
        """For an arrival that finds j jobs waiting: the chance of that and of being served, and
        the rate at which such a job moves up or leaves.
        """
        found = self.chances[self.servers : -1]
        rates = self.servers / self.mean + self.leaving * np.arange(1, len(found) + 1)
        return found * (self.servers / self.mean) / rates, rates

    @cached_property
    def waiting(self) -> float:
        """The mean number of jobs that wait."""
        return float(self.chances[self.servers :] @ np.arange(self.top - self.servers + 1))

    @cached_property
    def lost(self) -> float:
        """The share of the arrivals that are rejected or leave."""
        return float(self.chances[-1] + self.leaving * self.waiting / self.rate)

    @cached_property
    def served(self) -> float:
        """1 − `lost`, with its own digits."""
        return float(self.chances[: self.servers].sum() + self._phases[0].sum())

    @cached_property
    def wait(self) -> float:
        """The mean wait of those who are served."""
        weights, rates = self._phases
        return float(weights @ (1 / rates).cumsum() / self.served)

    def law(self, *, with_service: bool) -> TransformLaw | None:
        """The law of the wait of those who are served, or of their whole visit."""
        weights, rates = self._phases
        count = np.flatnonzero(weights > NEGLIGIBLE * weights.max(initial=0.0)).max(initial=-1) + 1
        if count > MAX_PHASES:
            return None
        at_once = self.chances[: self.servers].sum() / self.served
        transform = _Transform(
            at_once, weights[:count] / self.served, rates[:count], self.mean * with_service
        )
        return inverted(
            transform,
            (1 if with_service else self.servers) / self.mean,
            at_once * (not with_service),
        )


@attrs.frozen(eq=False)
class _Transform:
    """No wait, or with each of `weights` one more exponential phase; then the service."""

    at_once: float
    weights: np.ndarray
    rates: np.ndarray
    service: float

    def __call__(self, s: np.ndarray) -> np.ndarray:
        total = np.zeros_like(s)
        for weight, rate in zip(self.weights[::-1], self.rates[::-1], strict=True):
            total = (weight + total) * (rate / (rate + s))
        return (self.at_once + total) / (1 + s * self.service)


def chains(flows: Flows) -> dict[int, BirthDeath]:
    """The chain of each station that turns jobs away and has one.

    With no room to wait, the chain holds for any service (Sevastyanov 1957).
    """
    found, memoryless = {}, exponential(flows)
    for k in np.flatnonzero(poisson_input(flows) & flows.sheds & (flows.throughput > 0)).tolist():
        patience, servers = flows.stations[k].patience, int(flows.servers[k])
        no_room = flows.capacity[k] == servers and flows.discipline[k] != "preemptive"
        if not (no_room or (memoryless[k] and (patience is None or patience.memoryless))):
            continue
        rate, top, leaving = flows.throughput[k], flows.capacity[k], 0.0
        if patience is not None and not no_room:
            # Past the servers the chain falls faster than a Poisson law of this mean.
            leaving, crowd = 1 / patience.mean, rate * patience.mean
            surplus = max(crowd * (1 - 1 / flows.load[k]), 0)
            top = min(top, servers + surplus + 20 * math.sqrt(crowd) + 200)
        if top <= MAX_STATES:
            found[k] = BirthDeath(rate, flows.service_mean[k], servers, int(top), leaving)
    return found
