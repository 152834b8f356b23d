"""`holomorphic` on the published benchmarks, on dense models, and against `simulation`.

python -m tests.benchmarks.rbm_learner [published] [symmetric] [networks]
"""

import resource
import sys
import time
import warnings

import numpy as np

from stochflow import AccuracyWarning
from stochflow_rbm.solvers import Holomorphic
from tests.rbm.families import dai_zhang, harrison, network, symmetric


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


def networks():
    for d in 4, 8, 16:
        rbm = network(d, seed=100 + d, loads=(0.5, 0.95)).rbm
        laws = [timed(rbm, method, budget=20)[0] for method in ("holomorphic", "simulation")]
        for name, ask in ("means", lambda law: law.mean()), ("p99", lambda law: law.quantile(0.99)):
            learnt, simulated = map(ask, laws)
            gap = abs(learnt.value - simulated.value)
            print(
                f"d = {d}, {name}: differ by {np.max(gap / learnt.value):.2%}; bars "
                f"{np.max(learnt.error / learnt.value):.2%} and "
                f"{np.max(simulated.error / learnt.value):.2%}; "
                f"overlap {np.all(gap <= learnt.error + simulated.error)}"
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", AccuracyWarning)
    parts = {"published": published, "symmetric": dense, "networks": networks}
    for part in sys.argv[1:] or parts:
        parts[part]()
