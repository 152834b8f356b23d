"""How often the error bars cover the truth, on generated networks that mix the features.

    python -m tests.benchmarks.queues.coverage FOLDER

108 networks have exact answers, and are simulated even where stochflow has a formula. 40 more have
answers from long runs of Ciw. FOLDER keeps every result; delete a file to repeat it.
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
from tests.rbm.network import references
from tests.rbm.network.support import answer, from_tables

SEED, EACH, BUDGET = 2028, 12, 3


def measured(path, build):
    """Rows of call, truth, its standard error, our value and our bar."""
    if not path.exists():
        file, truths, method = build()
        start = time.process_time()
        solution = from_tables(file).solve(method, budget=BUDGET)
        found = {call: answer(solution, call) for call in truths}
        rows = [[c, *truths[c], float(e.value), float(e.error)] for c, e in found.items()]
        path.write_text(json.dumps({"rows": rows, "seconds": time.process_time() - start}))
    return json.loads(path.read_text())["rows"]


def exact(folder, family, number):
    def build():
        file, truths = family(np.random.default_rng([SEED, number]))
        return file, {call: (float(value), 0.0) for call, value in truths.items()}, Simulation

    return measured(folder / f"ours-{family.__name__}-{number}.json", build)


def against_ciw(folder, number):
    def build():
        return ciw_cases.network(number)[0], ciw_runs.stored(folder, number)["answers"], "auto"

    return measured(folder / f"ours-ciw-{number}.json", build)


def summary(name, networks):
    truth, noise, value, bar = np.array([row[1:] for rows in networks for row in rows]).T
    gap = abs(value - truth)
    inside = gap <= np.hypot(bar, 3 * noise)
    shares = (f"{np.median(x / truth):.2%}" for x in (bar, gap, noise))
    return [
        name,
        len(networks),
        len(truth),
        inside.sum(),
        (gap <= bar).sum(),
        np.isinf(bar).sum(),
        *shares,
    ]


def main(folder):
    warnings.simplefilter("ignore", AccuracyWarning)
    folder.mkdir(parents=True, exist_ok=True)
    groups = {f.__name__: [exact(folder, f, n) for n in range(EACH)] for f in references.FAMILIES}
    groups["all exact"] = [rows for group in groups.values() for rows in group]
    groups["Ciw"] = [against_ciw(folder, n) for n in range(ciw_cases.COUNT)]
    header = [
        "reference",
        "networks",
        "answers",
        "inside, with its 3 s.e.",
        "inside the bar alone",
        "unbounded",
    ]
    header += ["median bar", "median gap", "its median s.e."]
    print(table(header, [summary(name, networks) for name, networks in groups.items()]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
