"""A closed population in a network of product form: the means of mean value analysis.

They are found by convolution (Buzen 1973), which unlike the recursion of mean value analysis stays
stable with many servers.
"""

import itertools

import numpy as np
from scipy import optimize

from stochflow_rbm.network.model.flows import Flows
from stochflow_rbm.network.solvers.formulas.exactness import product_form

MAX_WORK = 2e9
"""The limit on stations × users²."""


def applies(flows: Flows) -> bool:
    """Whether one population is all the traffic, and every station has product form."""
    if flows.sources or len(flows.populations) != 1 or flows.calling.any():
        return False
    size = flows.populations[0].size
    special = (flows.capacity < size) | flows.impatient | flows.has_shifts | flows.loses_servers
    fits = product_form(flows) & ~special | (flows.throughput == 0)
    return bool(fits.all()) and (len(flows.queues) + 1) * size**2 <= MAX_WORK


def solve(flows: Flows) -> tuple[float, np.ndarray]:
    """The real throughput over that on offer, and the mean number of jobs at each station."""
    ((kind, size, think),), queues = flows.populations, flows.queues
    delayed = think.mean * flows.arrival_rate[kind]
    delayed += flows.busy[np.isinf(flows.servers)].sum()
    n = np.arange(1, size + 1)
    demands = np.r_[flows.busy[queues], max(delayed, 1e-300)]
    speeds = np.minimum(n, np.r_[flows.servers[queues], np.inf][:, None])
    logs = np.pad(np.log(demands[:, None] / speeds).cumsum(1), ((0, 0), (1, 0)))
    counts = np.arange(size + 1)

    def laws(tilt: float) -> np.ndarray:
        tilted = logs + tilt * counts
        weights = np.exp(tilted - tilted.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    # Scale all demands so that independent stations would hold the users, and nothing underflows.
    tilt = optimize.brentq(lambda t: (laws(t) @ counts).sum() - (size - 0.5), -100, 100)
    factors = laws(tilt)

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.convolve(left, right)[: size + 1]

    nothing = 1.0 * (counts == 0)
    before = list(itertools.accumulate(factors, product, initial=nothing))
    after = list(itertools.accumulate(factors[::-1], product, initial=nothing))[::-1]
    total = before[-1]
    ratio = float(np.exp(tilt) * total[size - 1] / total[size])
    present = ratio * flows.busy
    for i, k in enumerate(queues):
        present[k] = (counts * factors[i]) @ product(before[i], after[i + 1])[::-1] / total[size]
    return ratio, present
