"""The highest arrival rate that meets a target."""

import functools
import math
from collections.abc import Callable

import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate
from stochflow_rbm.network.answers.inquiry import warn_of_miss
from stochflow_rbm.network.model.description import Description
from stochflow_rbm.network.planning.search import OutOfReach, Search, Verdict

LIGHTEST, HEAVIEST = 2.0**-12, 2.0**12
"""The range of the highest load on offer in which a rate is looked for."""
NO_RATE = "no arrival rate is sure to meet the target; relax it, or add servers"


def highest_arrival_rate(search: Search) -> Estimate:
    """Bisect twice: for the highest rate that surely meets, and the lowest that surely misses.

    Where only two moments of a time are given, the bar then grows to cover the other families.
    """
    network, flows = search.network, search.network.flows
    total, peak = (
        flows.open_rate.sum(),
        (flows.per_station(flows.rate * flows.mean * ~flows.closed) / flows.servers).max(),
    )
    if not total:
        raise OutOfReach("no job arrives from outside; sweep the count of the users instead")

    def at_load(load: float) -> Description:
        try:
            return network.replace(for_sizing=True).with_traffic(load / (peak or 1.0))
        except InputError:
            if load >= peak:
                raise
            # A cycle or bursts can be thinned only until a round brings next to no jobs.
            raise OutOfReach(NO_RATE) from None

    unlimited = {"servers": math.inf, "capacity": math.inf, "when_full": "reject"}
    search.require_reachable(
        functools.reduce(
            lambda n, k: n.with_station(k, **unlimited), flows.queues.tolist(), network
        ),
        "even without any wait",
    )
    if not peak:
        raise OutOfReach("every station is a pure delay, so any arrival rate meets the target")

    trial = functools.cache(
        lambda load, gamma_only=True: search.trial(at_load(load), gamma_only=gamma_only)
    )
    low = _edge(trial, lambda verdict: bool(verdict.meets.all()), search.rtol)[0]
    high = _edge(trial, lambda verdict: not verdict.misses.any(), search.rtol)[1]
    middle, error = (low + high) / 2, abs(high - low) / 2
    if error > search.rtol * middle:
        warn_of_miss(
            "the highest arrival rate",
            Estimate(middle * total / peak, error * total / peak),
            search.rtol,
        )
    if flows.assumed.any():
        error = max(error, search.rtol * middle / 2 * (trial(low, False).met is not True))
        while error < middle and not (
            trial(middle - error, False).meets.all() and trial(middle + error, False).misses.any()
        ):
            error = min(1.6 * error + search.rtol * middle / 2, middle)
    return Estimate(middle * total / peak, error * total / peak)


def _edge(
    trial: Callable[[float], Verdict], below: Callable[[Verdict], bool], rtol: float
) -> tuple[float, float]:
    """Two loads between which `below` ceases to hold."""
    low, high = 0.0, 1.0
    while below(trial(high)):
        low, high = high, 2 * high
        if high > HEAVIEST:
            raise OutOfReach("the target is met at any arrival rate; bound the share that is lost")
    for _ in range(36):
        middle = (low + high) / 2
        verdict = trial(middle)
        low, high = (middle, high) if below(verdict) else (low, middle)
        if high < LIGHTEST:
            raise OutOfReach(NO_RATE)
        found = verdict.found
        noise = (
            np.max(found.error / (found.value + 1e-300), where=found.value > 0, initial=0.0)
            if np.isfinite(found.value).all()
            else 0.0
        )
        if high - low < low * min(rtol / 2, noise + 1e-7):
            break
    return low, high
