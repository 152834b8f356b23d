"""Experiments as sides of a cell: built in Python, or from a file as the command builds them."""

import functools
import json
import tempfile
import types
from pathlib import Path

import numpy as np
import torch

import stochflow as sf
from stochflow.cli.study import Study
from stochflow.experiment.run.loop import Run
from stochflow.registry import installed

DT = 0.001
PROBED = 1024  # the steps between two checks of stability in a long run


@functools.lru_cache(maxsize=1)
def cloud(n, d, dtype):
    """Standard normal points, like those that the experiments start from."""
    return sf.laws.Normal(torch.zeros(d)).sample(n).numpy().astype(dtype, copy=False)


def common(n, d, dtype):
    """The arguments of `Experiment` that all cells share, apart from the initial law."""
    return {"dt": DT, "steps": 10**8, "particles": n, "dimension": d, "dtype": dtype, "seed": 0}


def scripted(dynamics, n, d, dtype, **options):
    """The experiment that a script builds."""
    return sf.Experiment(dynamics, sf.laws.Normal(), **common(n, d, dtype), **options)


def from_file(dynamics, n, d, dtype, **options):
    """The experiment that `stochflow run` builds from the same settings, given as tables."""
    settings = {"dynamics": dynamics, "initial": "normal", **common(n, d, dtype), **options}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cell.toml")
        path.write_text("\n".join(f"{key} = {_toml(value)}" for key, value in settings.items()))
        return Study(str(path), []).build()


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


def offer(kind, name, target):
    """Let files name `module:attribute`, as a user's plugin would."""
    hook = sf.hookimpl(lambda: [sf.Component(kind, name, target, name)])
    plugin = types.ModuleType(name)
    plugin.stochflow_components = hook
    installed().add(f"{kind}-{name}", plugin)


def stepping(experiment):
    """The `work` that takes steps as the run loop does, with its checks of stability."""
    with torch.no_grad():
        run = Run(experiment, 0, None)
    (first, state), fused = run.position, run.stepper.fused

    @torch.no_grad()
    def work(count):
        # The cost of a kernel's sum depends on the cloud's width, so that starts afresh.
        nonlocal first, state
        state, last = state if fused else run.position[1], first + count
        while first < last:
            end = min(last, (first // PROBED + 1) * PROBED)
            state, first = run.advance(state, first, end), end
            if first % PROBED == 0:
                run.guard.probe(state, first, experiment.time(first))

    work.least = 4 if fused else 1  # the loop asks the machine for 8 steps or more
    return work
