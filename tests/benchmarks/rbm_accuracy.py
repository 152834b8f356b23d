"""`stationary()` with default settings on each family, beside references and a plain simulation.

    python -m tests.benchmarks.rbm_accuracy [NAME]...

Times are CPU seconds on one thread. Where the tail of the sum is unknown, the reference is another
method than the one that answered. The speed-up is the time that a plain simulation would need to
bring four standard errors down to the error bar, over the time that `auto` took.
"""

import contextlib
import resource
import sys
import time
import warnings

import numpy as np

from stochflow.errors import StochflowError
from stochflow_rbm import RBM
from tests.benchmarks import rbm_models
from tests.benchmarks.rbm_peers import compiled_seconds
from tests.rbm import families

REFERENCES = {"simulation": 30, "holomorphic": 15}  # seconds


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
    "wall-50-wide": lambda rng: wall(10 ** rng.uniform(-2, 1, 50)),
    "wall-100": lambda rng: wall(rng.uniform(1, 2, 100)),
    "normal-30": lambda rng: rbm_models.normal(rng, 30),
    "symmetric-30": lambda rng: families.symmetric(30, 0.25, 0.02),
    "dense-30": lambda rng: rbm_models.dense(rng, 30),
    "network-10": lambda rng: rbm_models.network(rng, 10),
    "network-20": lambda rng: rbm_models.network(rng, 20),
    "singular": lambda rng: families.symmetric(5, -0.25, 0.1),
    "scales": lambda rng: families.disguised(families.wall(rng.permutation(np.logspace(-3, 3, 5)))),
    "noiseless": lambda rng: families.Case(
        RBM([-1, -1], np.diag([1, 0]), [[1, 0], [0.5, 1]]), np.array([0.5, 0.125])
    ),
}
TAILS = np.array([0.5, 0.1, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6])


def compare(label, found, truth, truth_error=0.0):
    distance, size = abs(found.value - truth), abs(np.asarray(truth))
    print(
        f"  {label:26}differs {np.max(distance / size):8.1e}  bar {np.max(found.error / size):8.1e}"
        f"  reference ± {np.max(truth_error / size):7.1e}"
        f"  {'covered' if np.all(distance <= found.error + truth_error) else 'MISSED'}"
    )


def thresholds(law, w):
    """Where the tail is about `TAILS`. Quantiles would take far longer."""
    deviation = np.sqrt(w @ law.covariance().value @ w)
    grid = w @ law.mean().value + deviation * np.arange(-0.5, 15, 0.25)
    found = np.minimum.accumulate(law.tail(grid, w).value.clip(1e-12))
    return np.interp(-np.log(TAILS), -np.log(found), grid)


def report(name):
    rbm, means, tail, weights = CASES[name](np.random.default_rng([2028, *name.encode()]))
    began = time.process_time()
    law = rbm.stationary()
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{name}: {seconds:.1f} s, at most {peak / 1e6:.2f} GB so far\n{law.summary()}")
    found = {"means": law.mean(), "p99": law.quantile(0.99)}
    bars = [np.max(one.error / one.value) for one in found.values()]
    print(f"  bars: means {bars[0]:.1e}, p99 {bars[1]:.1e}")

    if means is not None:
        compare("means", found["means"], means)
    if tail is not None:
        t = thresholds(law, weights)
        tails, exact = law.tail(t, weights), tail(t)
        compare("tail down to 1e-3", tails[:5], exact[:5])
        compare("tail down to 1e-6", tails, exact)
    elif rbm.dimension >= 10:
        other = "holomorphic" if law.method == "simulation" else "simulation"
        with contextlib.suppress(StochflowError):
            reference = rbm.stationary(other, rtol=1e-5, budget=REFERENCES[other], seed=1)
            for label, truth in zip(
                found, (reference.mean(), reference.quantile(0.99)), strict=True
            ):
                compare(f"{label}, by {other}", found[label], truth.value, truth.error)

    bars[1] = law.tail(found["p99"].value).error / 0.01
    ratios = np.array(compiled_seconds(rbm, found["means"].value)) * (4 / np.array(bars)) ** 2
    print("  speed-up: means {:.2g}, tail at P = 0.01 {:.2g}".format(*ratios / seconds), flush=True)


def refusal():
    rbm, began = wall(np.linspace(1, 2, 301)).rbm, time.process_time()
    try:
        rbm.stationary()
    except StochflowError as error:
        print(f"d = 301, after {time.process_time() - began:.2f} s: {error}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    refusal()
    for method in "tensor", *REFERENCES:  # compiles, and loads
        families.harrison().rbm.stationary(method, rtol=0.5)
    for name in sys.argv[1:] or CASES:
        report(name)
