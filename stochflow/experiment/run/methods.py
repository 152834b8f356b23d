"""Who chooses the steps of a run: the user, the planner, or the integrator itself."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from stochflow.experiment.run.accuracy.planning import Method, chosen
from stochflow.experiment.run.selection.control import planned
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.timetable import Plan
from stochflow.integrators import Integrator
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from stochflow.experiment.run.checkpoints import Checkpoint

_REHEARSAL = 128  # particles


def method_for(setting: Setting, store: "Checkpoint | None" = None) -> Method:
    """A plan that a checkpoint cannot hold in full is made again, and comes out the same."""
    e = setting.experiment
    if e.integrator and e.integrator.rehearses:
        return _rehearsed(setting, e.integrator)
    if not (e.dynamics.weighted and e.until):
        return (store and store.method(setting)) or chosen(setting)
    # Every part of a split run must come to the same plan.
    first = Setting(e, setting.seed, range(1)) if e.replicas else setting
    with torch.no_grad():
        return first.seeded("plan")(0, planned, first)


def _rehearsed(setting: Setting, given: Integrator) -> Method:
    e, x = setting.experiment, setting.start.points
    # A seed of its own keeps the rehearsal apart from every replica.
    noise = Noise(setting.seed ^ 2**63, x.new_empty(_REHEARSAL, x.shape[-1]))
    with torch.no_grad():
        integrator, times = setting.seeded("plan")(
            0, given.rehearsed, setting.dynamics, noise, e.until or e.time(e.steps or 0)
        )
    if not e.until:
        return Method(integrator, chosen(setting).timetable)
    is_watched = e.metrics or e.stop
    records = e.edges if e.has_times else times if is_watched else [0.0, e.until]
    edges = np.union1d(times, records)
    counts = np.ceil(np.diff(edges) / (e.dt or e.until) * (1 - 1e-9)).astype(int)
    plan = Plan(edges.tolist(), counts.tolist(), records)
    summary = f"{plan.steps:,} steps, chosen by {type(given).__name__} on {_REHEARSAL} particles"
    return Method(integrator, plan, None, summary)
