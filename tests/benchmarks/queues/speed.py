"""How many times faster the simulation is than Ciw and Cimba, at equal error.

    python -m tests.benchmarks.queues.speed ciw FOLDER
    python -m tests.benchmarks.queues.speed cimba mm1|line|priority

An error falls as 1/√time, so the cost of a method is its variance times its CPU seconds. Ours
include building the network and analysing the run, and use no formula. Compilation is left out on
both sides.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from stochflow.errors import AccuracyWarning
from stochflow.io.tables import table
from stochflow_rbm.network.solvers.simulation import Simulation
from tests.benchmarks.queues import ciw_cases, ciw_runs
from tests.rbm.network.support import answer, from_tables

LOAD, HIGH = 0.75, 0.3
"""The load of every station against Cimba, and the part of it that has priority."""
CALLS = "latency().mean()", "latency().quantile(0.99)"


def ours(file, calls, seeds, budget):
    """The values of runs that each spend their whole budget; their mean seconds and visits."""
    values, visits, start = [], 0, time.process_time()
    for seed in range(seeds):
        solution = from_tables(file).solve(Simulation, rtol=1e-9, budget=budget, seed=seed)
        values.append([float(answer(solution, call)) for call in calls])
        visits += solution.visits
    return np.array(values), (time.process_time() - start) / seeds, visits / seeds


def compile_ours():
    ours(file_of("mm1"), CALLS, 1, 0.1)


def against_ciw(folder):
    """Ciw's variance is from a jackknife over its one run, and ours from the spread of 8 runs."""
    compile_ours()
    gains = []
    for number in range(ciw_cases.COUNT):
        theirs, path = ciw_runs.stored(folder, number), folder / f"speed-{number}.json"
        if not path.exists():
            values, seconds, _ = ours(ciw_cases.network(number)[0], CALLS, 8, 0.4)
            path.write_text(json.dumps((values.var(0, ddof=1) * seconds).tolist()))
        variances = np.array([theirs["answers"][call][1] ** 2 for call in CALLS])
        gains.append(variances * theirs["seconds"] / json.loads(path.read_text()))
    rows = [
        [name, *(f"{x:.0f}" for x in np.quantile(column, [0.5, 0.1, 0.9])), (column >= 100).sum()]
        for name, column in zip(CALLS, np.transpose(gains), strict=True)
    ]
    print(table(["times faster than Ciw", "median", "10%", "90%", "networks at 100 or more"], rows))


def file_of(model):
    if model == "priority":
        rates = {"high": HIGH, "low": LOAD - HIGH}
        routes = {
            name: {"arrival_rate": rate, "stations": ["s"], "priority": n}
            for n, (name, rate) in enumerate(rates.items(), 1)
        }
        return {"stations": {"s": {"service": 1, "discipline": "priority"}}, "routes": routes}
    size = 10 if model == "line" else 1
    stations = {
        f"s{k}": {"service": 1, "routing": {f"s{k + 1}": 1} if k + 1 < size else {}}
        for k in range(size)
    }
    stations["s0"]["arrival_rate"] = LOAD
    return {"stations": stations}


def against_cimba(model):
    """Both variances are mean squared gaps to the exact mean latency, of the lowest priority."""
    from tests.benchmarks.queues import cimba_models

    truth = {
        "mm1": 1 / (1 - LOAD),
        "line": 10 / (1 - LOAD),
        "priority": 1 + LOAD / (1 - HIGH) / (1 - LOAD),
    }[model]
    call = "latency('low').mean()" if model == "priority" else "latency().mean()"
    their_values, their_seconds, their_visits = cimba_models.run(
        model, LOAD, HIGH, replications=200
    )
    compile_ours()  # Cimba cannot extend numba once it has loaded our loop.
    values, seconds, visits = ours(file_of(model), [call], 50, 0.7)
    cost, their_cost = (
        np.mean((x - truth) ** 2) * t for x, t in ((values, seconds), (their_values, their_seconds))
    )
    print(
        f"{model}: {seconds / visits * 1e9:.0f} ns a visit, "
        f"Cimba {their_seconds / their_visits * 1e9:.0f}; "
        f"means {values.mean():.4f} and {their_values.mean():.4f} for {truth:.4f}; "
        f"{their_cost / cost:.1f} times faster at equal error"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", AccuracyWarning)
    against_ciw(Path(sys.argv[2])) if sys.argv[1] == "ciw" else against_cimba(sys.argv[2])
