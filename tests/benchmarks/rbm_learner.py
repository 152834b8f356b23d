"""`holomorphic` on the published benchmarks, and on dense models.

python -m tests.benchmarks.rbm_learner [published] [symmetric]
"""

import resource
import sys
import time
import warnings

import numpy as np

from stochflow import AccuracyWarning
from stochflow_rbm.solvers import Holomorphic
from tests.rbm.families import dai_zhang, harrison, symmetric


def timed(rbm, method, **options):
    began = time.process_time()
    return rbm.stationary(method, **options), time.process_time() - began


def published():
    cases = {"Harrison": (harrison(), 5)} | {f"d = {d}": (dai_zhang(d), 10) for d in (20, 30, 50)}
    for name, (case, last) in cases.items():
        t, errors, seconds = np.arange(1.0, last + 1), [], []
        for seed in range(3):
            law, spent = timed(case.rbm, Holomorphic(cold_start=True), seed=seed)
            errors.append(abs(law.tail(t).value / case.tail(t) - 1).mean())
            seconds.append(spent)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{name}: worst of 3 seeds {max(errors):.5%}, {max(seconds):.1f} s, {peak:.2f} GB")


def dense():
    for d, rho, r in (10, 0.2, 0.1), (20, 0.3, 0.04), (30, 0.5, 0.02), (30, 0.1, 0.03):
        case = symmetric(d, rho, r)
        law, spent = timed(case.rbm, "holomorphic", budget=60)
        error, bar = (
            x / case.means for x in (abs(law.mean().value - case.means), law.mean().error)
        )
        print(
            f"d = {d}, ρ = {rho}, r = {r}: means {error.max():.3%} ± {bar.max():.2%}, {spent:.0f} s"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", AccuracyWarning)
    parts = {"published": published, "symmetric": dense}
    for part in sys.argv[1:] or parts:
        parts[part]()
