"""How often the error bars of the RBM solvers cover the truth, and how wide they are.

    python -m tests.benchmarks.rbm_calibration calibration|verification CACHE [METHOD[:MODELS]]...

The factors in the error bars were chosen on the set `calibration`, and on earlier models. The
folder CACHE keeps the reference answers between runs. MODELS limits a method to the first so many.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

from stochflow import Estimate
from stochflow.errors import StochflowError
from tests.benchmarks.rbm_models import KINDS, Question, answers, generate, reference

SEEDS = {"calibration": range(3000, 3200), "verification": range(4000, 4200)}
BUDGETS = {"auto": 2.0, "tensor": 1.0, "holomorphic": 1.0, "simulation": 0.3, "neural": 0.8}
SHARP = 30
"""A reference shows the true error if its own bar is this many times narrower than the answer's."""


def cached_reference(seed, cache):
    """The model, its questions and their right answers."""
    family, case = generate(seed)
    path = Path(cache) / f"{seed}.npz"
    if not path.exists():
        questions, truth = reference(family, case)
        arrays = {kind: [found.value, found.error] for kind, found in truth.items()}
        for n, question in enumerate(questions):
            arrays |= {f"{field}{n}": value for field, value in question._asdict().items()}
        path.parent.mkdir(exist_ok=True)
        np.savez(path, **arrays)
    with np.load(path) as data:
        questions = [Question(*(data[f"{field}{n}"] for field in Question._fields)) for n in (0, 1)]
        return case.rbm, questions, {kind: Estimate(*data[kind]) for kind in KINDS}


def solve(rbm, method, seed):
    rtol = (1e-2, 1e-3, 1e-3)[seed % 3]
    with warnings.catch_warnings(action="ignore"):
        return rbm.stationary(method, rtol=rtol, budget=BUDGETS[method], seed=seed)


def ratios(found, truth):
    """For each answer with a finite bar: error over bar, and whether the reference is sharp."""
    ratio = abs(found.value - truth.value) / (found.error + truth.error + 1e-300)
    return np.array([ratio, truth.error < found.error / SHARP])[:, np.isfinite(found.error)]


def main(which, cache, *methods):
    print("method       kind        models  answers  sharp  covered  worst  median bar / error")
    for argument in methods or BUDGETS:
        method, _, count = argument.partition(":")
        rows, solved = {kind: [] for kind in KINDS}, 0
        for seed in SEEDS[which][: int(count or 200)]:
            rbm, questions, truth = cached_reference(seed, cache)
            try:
                found = answers(solve(rbm, method, seed), questions)
            except StochflowError:
                continue
            solved += 1
            for kind in KINDS:
                rows[kind].append(ratios(found[kind], truth[kind]))
                if (worst := rows[kind][-1][0].max(initial=0)) > 1:
                    print(f"{method}, model {seed}: a {kind} misses {worst:.2f}x", file=sys.stderr)
        rows["all"] = [row for kind in KINDS for row in rows[kind]]
        for kind, parts in rows.items():
            ratio, sharp = np.hstack(parts)
            width = 1 / np.median(ratio[sharp > 0])
            print(
                f"{method:13}{kind:12}{solved:6}{len(ratio):9}{sharp.sum():7.0f}"
                f"{np.mean(ratio <= 1):9.2%}{ratio.max():7.2f}{width:8.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
