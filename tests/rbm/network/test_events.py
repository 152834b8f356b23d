import copy
import heapq
import itertools
import math
from collections import deque

import numpy as np
import pytest
from scipy import stats

from stochflow_rbm.network import Network, Route, layout
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.simulation import Simulation


def textbook(network, offsets, visits, rng):
    """Queues, and an event for each arrival and each departure. Returns each visit's history."""
    idle, tick = list(network.servers), itertools.count()
    queues, arrivals = [deque() for _ in idle], []
    routes = network.routes.values()
    agenda = sorted((t, next(tick), route, []) for t, route in zip(offsets, routes, strict=True))
    while len(arrivals) < 2 * visits:
        now, _, route, job = heapq.heappop(agenda)
        touched = [visit["station"] for visit in job[-1:]]
        if job:
            idle[touched[0]] += 1
        else:
            gap = rng.standard_exponential() / route.arrival_rate
            heapq.heappush(agenda, (now + gap, next(tick), route, []))
        if len(job) < len(route.stations):
            touched.append(route.stations[len(job)])
            service = route.service_means[len(job)] * rng.standard_exponential()
            job.append({"station": touched[-1], "arrival": now, "service": service})
            queues[touched[-1]].append((route, job))
            arrivals.append((job, len(job)))
        for k in touched:
            while idle[k] and queues[k]:
                route, job = queues[k].popleft()
                idle[k] -= 1
                job[-1]["wait"], job[-1]["end"] = now - job[-1]["arrival"], now + job[-1]["service"]
                heapq.heappush(agenda, (job[-1]["end"], next(tick), route, job))
    return [job[:n] for job, n in arrivals[:visits]]


def test_the_compiled_loop_agrees_with_a_textbook_simulation_visit_for_visit():
    routes = {
        "A": Route(1.0, [0, 1, 2, 0, 1, 3], [0.3, 0.8, 5, 0.2, 1, 0.9]),
        "B": Route(0.3, [1, 0, 1, 3], [1, 0.9, 1.5, 2]),
    }
    network = Network(0, [None] * 4, servers=[1, 3, math.inf, 2], routes=routes)
    journeys = [journey(network, [0, 1]), journey(network, [1, 0, 1]), journey(network, "A")]
    simulation = Simulation(network.flows, journeys, seed=0)
    offsets = simulation._state.due[:2][simulation._state.jobs["kind"][:2].argsort()]
    histories = textbook(network, offsets, 100 * layout.SLICE, copy.deepcopy(simulation._rng))
    simulation._advance(100)
    totals = layout.Totals(*(sums[0] for sums in simulation._totals))

    stations = [history[-1]["station"] for history in histories]
    waits = np.bincount(stations, [history[-1]["wait"] for history in histories])
    assert waits[[0, 1, 3]].min() > 1
    assert totals.visits.tolist() == np.bincount(stations).tolist()
    assert totals.station_wait == pytest.approx(waits)
    for j, stops in enumerate([[0, 1], [1, 0, 1], [0, 1, 2, 0, 1, 3]]):
        runs = [
            h[-len(stops) :] for h in histories if [v["station"] for v in h[-len(stops) :]] == stops
        ]
        times = np.array([run[-1]["end"] - run[0]["arrival"] for run in runs])
        bins = np.searchsorted(layout.EDGES, times / journeys[j].unit, "right") - 1
        assert (
            totals.histogram[j].tolist() == np.bincount(bins, minlength=len(layout.EDGES)).tolist()
        )
        assert totals.journey_wait[j] == pytest.approx(sum(v["wait"] for run in runs for v in run))


@pytest.mark.parametrize("scv", [0.01, 0.4, 1, 1.5, 20])
def test_times_are_gamma_distributed(scv):
    law, levels = stats.gamma(1 / scv, scale=3 * scv), np.array([0.6, 0.8, 0.9, 0.99])
    network = Network([1], [3], service_scv=scv, servers=math.inf)
    latency = network.solve("simulation", budget=600).latency()
    assert latency.method == "simulation"
    assert latency.as_is.tail(law.ppf(levels)).covers(1 - levels).all()


def test_the_control_variates_have_mean_zero():
    routing = [[0.2, 0.5], [0.3, 0]]
    network = Network([1, 0.3], [0.4, 1.4], routing, [3, 0.2], [0.5, 2], [1, 2])
    simulation = Simulation(network.flows, [journey(network)], seed=0)
    simulation._reach(2e6)
    controls = simulation._sample().totals.controls
    assert controls.shape[1:] == (2, layout.POWERS)
    assert abs(stats.ttest_1samp(controls, 0).statistic).max() < 3.5
