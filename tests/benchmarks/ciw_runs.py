"""Runs a network in Ciw, and keeps the record of every visit."""

import gc
import math
import time

import ciw
import numpy as np

from stochflow_rbm.network.brownian import work_covariance

RECORD = [
    ("job", "i4"),
    ("stream", "i1"),
    ("station", "i1"),
    ("next", "i1"),
    ("arrival", "f8"),
    ("wait", "f4"),
    ("service", "f4"),
]


def gamma(mean, scv):
    return ciw.dists.Gamma(1 / scv, mean * scv) if scv else ciw.dists.Deterministic(mean)


def lognormal(mean, scv):
    spread = math.log1p(scv)
    return ciw.dists.Lognormal(math.log(mean) - spread / 2, spread**0.5) if scv else gamma(mean, 0)


class ByVisit(ciw.dists.Distribution):
    """The service time of a fixed route, which depends on how far the job has come."""

    def __init__(self, laws):
        self.laws = laws

    def sample(self, t=None, ind=None):
        return self.laws[len(ind.data_records)].sample()


def build(network, law=gamma):
    """The same network in Ciw. It has either random routing or fixed routes."""
    size, flows = len(network.names), network.flows
    servers = [int(c) if c < math.inf else math.inf for c in network.servers]
    services = [law(*pair) for pair in zip(flows.mean.tolist(), flows.scv.tolist(), strict=True)]
    gaps = [
        law(1 / rate, scv) if rate else None
        for rate, scv in zip(flows.arrival_rate.tolist(), flows.arrival_scv.tolist(), strict=True)
    ]
    if not network.routes:
        return ciw.create_network(
            arrival_distributions=gaps,
            service_distributions=services,
            routing=(network.routing * (1 - 1e-12)).tolist(),
            number_of_servers=servers,
        )
    arrivals, visits, routing = {}, {}, {}
    for stream, route in enumerate(network.routes.values(), 1):
        classes, name = np.flatnonzero(flows.stream == stream), str(stream)
        arrivals[name] = [gaps[classes[0]] if k == route.stations[0] else None for k in range(size)]
        visits[name] = [ByVisit([services[c] for c in classes])] * size
        onward = [k + 1 for k in route.stations[1:]]
        routing[name] = ciw.routing.ProcessBased(lambda job, run, onward=onward: list(onward))
    return ciw.create_network(
        arrival_distributions=arrivals,
        service_distributions=visits,
        routing=routing,
        number_of_servers=servers,
    )


def run(network, visits, seed, law=gamma):
    """The visits of all jobs that have left, job by job, and the CPU seconds spent inside Ciw.

    Finished jobs are taken out as the run goes and the garbage collector rests meanwhile, which
    keeps Ciw as fast on a long run as on a short one.
    """
    ciw.seed(seed)
    simulation = ciw.Simulation(build(network, law))
    parts, seconds = [], 0.0
    end = visits / network.flows.rate.sum()
    for until in np.linspace(0, end, 2 + visits // 50_000)[1:]:
        gc.disable()
        start = time.process_time()
        simulation.simulate_until_max_time(until)
        seconds += time.process_time() - start
        finished = simulation.nodes[-1].all_individuals
        rows = [
            (
                r.id_number,
                int(r.customer_class) if network.routes else 0,
                r.node - 1,
                max(r.destination - 1, -1),
                r.arrival_date,
                r.waiting_time,
                r.service_time,
            )
            for job in finished
            for r in job.data_records
        ]
        parts.append(np.array(rows, RECORD))
        finished.clear()
        gc.enable()
    return np.concatenate(parts), seconds


def length(network):
    """The visits of a reference run: 2,500 relaxation times, within 1 and 7 million."""
    flows, queues = network.flows, network.flows.queues
    slack = (flows.servers - flows.busy)[queues]
    relaxation = (2 * work_covariance(flows).diagonal()[queues] / slack**2).max()
    return int(np.clip(2500 * relaxation * flows.rate.sum(), 1e6, 7e6))


def cached(folder, number, network):
    """The reference run of network `number`, from `folder` if it is there."""
    path = folder / f"ciw-{number}.npz"
    if not path.exists():
        records, seconds = run(network, length(network), seed=number)
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, records=records, seconds=seconds)
    with np.load(path) as stored:
        return stored["records"], float(stored["seconds"])
