"""Latencies of 40 generated networks against Ciw: errors, error bars, speed, and simpler models.

    python -m tests.benchmarks.networks FOLDER

The first run takes about 35 CPU minutes, most of them in Ciw. FOLDER keeps every stage (2.5 GB);
delete a stage's files to repeat it.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from stochflow.errors import AccuracyWarning
from stochflow.io.tables import table
from stochflow_rbm.network import Latency, Network
from stochflow_rbm.network.approximation import brownian, decomposed
from stochflow_rbm.network.batches import SIGMAS
from stochflow_rbm.network.journeys import journey
from stochflow_rbm.network.simulation import Run, Simulation
from stochflow_rbm.solvers.base import Solver
from tests.benchmarks import ciw_runs
from tests.benchmarks.ciw_estimates import estimates
from tests.rbm.network.generated import suite

SEED, COUNT = 2027, 40


def mean_and_p99(latency):
    found = latency.mean(), latency.quantile(0.99)
    return [[float(e.value) for e in found], [float(e.error) for e in found]]


def ciw(network, number, folder):
    records, seconds = ciw_runs.cached(folder, number, network)
    return estimates(network, records) | {"seconds": seconds, "visits": len(records)}


def default(network, number, folder):
    start = time.process_time()
    solution = network.solve()
    found = mean_and_p99(solution.latency())
    return {"found": found, "seconds": time.process_time() - start, "visits": solution.visits}


def long(network, number, folder):
    """Our own simulation, with another seed for 50 to 175 million visits."""
    path = journey(network)
    simulation = Simulation(network.flows, [path], seed=SEED)
    simulation._reach(25 * max(ciw_runs.length(network), 2e6))
    latency = Latency(path, lambda: decomposed(network.flows), lambda: Run(simulation._sample()))
    return {"found": mean_and_p99(latency)}


class Keeping(Solver):
    """The default solver, which keeps its law so that the plain RBM needs no second solve."""

    law = None

    def solve(self, rbm, **options):
        self.law = rbm.stationary(assume_stable=True, **options)
        return self.law


def models(network, number, folder):
    flows, path, solver = network.flows, journey(network), Keeping()
    corrected = brownian(flows, solver, budget=2, seed=0)
    visits = np.bincount(path.station, path.visits, len(flows.servers))
    weights = (visits * flows.service_mean / flows.servers)[flows.queues]
    plain = np.array([weights @ solver.law.mean().value, float(solver.law.quantile(0.99, weights))])
    return {
        "RBM": [plain.tolist()],
        "RBM + services": [(plain + path.service).tolist()],
        "QNA": mean_and_p99(Latency(path, lambda: decomposed(flows))),
        "corrected RBM": mean_and_p99(Latency(path, lambda: corrected)),
    }


def lognormal(network, number, folder):
    """Ciw's mean and p99 if all times are lognormal, with the same two moments."""
    records, _ = ciw_runs.run(network, 500_000, number, ciw_runs.lognormal)
    return estimates(network, records)


def stage(measure, networks, folder):
    found = []
    for number, network in enumerate(networks):
        path = folder / f"{measure.__name__}-{number}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(network, number, folder)))
        found.append(json.loads(path.read_text()))
    return found


def column(rows, key, part):
    return np.array([row[key][part] for row in rows])


def both(values, form):
    return [form.format(value) for value in values]


def main(folder):
    warnings.simplefilter("ignore", AccuracyWarning)
    folder.mkdir(parents=True, exist_ok=True)
    Network([0.5], [1], arrival_scv=2).solve(rtol=0.5)  # compile
    networks = suite(SEED, COUNT)
    peer, ours, longer, simple = (stage(f, networks, folder) for f in (ciw, default, long, models))
    value, bar = column(ours, "found", 0), column(ours, "found", 1)
    truth = column(longer, "found", 0)
    references = {
        "Ciw": (column(peer, "plain", 0), column(peer, "plain", 1)),
        "Ciw with control variates": (column(peer, "controlled", 0), column(peer, "controlled", 1)),
        "our long run": (truth, column(longer, "found", 1) / SIGMAS),
    }

    rows = []
    for name, (reference, noise) in references.items():
        gap, sharp = abs(value - reference), noise < 0.01 * reference
        close = gap < 0.03 * reference
        rows += [
            [name, "median standard error", *both(np.median(noise / reference, 0), "{:.2%}")],
            ["", "largest standard error", *both((noise / reference).max(0), "{:.2%}")],
            ["", "standard error below 1%", *sharp.sum(0)],
            ["", "we are within 3%", *close.sum(0)],
            ["", "  among those below 1%", *(close & sharp).sum(0)],
            ["", "inside our bar", *(gap <= bar).sum(0)],
            ["", "inside our bar + 2 standard errors", *(gap <= bar + 2 * noise).sum(0)],
            ["", "largest gap", *both((gap / reference).max(0), "{:.2%}")],
        ]
        if name != "our long run":
            scores = (reference - truth) / np.hypot(noise, references["our long run"][1])
            rows.append(["", "z against our long run: mean", *both(scores.mean(0), "{:.2f}")])
            rows.append(["", "  standard deviation", *both(scores.std(0), "{:.2f}")])
    print(table(["reference", f"of {COUNT} networks", "mean", "p99"], rows), end="\n\n")

    # An error falls as 1/√time. Our bar over SIGMAS overstates our standard error.
    seconds, their_seconds = (np.array([row["seconds"] for row in r]) for r in (ours, peer))
    rows = []
    for name in "Ciw", "Ciw with control variates":
        gain = (their_seconds / seconds)[:, None] * (references[name][1] * SIGMAS / bar) ** 2
        rows += [
            [name, "median", *both(np.median(gain, 0), "{:.0f}")],
            ["", "least", *both(gain.min(0), "{:.0f}")],
            ["", "networks at 100 or more", *(gain >= 100).sum(0)],
        ]
        theirs, own = (((x / truth - 1) ** 2).mean(0) for x in (references[name][0], value))
        overall = their_seconds.sum() / seconds.sum() * theirs / own
        rows.append(["", "all, by the gaps to our long run", *both(overall, "{:.0f}")])
    print(table(["times faster at equal error than", "", "mean", "p99"], rows))
    for name, runs, spent in ("solve()", ours, seconds), ("Ciw", peer, their_seconds):
        each = spent.sum() / sum(run["visits"] for run in runs)
        print(
            f"{name}: CPU seconds median {np.median(spent):.2f}, most {spent.max():.1f}, "
            f"total {spent.sum():.0f}; {each * 1e9:.0f} ns a visit"
        )
    print(f"solve() meets rtol on {(bar <= 0.02 * value).all(1).sum()} networks\n")

    peak = np.array([network.load.max() for network in networks])
    groups = {"all": peak > 0, "below 0.7": peak < 0.7, "above 0.85": peak > 0.85}
    rows = []
    for name, found in {**{k: column(simple, k, 0) for k in simple[0]}, "solve()": value}.items():
        errors = abs(found / truth - 1)
        for group, chosen in groups.items():
            summary = np.median(errors[chosen], 0), errors[chosen].max(0)
            cells = [cell for part in summary for cell in both(part, "{:.1%}")]
            rows.append([name, group, chosen.sum(), *cells, *(errors[chosen] < 0.03).sum(0)])
    heads = [f"{a} {b}" for a in ("median", "worst", "within 3%") for b in ("mean", "p99")]
    print(table(["error against our long run", "highest load", "networks", *heads], rows))
    gap = abs(column(simple, "corrected RBM", 0) - truth)
    print("inside the corrected RBM's bar:", (gap <= column(simple, "corrected RBM", 1)).sum(0))

    easy = [n for n, network in enumerate(networks) if len(network.names) <= 4 and peak[n] < 0.7]
    other = stage(lognormal, [networks[n] for n in easy], folder)
    change = column(other, "controlled", 0) / truth[easy] - 1
    noise = column(other, "controlled", 1) / truth[easy]
    print(f"\nlognormal times on {len(easy)} small networks change the mean and p99 by")
    print("from", change.min(0).round(3), "to", change.max(0).round(3), "±", noise.max(0).round(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
