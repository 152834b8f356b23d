"""`stationary()` with default settings on each family, beside a simulation.

    python -m tests.benchmarks.rbm_accuracy [NAME]...

Times are CPU seconds on one thread. The speed-up is the time that the simulation would need to
match the error bar, if its own fell like 1 / √time, over the time that `auto` took. The bar is
that of the tail at P = 1e-3 where the tail is known exactly, and otherwise that of the p99.
"""

import resource
import sys
import time
import warnings

import numpy as np

from tests.benchmarks import rbm_models
from tests.rbm import families

SIMULATION_SECONDS = 10


def wall(rates):
    return families.wall(rates, means=False)


def one_bottleneck(rng, d):
    return np.where(np.arange(d) == d // 3, 0.01, rng.uniform(1, 2, d))


CASES = {
    "harrison": lambda rng: families.harrison(),
    "wall-20-wide": lambda rng: wall(10 ** rng.uniform(-2, 1, 20)),
    "wall-30-bottleneck": lambda rng: wall(one_bottleneck(rng, 30)),
    "wall-50-random": lambda rng: wall(rng.uniform(0.5, 2, 50)),
    "wall-50-even": lambda rng: wall(rng.uniform(1, 1.1, 50)),
    "wall-100": lambda rng: wall(rng.uniform(1, 2, 100)),
    "normal-30": lambda rng: rbm_models.normal(rng, 30),
    "symmetric-30": lambda rng: families.symmetric(30, 0.25, 0.02),
    "dense-30": lambda rng: rbm_models.dense(rng, 30),
    "network-10": lambda rng: rbm_models.network(rng, 10),
    "network-20": lambda rng: rbm_models.network(rng, 20),
}
TAILS = np.array([0.5, 0.1, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6])


def compare(label, found, truth, truth_error=0.0):
    distance, size = abs(found.value - truth), abs(np.asarray(truth))
    print(
        f"  {label:26}differs {np.max(distance / size):8.1e}  bar {np.max(found.error / size):8.1e}"
        f"  reference ± {np.max(truth_error / size):7.1e}"
        f"  {'covered' if np.all(distance <= found.error + truth_error) else 'MISSED'}"
    )


def report(name):
    rbm, means, tail, weights = CASES[name](np.random.default_rng([2027, *name.encode()]))
    began = time.process_time()
    law = rbm.stationary()
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{name}: {seconds:.1f} s, at most {peak / 1e6:.2f} GB so far\n{law.summary()}")
    sample = rbm.stationary("simulation", budget=SIMULATION_SECONDS, seed=1)
    simulated = time.process_time() - began - seconds

    if means is not None:
        compare("means", law.mean(), means)
    if tail is None:
        compare("means, by simulation", law.mean(), sample.mean().value, sample.mean().error)
    else:
        t = law.quantile(1 - TAILS, weights).value
        found, exact = law.tail(t, weights), tail(t)
        compare("tail down to 1e-3", found[:5], exact[:5])
        compare("tail down to 1e-6", found, exact)
    if tail is None or not weights.all():
        bars = [one.quantile(0.99) for one in (law, sample)]
        compare("p99, by simulation", bars[0], bars[1].value, bars[1].error)
    else:
        bars = [found[4], sample.tail(t[4], weights)]
    print(
        f"  speed-up {simulated * (bars[1].error / bars[0].error) ** 2 / seconds:.2g}", flush=True
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or CASES:
        report(name)
