"""How often the error bar of `log_normaliser` covers the truth, in runs of one replica.

Run `python -m tests.benchmarks.evidence [RUNS] [WORD...]`. Each run has its own seed, and so its
own rehearsal. A run that is refused, or whose bar is infinite, is counted apart.
"""

import math
import sys
import warnings
from functools import partial

import numpy as np

import stochflow as sf
from tests.posteriors import regression, shifted_normal, two_modes
from tests.support import harmonic


def tempering(model, dimension, particles, **span):
    prior, f, exact = model(dimension)
    dynamics = sf.dynamics.Tempering(prior, sf.functionals.Potential(f))
    return sf.Experiment(dynamics, prior, particles=particles, **span or {"until": 1}), exact


def tilt(strength, until, particles):
    dynamics = sf.dynamics.FeynmanKac(harmonic(), lambda t, x, mu: strength * x)
    steps = round(until / 0.02)
    run = sf.Experiment(dynamics, sf.laws.Normal(), particles=particles, dt=0.02, steps=steps)
    return run, strength**2 * (until - 1 + math.exp(-until))


CASES = {
    **{
        f"{name}, d = {d}, N = {n}": partial(tempering, model, d, n)
        for name, model, sizes in (
            ("Normal", shifted_normal, [(5, 200), (5, 1000), (50, 1000)]),
            ("Two modes", two_modes, [(2, 1000), (50, 1000)]),
            ("Regression", regression, [(10, 1000), (50, 1000)]),
        )
        for d, n in sizes
    },
    "Normal, d = 5, N = 1000, 20 fixed steps": partial(
        tempering, shifted_normal, 5, 1000, dt=0.05, steps=20
    ),
    **{
        f"Tilt {strength} x to t = {until}, N = {n}": partial(tilt, strength, until, n)
        for strength, until, n in [
            (1, 3, 1000),
            (1, 20, 1000),
            (2, 3, 1000),
            (3, 3, 1000),
            (3, 1, 10_000),
        ]
    },
}


def main(runs, words):
    print(
        "| Model | Covered | No bar | Error, rms | Bar, median |\n| --- | --- | --- | --- | --- |"
    )
    for name, build in CASES.items():
        if words and not any(word in name for word in words):
            continue
        (experiment, exact), found = build(), []
        for seed in range(1000, 1000 + runs):
            try:
                estimate = experiment.replace(seed=seed).run().log_normaliser
            except sf.RunError:
                continue
            if np.isfinite(estimate.error):
                found.append((estimate.value - exact, estimate.error))
        errors, bars = np.array(found).reshape(-1, 2).T
        covered, rms = (abs(errors) <= bars).sum(), np.sqrt((errors**2).mean())
        print(
            f"| {name} | {covered} of {len(found)} | {runs - len(found)} | {rms:.2g} | "
            f"{np.median(bars):.2g} |",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", sf.AccuracyWarning)
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:])
