"""Runs the generated networks in Ciw, and keeps each one's estimates with their standard errors.

    python -m tests.benchmarks.queues.ciw_runs FOLDER

Nothing here uses stochflow. Networks that FOLDER already holds are skipped.
"""

import gc
import json
import math
import random
import sys
import time
from pathlib import Path

import ciw
import numpy as np
from scipy import optimize, special

from tests.benchmarks.queues.ciw_cases import COUNT, network

VISITS, GROUPS = 2_400_000, 32


class Drawn(ciw.dists.Distribution):
    """A time from a function. It skips the check that Ciw makes of each draw."""

    def __init__(self, draw):
        self.draw = draw

    def _sample(self, t=None, ind=None):
        return self.draw()

    sample = _sample


class Cyclic(ciw.dists.Distribution):
    """The gaps of a Poisson stream whose rate follows a cycle, by thinning."""

    def __init__(self, every, values):
        self.every, self.values = every, values

    def sample(self, t=None, ind=None):
        start = now = t or 0.0
        while True:
            now += random.expovariate(max(self.values))
            rate = self.values[int(now / self.every) % len(self.values)]
            if random.random() * max(self.values) < rate:
                return now - start


def sampler(table):
    if "samples" in table:
        return lambda: random.choice(table["samples"])
    if table["type"] == "uniform":
        return lambda: random.uniform(table["low"], table["high"])
    mean, scv = table["mean"], table["scv"]
    if table["type"] == "gamma":
        return lambda: random.gammavariate(1 / scv, mean * scv)
    if table["type"] == "lognormal":
        sigma = math.sqrt(math.log1p(scv))
        return lambda: mean * random.lognormvariate(-sigma * sigma / 2, sigma)
    if table["type"] == "pareto":
        alpha = 1 + math.sqrt(1 + 1 / scv)
        return lambda: mean * (alpha - 1) / alpha * random.paretovariate(alpha)
    if table["type"] == "weibull":
        k = optimize.brentq(
            lambda k: special.gamma(1 + 2 / k) / special.gamma(1 + 1 / k) ** 2 - 1 - scv, 0.1, 50
        )
        scale = mean / special.gamma(1 + 1 / k)
        return lambda: random.weibullvariate(scale, k)
    p = (1 + math.sqrt((scv - 1) / (scv + 1))) / 2
    return lambda: random.expovariate(2 * (p if random.random() < p else 1 - p) / mean)


def gaps(route):
    if "arrival_gaps" in route:
        return Drawn(sampler(route["arrival_gaps"]))
    rate = route["arrival_rate"]
    return Cyclic(**rate) if isinstance(rate, dict) else ciw.dists.Exponential(rate)


def simulation(file):
    names, stations, routes = list(file["stations"]), file["stations"].values(), file["routes"]
    shared = [station.get("discipline") == "sharing" for station in stations]
    matrix = [[s["routing"].get(to, 0.0) * (1 - 1e-12) for to in names] for s in stations]

    def times(key):
        return {r: [Drawn(sampler(s[key])) if key in s else None for s in stations] for r in routes}

    options = {}
    if any("patience" in station for station in stations):
        options["reneging_time_distributions"] = times("patience")
    if len(routes) > 1:
        options["priority_classes"] = (
            {name: route["priority"] - 1 for name, route in routes.items()},
            [s["discipline"] == "preemptive" and "resume" for s in stations],
        )
    model = ciw.create_network(
        arrival_distributions={n: [gaps(r)] + [None] * (len(names) - 1) for n, r in routes.items()},
        service_distributions=times("service"),
        routing=dict.fromkeys(routes, matrix),
        number_of_servers=[
            math.inf if ps else s["servers"] for s, ps in zip(stations, shared, strict=True)
        ],
        ps_thresholds=[s["servers"] for s in stations],
        queue_capacities=[s.get("capacity", math.inf) - s["servers"] for s in stations],
        **options,
    )
    return ciw.Simulation(model, node_class=[ciw.PSNode if ps else ciw.Node for ps in shared])


def jackknife(statistic, groups):
    """A statistic of all groups together, and its standard error."""
    without = [statistic(np.concatenate(groups[:n] + groups[n + 1 :])) for n in range(GROUPS)]
    return float(statistic(np.concatenate(groups))), float(np.std(without) * (GROUPS - 1) ** 0.5)


def run(number):
    """Finished jobs are taken out as the run goes, and the garbage collector rests meanwhile,
    which keeps Ciw as fast on a long run as on a short one. Only Ciw's own time is counted.
    """
    file, visits = network(number)
    ciw.seed(number)
    running, groups, seconds = simulation(file), [], 0.0
    step = 45 * round(VISITS / visits / GROUPS / 45)  # whole cycles
    for n in range(1, GROUPS + 2):
        gc.disable()
        start = time.process_time()
        running.simulate_until_max_time(n * step)
        seconds += time.process_time() - start
        gone = running.nodes[-1].all_individuals
        ends = [(job.data_records[0], job.data_records[-1]) for job in gone]
        stays = [
            last.exit_date - first.arrival_date if last.record_type == "service" else math.nan
            for first, last in ends
        ]
        groups.append(np.array(stays))
        gone.clear()
        gc.enable()
    statistics = {
        "latency().mean()": np.nanmean,
        "latency().quantile(0.9)": lambda stays: np.nanquantile(stays, 0.9),
        "latency().quantile(0.99)": lambda stays: np.nanquantile(stays, 0.99),
        "lost()": lambda stays: np.isnan(stays).mean(),
    }
    answers = {call: jackknife(statistic, groups[1:]) for call, statistic in statistics.items()}
    return {"seconds": seconds, "answers": {c: a for c, a in answers.items() if a[0] > 0}}


def stored(folder, number):
    path = folder / f"ciw-{number}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run(number)))
    return json.loads(path.read_text())


if __name__ == "__main__":
    for number in range(COUNT):
        print(number, stored(Path(sys.argv[1]), number), flush=True)
