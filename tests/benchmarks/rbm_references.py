"""Long simulations of four dense models, whose means and p99 no formula gives.

    python -m tests.benchmarks.rbm_references [SECONDS [FILE]]

This adds short, independent runs to FILE until each model has had SECONDS of CPU time, and prints
the values. It can be stopped at any moment, and goes on where it stopped. No fit enters the values.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from scipy.stats import t as student

from stochflow import Estimate
from stochflow.io.files import atomic
from stochflow_rbm.solvers.simulation.lanes import LANES
from stochflow_rbm.solvers.simulation.paths import LEVELS, RATIO, STRIDE
from stochflow_rbm.solvers.simulation.recording import SEGMENTS, Recorder
from stochflow_rbm.solvers.simulation.solver import record_law
from stochflow_rbm.solvers.simulation.times import Times
from stochflow_rbm.work import Budget
from tests.rbm.families import correlated

FILE = Path(__file__).parents[1] / "rbm" / "stored" / "dense-references.json"
STEPS = {3: 0.0005, 8: 0.001, 15: 0.002, 30: 0.002}
"""For each dimension, a step whose bias is well below the errors that are to be judged."""
RELAXATIONS = 160
"""The length of each path of a run, after its warm-up."""


def model(d):
    return correlated(d, seed=100).rbm


def run(d, number):
    """The means and the p99 of the sum, `[4, d + 1]`: the limit at step zero, then each level."""
    rbm, rng = model(d), np.random.default_rng([77, d, number])
    guess = 1.5 * rbm.product_means
    times, start = Times.of(rbm, guess), np.tile(guess[:, None], (LEVELS, 1, LANES))
    recorder = Recorder(rbm, STEPS[d], start, np.ones(d) / guess.sum(), rng)
    strides = round(RELAXATIONS * times.slow / (STEPS[d] * STRIDE * SEGMENTS))
    law = record_law([recorder], strides, times, Budget(np.inf))
    grid, counts = law.histogram(np.ones(d))
    below = counts.sum(0).cumsum(-1)[:, :-1] / counts[:, 0].sum()
    levels = np.c_[law.averages.mean(0), [np.interp(0.99, cdf, grid) for cdf in below]]
    return np.vstack([np.r_[law.limit(law.averages)[0], law.quantile(0.99).value], levels])


def extend(seconds, path):
    """Runs go to the model that has had the least time."""
    empty = {"runs": 0, "cpu_seconds": 0.0, "sum": 0.0, "sum_of_squares": 0.0}
    totals = json.loads(path.read_text()) if path.exists() else {str(d): dict(empty) for d in STEPS}
    while True:
        d, total = min(totals.items(), key=lambda item: item[1]["cpu_seconds"])
        if total["cpu_seconds"] >= seconds:
            return
        began = time.process_time()
        found = run(int(d), total["runs"])
        total["runs"] += 1
        total["cpu_seconds"] += time.process_time() - began
        total["sum"] = (total["sum"] + found).tolist()
        total["sum_of_squares"] = (total["sum_of_squares"] + found[0] ** 2).tolist()
        with atomic(path, overwrite=True) as draft:
            draft.write_text(json.dumps(totals) + "\n")


def parts(d, path=FILE):
    """The means and the p99, `[d + 1]`, with their standard errors and a bound on their bias.

    The bias is the gap between the extrapolations from the two finer and the two coarser steps.
    """
    total = json.loads(Path(path).read_text())[str(d)]
    runs = total["runs"]
    value, fine, middle, coarse = np.array(total["sum"]) / runs
    variance = (np.array(total["sum_of_squares"]) / runs - value**2) / (runs - 1)
    gap = (RATIO * (fine - middle) - (middle - coarse)) / (RATIO - 1)
    return value, np.sqrt(variance), abs(gap), total


def reference(d, path=FILE):
    """The means and then the p99. The noise exceeds its part of the bar once in a thousand."""
    value, noise, bias, total = parts(d, path)
    return Estimate(value, student.isf(0.0005, total["runs"] - 1) * noise + bias)


def main(seconds=3600, path=FILE):
    extend(float(seconds), Path(path))
    for d in STEPS:
        value, noise, bias, total = parts(d, path)
        noise, bias = noise / value, bias / value
        print(
            f"d = {d}: {total['runs']} runs, {total['cpu_seconds']:.0f} s; "
            f"means: standard error {noise[:-1].max():.3%}, bias {bias[:-1].max():.3%}; "
            f"p99: {noise[-1]:.3%}, {bias[-1]:.3%}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
