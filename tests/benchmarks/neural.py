"""The mean relative error of the tail that `neural` learns from a cold start.

python -m tests.benchmarks.neural [CASE ...] [--components N] [--seeds N ...]
"""

import argparse
import warnings

import numpy as np

from stochflow_rbm.solvers import Neural
from tests.benchmarks.rbm_models import Stopwatch
from tests.rbm.families import dai_zhang, harrison, wall

CASES = {
    "harrison": (harrison, 5),
    "wall-5": (lambda: wall(np.random.default_rng(21).uniform(1, 2, 5)), 5),
    "wall-10": (lambda: wall(np.random.default_rng(22).uniform(1, 2, 10)), 10),
    "dai-zhang-20": (lambda: dai_zhang(20), 10),
    "dai-zhang-30": (lambda: dai_zhang(30), 10),
}
"""Each model, and the last of its thresholds t = 1, 2, …"""


def accuracy(name, components, seed):
    build, last = CASES[name]
    case, t = build(), np.arange(1.0, last + 1)
    with Stopwatch() as spent:
        law = case.rbm.stationary(Neural(components=components, cold_start=True), seed=seed)
    tail, mean = law.tail(t), law.mean()
    print(
        f"{name}, seed {seed}: {spent}, {law.evidence}, "
        f"tail {np.mean(abs(tail.value / case.tail(t) - 1)):.3%} down to {case.tail(t)[-1]:.1e}, "
        f"worst mean {abs(mean.value / case.means - 1).max():.3%}, "
        f"covered {tail.covers(case.tail(t)).all() and mean.covers(case.means).all()}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--components", type=int)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.cases:
        for seed in options.seeds:
            accuracy(name, options.components, seed)
