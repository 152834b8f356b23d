"""`law.sensitivity` against central differences of sharp solves.

    python -m tests.benchmarks.rbm_sensitivity CACHE [NAME]...

Each model is moved along one entry of each of μ, Σ and R. An error counts relative to the largest
derivative: of any mean along that entry, each in its own units, or of the quantile along any of the
three. The folder CACHE keeps the differences.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

from stochflow_rbm import RBM
from stochflow_rbm.solvers import Holomorphic, Tensor
from tests.rbm import families

NAMES = "mu", "Sigma", "R"
LEVEL = 0.99
SPARSE, DENSE = (Tensor(), 1e-4, 3.0, 0.04), (Holomorphic(), 1e-4, 2.5, 0.06)
"""The solver of the differences, its rtol and budget, and their relative step."""
CASES = {
    "harrison": (families.harrison, SPARSE),
    "dai-zhang-5": (lambda: families.dai_zhang(5), SPARSE),
    "wall-5": (lambda: families.wall([1.3, 0.7, 1.9, 1, 1.5], means=False), SPARSE),
    "wall-5-stiff": (lambda: families.wall([3, 0.05, 1, 0.2, 8], means=False), SPARSE),
    "wall-10": (lambda: families.wall(1 + np.arange(10) * 3 % 10 / 10, means=False), SPARSE),
    "network-4": (lambda: families.network(4, 11), SPARSE),
    "network-6": (lambda: families.network(6, 15, loads=(0.6, 0.95)), SPARSE),
    "correlated-3": (lambda: families.correlated(3, 13), DENSE),
    "correlated-6": (lambda: families.correlated(6, 14), DENSE),
}


def moves(rbm):
    """A change of each parameter, of the size that the model feels as order one."""
    k = int(rbm.product_means.argmax())
    j = int(np.where(np.arange(rbm.dimension) == k, -1, abs(rbm.R[:, k]) + abs(rbm.R[k])).argmax())
    axes, deviations = np.eye(rbm.dimension), np.sqrt(np.diag(rbm.Sigma))
    slack = (rbm.push_rates / (abs(np.linalg.inv(rbm.R)) + 1e-300).T).min(1)
    pair = np.outer(axes[j], axes[k])
    room = np.linalg.eigvalsh(rbm.Sigma / np.outer(deviations, deviations))[0]
    return {
        "mu": slack[k] * axes[k],
        "Sigma": min(5 * room, 1) * deviations[j] * deviations[k] * (pair + pair.T),
        "R": min(slack[j] / rbm.push_rates[k], rbm.R[k, k] * deviations[j] / deviations[k]) * pair,
    }


def differences(rbm, solver, rtol, budget, step):
    """Of the means and the quantile along each move, and their errors: `[2, 3, d + 1]`.

    An error holds the bars of the two solves, and step² for the curvature.
    """
    data, rows = {name: getattr(rbm, name) for name in NAMES}, []
    for name, move in moves(rbm).items():
        models = [RBM(**data | {name: data[name] + h * move}) for h in (step, -step)]
        laws = [solver.solve(model, rtol=rtol, budget=budget, seed=0) for model in models]
        found = [(law.mean(), law.quantile(LEVEL)) for law in laws]
        ahead, behind = (np.r_[mean.value, quantile.value] for mean, quantile in found)
        errors = sum(np.r_[mean.error, quantile.error] for mean, quantile in found)
        slope = (ahead - behind) / (2 * step)
        rows.append([slope, errors / (2 * step) + step**2 * abs(slope)])
    return np.swapaxes(rows, 0, 1)


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def report(name, cache):
    build, settings = CASES[name]
    rbm, path = build().rbm, Path(cache) / f"sensitivity-{name}.npy"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, differences(rbm, *settings))
    law, solving = timed(rbm.stationary)
    cells, truths = [], np.split(np.load(path), [-1], axis=2)
    questions = [("mean",), ("quantile", [LEVEL])]
    for question, (truth, slack), unit in zip(
        questions, truths, [law.mean().value, 1], strict=True
    ):
        found, seconds = timed(law.sensitivity, *question)
        value, bar = np.array(
            [
                [
                    np.tensordot(part, move, move.ndim)
                    for part in (found[key].value, found[key].error)
                ]
                for key, move in moves(rbm).items()
            ]
        ).swapaxes(0, 1)
        size = abs(truth / unit).max(1 if question[0] == "mean" else None, keepdims=True) * unit
        error = abs(value - truth)
        cells.append(
            f"{question[0]} {(error / size).max():.2%} (bar {(bar / size).max():.1%}, "
            f"reference {(slack / size).max():.1%}, "
            f"worst error / both {(error / (bar + slack)).max():.2f}) in {seconds:.2f} s"
        )
    print(f"{name}, solved in {solving:.2f} s:", "; ".join(cells), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cache, *names = sys.argv[1:]
    for name in names or CASES:
        report(name, cache)
