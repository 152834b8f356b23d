"""The mean and p99 of the latency, with standard errors, from the records of a Ciw run."""

import numpy as np

from stochflow_rbm.network.batches import GROUPS, Batches
from stochflow_rbm.network.decomposition import scales

BATCHES = 256
KEPT = slice(8, -2)  # without the warm-up, and the end, where slow jobs are missing


def estimates(network, records):
    """{"plain": ..., "controlled": ...}, each as [[mean, p99], [their standard errors]].

    The control variates are sums of Ciw's own random draws less their means. They have mean zero
    whatever the queues do, so they sharpen the reference without making it depend on our run.
    """
    first = np.flatnonzero(np.diff(records["job"], prepend=-1))
    latency = np.add.reduceat(records["wait"].astype(float) + records["service"], first)
    end = records["arrival"][first].max() * (1 + 1e-12)
    batch = (records["arrival"][first] / end * BATCHES).astype(int)
    grid = np.quantile(latency, 1 - np.geomspace(0.04, 0.0025, 41))
    cells = batch * 42 + np.searchsorted(grid, latency)
    counts = np.bincount(cells, minlength=BATCHES * 42).reshape(BATCHES, 42)[KEPT]
    above, sums = counts[:, ::-1].cumsum(1)[:, ::-1], np.bincount(batch, latency)[KEPT]
    controls, found = _controls(network, records, first, end)[KEPT], {}
    for name, used in ("plain", controls[:, :0]), ("controlled", controls):
        weights = Batches(used).weights
        tails = weights @ above
        p99 = [np.interp(-0.01, np.maximum.accumulate(-row[1:] / row[0]), grid) for row in tails]
        values = np.column_stack([weights @ sums / tails[:, 0], p99])
        found[name] = [values[0].tolist(), (values[1:].std(0) * np.sqrt(GROUPS - 1)).tolist()]
    return found


def _controls(network, records, first, end):
    flows, scale = network.flows, scales(network.flows)
    kind = records["station"].astype(int)
    if network.routes:
        step = np.arange(len(kind)) - np.repeat(first, np.diff(first, append=len(kind)))
        kind = np.searchsorted(flows.stream, records["stream"]) + step
    then = np.r_[kind[1:], -1]
    then[first[1:] - 1] = -1
    slices = len(kind) // (32 * BATCHES) * BATCHES

    def by_slice(times, values=None):
        return np.bincount((times * (slices / end)).astype(int), values, slices)[:slices]

    start = records["arrival"] + records["wait"]
    entries = {
        c: np.sort(records["arrival"][first][kind[first] == c])
        for c in np.flatnonzero(flows.arrival_rate)
    }
    columns = []
    for k in np.argsort(-scale.relaxation * (flows.throughput * scale.wait) ** 2)[:4]:
        if not scale.delay[k]:
            continue
        here, work = records["station"] == k, np.r_[flows.work[:, k], 0]
        noise = by_slice(start[here], records["service"][here] - flows.mean[kind[here]])
        onward = flows.routing @ work[:-1]
        noise += by_slice(start + records["service"], work[then] - onward[kind])
        for c, times in entries.items():
            noise += by_slice(times[:-1], (1 - np.diff(times) * flows.arrival_rate[c]) * work[c])
        waiting = np.r_[0, (by_slice(records["arrival"][here]) - by_slice(start[here])).cumsum()]
        level = waiting[:-1] * flows.service_mean[k] / flows.servers[k] / scale.delay[k]
        columns += [(noise * level.clip(0, 6) ** n).reshape(BATCHES, -1).sum(1) for n in (1, 2, 3)]
    return np.column_stack(columns)
