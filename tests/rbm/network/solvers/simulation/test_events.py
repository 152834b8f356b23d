import heapq
import itertools
import math
from collections import deque

import numpy as np
import pytest
from scipy import stats

from stochflow_rbm.network import Distribution, Network, Route, Station, Trace
from stochflow_rbm.network.model.spans import route_span, stay
from stochflow_rbm.network.solvers.simulation import Simulation, records
from stochflow_rbm.network.solvers.simulation.probes import Probe, edges
from stochflow_rbm.network.solvers.simulation.run import Run
from tests.rbm.network import references
from tests.rbm.network.support import AMPLE, answer, from_tables


class Scripted(Distribution):
    """Gives the times of a list in order."""

    mean, scv = 1.0, 1.0

    def __init__(self, times):
        self.times, self._left = times, itertools.cycle(times)

    def sample(self, rng, size):
        return np.fromiter(self._left, float, size)

    def tail(self, x):
        return np.exp(-x)


def textbook(network, end):
    """Queues, and an event for each arrival and each departure. Returns each visit's history."""
    idle, tick = list(network.servers), itertools.count()
    queues, visits = [deque() for _ in idle], []
    routes = network.routes.values()
    scripts = {id(route): [iter(law.times) for law in route.service] for route in routes}
    agenda = sorted(
        (t, next(tick), route, []) for route in routes for t in route.arrival_rate.times
    )
    while agenda[0][0] < end:
        now, _, route, job = heapq.heappop(agenda)
        touched = [visit["station"] for visit in job[-1:]]
        if job:
            idle[touched[0]] += 1
            visits.append(list(job))
        if len(job) < len(route.stations):
            touched.append(network.index(route.stations[len(job)]))
            service = next(scripts[id(route)][len(job)])
            job.append({"station": touched[-1], "arrival": now, "service": service})
            queues[touched[-1]].append((route, job))
        for k in touched:
            while idle[k] and queues[k]:
                route, job = queues[k].popleft()
                idle[k] -= 1
                job[-1]["end"] = now + job[-1]["service"]
                heapq.heappush(agenda, (job[-1]["end"], next(tick), route, job))
    return visits


def test_the_compiled_loop_agrees_with_a_textbook_simulation_visit_for_visit():
    rng = np.random.default_rng(0)

    def route(count, stops, means):
        times = Trace(rng.uniform(0, 1000, count), window=(0.0, 1000.0))
        return Route(times, stops, service=[Scripted(rng.exponential(m, count)) for m in means])

    routes = {
        "A": route(1000, [0, 1, 2, 0, 1, 3], [0.3, 0.8, 5, 0.2, 1, 0.9]),
        "B": route(300, [1, 0, 1, 3], [1, 0.9, 1.5, 2]),
    }
    stations = {str(k): Station(servers=c) for k, c in enumerate([1, 3, math.inf, 2])}
    network = Network(stations=stations, routes=routes, for_sizing=True)
    ways = [[0, 1], [1, 0, 1], [0, 1, 2, 0, 1, 3]]
    run = Run(
        network.flows,
        [Probe(route_span(network, r)) for r in (*ways[:2], "A")],
        np.ones(4, bool),
        0,
    )
    run.reach(1000)
    histories, tally = textbook(network, 1000), run.layout.tally

    stays = [(h[-1]["station"], h[-1]["end"] - h[-1]["arrival"]) for h in histories]
    assert run.layout.history.totals[0, :, records.STAY] == pytest.approx(
        np.bincount(*zip(*stays, strict=True))
    )
    for n, (stops, probe) in enumerate(zip(ways, tally.probes, strict=True)):
        runs = [
            h[-len(stops) :] for h in histories if [v["station"] for v in h[-len(stops) :]] == stops
        ]
        times = np.array([visits[-1]["end"] - visits[0]["arrival"] for visits in runs])
        bins = np.bincount(
            np.searchsorted(edges(probe), times, "right") - 1, minlength=probe["bins"]
        )
        assert len(times) > 200 and tally.sums[0, n, records.SUM] == pytest.approx(times.sum())
        assert (
            tally.counts[0, tally.columns[probe["table"] :][: probe["bins"]]].tolist()
            == bins.tolist()
        )


CASES = [
    (family, seed)
    for family in references.FAMILIES
    for seed in range(6 if family in references.FAMILIES[:2] else 2)
]


@pytest.mark.filterwarnings(
    "ignore::stochflow.errors.AccuracyWarning", "ignore::scipy.integrate.IntegrationWarning"
)
@pytest.mark.parametrize(("family", "seed"), CASES)
def test_every_feature_agrees_with_a_markov_chain_or_a_formula(family, seed):
    file, truths = family(np.random.default_rng(seed))
    is_heavy = family is references.cobham
    solution = from_tables(file).solve(
        Simulation, rtol=0.05, **{"budget": 0.5} if is_heavy else AMPLE
    )
    for call, truth in truths.items():
        found = answer(solution, call)
        assert found.covers(truth), call
        assert is_heavy or found.error < 0.25 * truth + 1e-3, call


def test_the_control_variates_have_mean_zero():
    routing = [[0.2, 0.5], [0.3, 0]]
    flows = (
        Network([1, 0.3], [0.4, 1.4], routing, [3, 0.2], [0.5, 2], [1, 2])
        .with_station(1, patience=5)
        .flows
    )
    run = Run(flows, [Probe(stay(flows))], np.ones(2, bool), 0)
    run.reach(5e5)
    controls = run.layout.controls.sums[:128]
    assert controls.shape[1:] == (2, records.POWERS)
    assert abs(stats.ttest_1samp(controls, 0).statistic).max() < 3.5
