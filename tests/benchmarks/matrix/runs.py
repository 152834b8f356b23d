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
from stochflow.experiment.run.accuracy.planning import chosen
from stochflow.experiment.run.loop import Run
from stochflow.experiment.run.setting import Setting, running
from stochflow.registry import installed

DT, RECORDS = 0.001, 400_000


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
    """The `work` that takes steps as the run loop does, with the screen of their error."""
    with running(experiment, differentiable=False) as cache:
        setting = Setting(experiment, 0, None)
        run = Run(setting, chosen(setting), cache)
    first, state = run.position

    @torch.no_grad()
    def work(count):
        nonlocal first, state
        with cache.opened():
            state, first = run.stepper.advance(state, first, first + count), first + count

    work.least = 4  # the loop asks compiled code for 8 steps or more
    return work


class Still(sf.Integrator):
    """A step that moves nothing, so that a run spends its time on the records."""

    def start(self, dynamics, measure, noise):
        return sf.State(measure, {"acceptance": measure.points.new_zeros(())})

    def step(self, dynamics, state, t, dt, noise):
        return sf.State(state.measure, {"acceptance": state.extras["acceptance"] + 1e-9})


def recording(experiment):
    """The `work` that takes records as the run loop does, and returns the last one."""
    experiment = experiment.replace(steps=RECORDS, integrator=Still(), check_step=False)
    with running(experiment, differentiable=False) as cache:
        setting = Setting(experiment, 0, None)
        run = Run(setting, chosen(setting), cache)
    (step, state), (values,) = run.position, run.records.values.values()

    @torch.no_grad()
    def work(count):
        nonlocal step, state
        step, run.records.count = step * (step + count <= RECORDS), 0
        last = step + count
        with cache.opened():
            while step < last:
                step, state = run._advance(step, state, last, False)
                run._record(step, state)
                state = run._after_users_code(step, state)
        return values[count - 1]

    return work
