"""`stationary()` with default settings on each family, beside references and a plain simulation.

    python -m tests.benchmarks.rbm_accuracy [NAME]...

The dense models are compared with the long simulations of `rbm_references`. The speed-up is the
time that a plain simulation would need to bring four standard errors down to the error bar, over
the processor time that `auto` took. The laws are saved in the folder KEEP_LAWS, if that is set.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from stochflow.errors import StochflowError
from stochflow_rbm import RBM
from tests.benchmarks import rbm_models, rbm_references
from tests.benchmarks.rbm_peers import compiled_seconds
from tests.rbm import families


def wall(rates):
    return families.wall(rates, means=False)


def one_bottleneck(rng, d):
    return np.where(np.arange(d) == d // 3, 0.01, rng.uniform(1, 2, d))


def correlated(d):
    return lambda rng: families.Case(rbm_references.model(d))


CASES = {
    **{f"correlated-{d}": correlated(d) for d in rbm_references.STEPS},
    "harrison": lambda rng: families.harrison(),
    "wall-20-wide": lambda rng: wall(10 ** rng.uniform(-2, 1, 20)),
    "wall-30-bottleneck": lambda rng: wall(one_bottleneck(rng, 30)),
    "wall-50-random": lambda rng: wall(rng.uniform(0.5, 2, 50)),
    "wall-50-even": lambda rng: wall(rng.uniform(1, 1.1, 50)),
    "wall-50-wide": lambda rng: wall(10 ** rng.uniform(-2, 1, 50)),
    "wall-50-wide-2": lambda rng: wall(10 ** rng.uniform(-2, 1, 50)),
    "wall-100": lambda rng: wall(rng.uniform(1, 2, 100)),
    "normal-30": lambda rng: rbm_models.normal(rng, 30),
    "symmetric-30": lambda rng: families.symmetric(30, 0.5, 0.02),
    "dense-8": lambda rng: rbm_models.dense(rng, 8),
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
    with rbm_models.Stopwatch() as spent:
        law = rbm.stationary()
    if folder := os.environ.get("KEEP_LAWS"):
        law.save(Path(folder) / f"{name}.nc", overwrite=True)
    print(f"{name}: {spent}\n{law.summary()}")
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
    if name.startswith("correlated"):
        truth = rbm_references.reference(rbm.dimension)
        compare("means", found["means"], truth.value[:-1], truth.error[:-1])
        compare("p99", found["p99"], truth.value[-1], truth.error[-1])

    bars[1] = law.tail(found["p99"].value).error / 0.01
    ratios = np.array(compiled_seconds(rbm, found["means"].value)) * (4 / np.array(bars)) ** 2
    print(
        "  speed-up: means {:.2g}, tail at P = 0.01 {:.2g}".format(*ratios / spent.cpu), flush=True
    )


def refusal():
    rbm, began = wall(np.linspace(1, 2, 301)).rbm, time.process_time()
    try:
        rbm.stationary()
    except StochflowError as error:
        print(f"d = 301, after {time.process_time() - began:.2f} s: {error}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    refusal()
    for method in "tensor", "holomorphic", "simulation":  # compiles, and loads
        families.harrison().rbm.stationary(method, rtol=0.5)
    for name in sys.argv[1:] or CASES:
        report(name)
