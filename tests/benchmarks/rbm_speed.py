"""Each solver through each interface, beside a NumPy simulation at the same error of the means.

    python -m tests.benchmarks.rbm_speed [METHOD]...

The models are symmetric, so their means are known. `exact` and `neural` get a product form, and
the others a correlation of 0.2. Times are CPU seconds; the command's include starting Python.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import stochflow as sf
from tests.benchmarks.race import duration
from tests.benchmarks.rbm_peers import numpy_seconds
from tests.rbm.families import harrison, symmetric

METHODS = "exact", "tensor", "holomorphic", "simulation", "neural", "auto"
OPTIONS = {"rtol": 0.02, "budget": 2.0}
FLOOR = 1e-6
"""An error below this counts as this."""


def in_python(rbm, solver, seed):
    began = time.process_time()
    means = rbm.stationary(solver, seed=seed, **OPTIONS).mean().value
    return time.process_time() - began, means


def by_command(rbm, method):
    settings = {key: getattr(rbm, key).tolist() for key in ("mu", "Sigma", "R")} | OPTIONS
    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder) / "model.toml", sum(os.times()[2:4])
        path.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        command = ["stochflow", "rbm", path, "--method", method, "--seed", "2", "--json"]
        found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return sum(os.times()[2:4]) - began, [row["value"] for row in found["means"]]


def row(method, d):
    r, solver = 0.4 / d, sf.component("rbm-solver", method)
    rbm, means, *_ = symmetric(d, -r if method in ("exact", "neural") else 0.2, r)
    try:
        runs = [in_python(rbm, solver(), 0), in_python(rbm, type("Own", (solver,), {})(), 1)]
        runs.append(by_command(rbm, method))
    except (sf.StochflowError, subprocess.CalledProcessError):
        return "No answer in the budget | | | |"
    error = np.sqrt(np.mean([(found / means - 1) ** 2 for _, found in runs]))
    peer = numpy_seconds(rbm, means)(max(error, FLOOR))
    cells = [f"{duration(seconds)} ({float(f'{peer / seconds:.2g}'):g}×)" for seconds, _ in runs]
    return " | ".join([f"{error:.0e}", duration(peer), *cells])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Method | d | Error | NumPy | Built-in | Subclass | Command |" + "\n|" + " --- |" * 7)
    for method in sys.argv[1:] or METHODS:
        in_python((symmetric(2, -0.2, 0.2) if method == "exact" else harrison()).rbm, method, 0)
        for d in 1, 2, 10, 100:
            print(f"| `{method}` | {d} | {row(method, d)} |", flush=True)
