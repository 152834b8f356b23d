"""How often the error bar covers the truth, on random transform pairs.

python -m tests.benchmarks.inversion_coverage [SEED [DRAWS [METHOD]]]

The method `real` is Stehfest's, on transforms that refuse complex s.
"""

import sys
import time
import warnings

import numpy as np

from stochflow import AccuracyWarning, InputError
from stochflow_laplace import invert
from tests.laplace import families


def solve(pair, method):
    def real_only(s):
        if np.iscomplex(s).any():
            raise TypeError("s must be real")
        return pair.transform(s)

    if method == "real":
        return invert(real_only, pair.t, "stehfest", pair.abscissa)
    return invert(pair.transform, pair.t, method, pair.abscissa)


def main(seed="1", draws="40", method="auto"):
    warnings.simplefilter("ignore", AccuracyWarning)
    print("family             points  missed  below 1e-7  infinite  refused calls  CPU ms a call")
    total = 0
    for name in ("SMOOTH", "NOISY", "WAVES", "ROUGH", "UNSTABLE"):
        for family in getattr(families, name):
            counts, refused, start = np.zeros(4, int), 0, time.process_time()
            for draw in range(int(draws)):
                pair = family(np.random.default_rng([int(seed), draw]))
                try:
                    found = solve(pair, method)
                except InputError:
                    refused += 1
                    continue
                truth = pair.original(pair.t)
                missed = ~(abs(found.value - truth) <= found.error + families.slack(pair))
                if missed.any():
                    print(f"  draw {draw}: t = {pair.t[missed]}, {found[missed]}, {truth[missed]}")
                tight, infinite = found.meets(1e-7), np.isinf(found.error)
                counts += len(truth), missed.sum(), tight.sum(), infinite.sum()
            cost = 1e3 * (time.process_time() - start) / int(draws)
            row = "{:18} {:6} {:7} {:11} {:9} {:14} {:14.1f}"
            print(row.format(family.__name__, *counts, refused, cost))
            total += counts
    print("{:18} {:6} {:7} {:11} {:9}".format("all", *total))


if __name__ == "__main__":
    main(*sys.argv[1:])
