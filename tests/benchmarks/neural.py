"""Accuracy and cost of the neural solver, in CPU seconds. Run it with one thread.

python -m tests.benchmarks.neural cost
python -m tests.benchmarks.neural accuracy [CASE ...] [--components N ...] [--seeds N ...]
"""

import argparse
import multiprocessing
import resource
import time

import numpy as np
import torch

from stochflow_rbm.solvers import Neural
from stochflow_rbm.solvers.neural.problem import Problem, units
from stochflow_rbm.solvers.neural.training import Training
from tests.rbm.families import dai_zhang, harrison, wall

CASES = {
    "dai-zhang-2": (lambda: dai_zhang(2), 10),
    "dai-zhang-5": (lambda: dai_zhang(5), 10),
    "dai-zhang-20": (lambda: dai_zhang(20), 10),
    "harrison": (harrison, 5),
    "wall-5": (lambda: wall(1 + np.arange(5) / 5), 5),
}
UPDATES = [(20, 1, 512), (20, 8, 512), (20, 8, 16384), (50, 8, 512), (128, 8, 512)]


def accuracy(name, components, steps, seed):
    build, last = CASES[name]
    case, t = build(), np.arange(1.0, last + 1)
    began = time.process_time()
    solver = Neural(components=components, steps=steps, cold_start=True)
    law = solver.solve(case.rbm, rtol=1e-3, budget=600, seed=seed)
    spent, tail, mean = time.process_time() - began, law.tail(t), law.mean()
    print(
        f"{name}, {components} components, seed {seed}: {spent:.0f} s, "
        f"updates {law.evidence['updates']}, "
        f"tail {np.mean(abs(tail.value / case.tail(t) - 1)):.2%}, "
        f"worst mean {abs(mean.value / case.means - 1).max():.2%}, "
        f"covered {tail.covers(case.tail(t)).all() and mean.covers(case.means).all()}",
        flush=True,
    )


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def cost(d, components, batch):
    def training(rbm, batch):
        problem = Problem(rbm, units(rbm, cold_start=True), torch.device("cpu"))
        return Training(problem, components, batch, seed=0)

    training(dai_zhang(1).rbm, 1).update(1e-3)  # loads the rest of torch
    idle, run = peak_megabytes(), training(dai_zhang(d).rbm, batch)
    run.update(1e-3)
    began = time.process_time()
    while (spent := time.process_time() - began) < 2:
        run.update(1e-3)
    print(
        f"d = {d}, {components} components, {batch} points: {1000 * spent / (run.step - 1):.1f} ms "
        f"an update, {peak_megabytes() - idle:.0f} MB above {idle:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["accuracy", "cost"])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--components", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=Neural().steps)
    options = parser.parse_args()
    if options.what == "cost":
        for update in UPDATES:  # a process each, so that each has its own peak
            process = multiprocessing.get_context("spawn").Process(target=cost, args=update)
            process.start()
            process.join()
    else:
        for name in options.cases:
            for components in options.components:
                for seed in options.seeds:
                    accuracy(name, components, options.steps, seed)
