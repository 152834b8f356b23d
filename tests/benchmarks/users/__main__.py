"""Users' own models through `Experiment.run`, against the best of several forms of a JAX loop.

    python -m tests.benchmarks.users [NAME ...]

Our time includes recording, compiling and checking. The peer is compiled beforehand, and the run is
long enough to take it a second. Both drifts are compared first.
"""

import sys
import time

import numpy as np
import torch

import stochflow as sf
from stochflow.compiler.cpu import machine
from tests.benchmarks.users import interactions, potentials
from tests.benchmarks.users.forms import scan


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def pace(solve):
    """The time of one step."""
    solve(1)
    steps = 1
    while (spent := seconds(solve, steps)) < 0.03:
        steps *= 4
    return spent / steps


def fastest(case):
    """The best form of the drift, and then the better generator."""
    rows = case.start[:200]
    with torch.no_grad():
        ours = case.dynamics.drift(0.3, sf.Measure(rows)).numpy()
    timed = []
    for drift, axis in case.drifts:
        theirs = drift(0.3, rows.T).T if axis else drift(0.3, rows)
        assert np.allclose(theirs, ours, rtol=1e-7, atol=1e-7 * abs(ours).max())
        if len(case.start) <= 4000 or case.group != "pairs" or "blocked" in drift.__qualname__:
            timed.append(
                (pace(solve := scan(case, drift, axis, "threefry2x32")), solve, drift, axis)
            )
    best = min(timed, key=lambda row: row[0])
    other = scan(case, *best[2:], "rbg")
    return min(best[:2], (pace(other), other), key=lambda row: row[0])


def ours(case, steps):
    machine.compiled.cache_clear()
    return sf.Experiment(case.dynamics, case.start, dt=case.dt, steps=steps, seed=0).run()


def main(names):
    ours(potentials.stochastic_resonance(), 3000)  # loads the driver
    ratios = []
    print(
        "| Model | Particles × coordinates | JAX, µs a step | stochflow | Ratio |\n"
        + "| --- " * 5
        + "|"
    )
    for module in (potentials, interactions):
        for make in (*module.TUNED, *module.KEPT_ASIDE):
            if names and make.__name__ not in names:
                continue
            step, solve = fastest(case := make())
            steps = max(round(1.1 / step), 3)
            rounds = [(seconds(solve, steps), seconds(ours, case, steps)) for _ in range(2)]
            theirs, own = np.min(rounds, 0) / steps * 1e6
            ratios.append(theirs / own)
            name = make.__name__.replace("_", " ") + " †" * (make in module.KEPT_ASIDE)
            size = " × ".join(f"{n:,}" for n in case.start.shape)
            print(
                f"| {name} | {size} | {theirs:,.1f} | {own:,.1f} | {ratios[-1]:.1f}× |", flush=True
            )
    print(f"The geometric mean is {np.exp(np.log(ratios).mean()):.1f}×.")


if __name__ == "__main__":
    main(sys.argv[1:])
