"""Tails where the simulation does not reach. They are drawn as time against depth, −log P."""

import numpy as np

from stochflow.transforms import Estimate
from stochflow_rbm.network.model.journeys import Journey
from stochflow_rbm.network.solvers.band import DEEPEST, Band, depth
from stochflow_rbm.network.solvers.scales import typical
from stochflow_rbm.network.solvers.transform import LatencyTransform, Waits

TIMES = np.r_[0, np.geomspace(2.0**-18, 2.0**24, 5400)]
"""The points of a band, in units of the journey's typical time."""
DEPTHS = np.r_[0, np.geomspace(1e-3, DEEPEST, 600)]
INVERTED = 17.0
"""The depth past which an inversion has too few digits, and the tail is taken as exponential."""


def shape(waits: Waits, journey: Journey) -> np.ndarray:
    """The time above the floor at which the approximate tail reaches each of `DEPTHS`."""
    law, unit = LatencyTransform(waits, journey).rough_law(), typical(journey)
    x, depths = np.zeros(1), depth(law.tail([0.0]).value)
    top = max(unit - journey.floor, 1e-9 * unit) / 8
    while depths[-1] < INVERTED and top < unit * TIMES[-1]:
        times, top = top * np.geomspace(1.01, 16, 200), 16 * top
        x, depths = np.r_[x, times], _rising(np.r_[depths, depth(law.tail(times).value)])
    last, before = np.interp([INVERTED, INVERTED - 3], depths, x)
    far = np.maximum(DEPTHS - INVERTED, 0) * (last - before) / 3
    return np.interp(DEPTHS.clip(max=INVERTED), depths, x) + far


def _tail(x: np.ndarray, curve: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.exp(-np.interp(x, curve.clip(max=1e300), depths))


def unchecked(waits: Waits, journey: Journey, curve: np.ndarray, wait: Estimate) -> Band:
    """The approximate tail `curve`. What the waits add to the services is in doubt: by the error
    of their mean `wait`, and more the deeper the tail.
    """
    services = shape(Waits(0 * waits.mean, waits.chance), journey)
    added = np.maximum(curve - services, 0)
    doubt = 1.3 + 0.06 * DEPTHS + min(wait.error, 2 * wait.value) / (wait.value + 1e-300)
    # Jobs may also wait where the approximation has none do so.
    error = np.minimum(wait.error, 1e200)
    more = error * np.minimum(DEPTHS, 1) + np.maximum(error - 2 * wait.value, 0) * DEPTHS
    low, high = 0.98 * (services + added / doubt), 1.02 * (services + added * doubt) + more
    x = typical(journey) * TIMES
    return Band(x, *(_tail(x, _rising(line), DEPTHS) for line in (low, curve, high)))


def _rising(curve: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(curve)


def continued(band: Band, last: int, shape: np.ndarray) -> Band:
    """The simulated tail up to the point `last`, and from there on the approximate `shape`.

    The two are compared over the last resolved decade. The ratio of their slopes there corrects
    the continuation, and its gap from one enters the error.
    """
    end = depth(band.high[last]) - 0.1
    ends = np.array([max(end - 2.3, end / 2), end])
    low, middle, high = band.inverses(ends)
    simulated, approximate = np.diff(middle)[0], np.diff(np.interp(ends, DEPTHS, shape))[0]
    gap = np.log(simulated / approximate) if min(simulated, approximate) > 0 else 0.0
    noise = min((high[1] - low[1]) / (2 * simulated + 1e-300), 3.0)
    slope = np.exp(gap / (1 + noise**2))

    def onward(tail: np.ndarray, side: int) -> np.ndarray:
        start = depth(tail[last])
        depths = np.r_[start, DEPTHS[start < DEPTHS]]
        doubt = 1.3 + 0.09 * (depths - start) + min(abs(gap) + noise, 2) / 2
        steps = np.interp(depths, DEPTHS, shape)
        curve = band.x[last] + _rising((steps - steps[0]) * slope * doubt**side)
        return np.where(band.x > band.x[last], _tail(band.x, curve, depths), tail)

    high = np.minimum(onward(band.high, 1), band.high)
    tail = np.minimum(onward(band.middle, 0), high)
    return Band(band.x, np.minimum(onward(band.low, -1), tail), tail, high)
