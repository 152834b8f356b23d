"""A checkpoint is a result file that also holds the full state, and what identifies the run."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from stochflow import compiler, distances
from stochflow.errors import InputError
from stochflow.experiment.results.provenance import first_difference
from stochflow.experiment.results.result import Result
from stochflow.experiment.results.stacking import Part
from stochflow.experiment.results.storage import read
from stochflow.experiment.run.accuracy.limited import LimitedHeun
from stochflow.experiment.run.accuracy.planning import Method
from stochflow.experiment.run.accuracy.screen import without_screen
from stochflow.experiment.run.fingerprint import (
    FIRST_STEP,
    drift_sketches,
    first_mismatch,
    probe_sketches,
    sketch,
)
from stochflow.experiment.run.meters import evaluate
from stochflow.experiment.run.setting import Setting
from stochflow.experiment.run.sigterm import Terminable
from stochflow.experiment.run.timetable import Plan
from stochflow.integrators import State
from stochflow.io.files import discard_drafts, require_writable
from stochflow.laws import Measure
from stochflow.metrics import KL, Entropy, FreeEnergy, Particles

if TYPE_CHECKING:
    from stochflow.experiment.run.loop import Run

# These may change between the parts of one run. Metrics are compared by their values.
_FREE = ("steps", "seed", "device", "check_step", "stop", "metrics", "compiled")

_REVISION = 2  # of the built-in estimates. Files from before 0.3.0 name none, and are of the first.
_REVISED = (KL, Entropy, FreeEnergy, Particles, distances.kl, distances.entropy)
_SLACK_BETWEEN_REVISIONS = 1e-5  # Iterations stop elsewhere: Sinkhorn's gradient moves by 1e-7.


def _is_revised(item: object) -> bool:
    return any(item is revised or type(item) is revised for revised in _REVISED)


class Checkpoint(Terminable):
    """The file behind `run(checkpoint=...)`."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self.every = path, every
        self.stored, self.header = read(path) if path.exists() else Part({}, {})
        if self.header and "resume" not in self.header:
            raise InputError(f"{path} is a result and not a checkpoint; choose another path")
        require_writable(path)
        self.seed: int | None = self.header.get("seed")
        self._written: tuple[int, int] | None = None
        self._next = time.monotonic() + every

    def due(self) -> bool:
        """Whether it is time to write."""
        return time.monotonic() >= self._next

    def method(self, setting: Setting) -> Method | None:
        """The plan that the file's run was following, if it had one."""
        e, plan = setting.experiment, self.header.get("resume", {}).get("plan")
        if not (plan and e.until):
            return None
        edges, counts, spread = (
            self.stored[f"state__{name}"][1] for name in ("edges", "counts", "spread")
        )
        if edges[-1] != e.until or not np.isin(e.edges, edges).all():
            self._refuse("until or times has changed")
        integrator = e.integrator or LimitedHeun(e.until, torch.tensor(spread, device=e.device))
        table = Plan(edges.tolist(), counts.tolist(), e.edges)
        return Method(integrator, table, None, plan, self.header["resume"].get("in_full", False))

    def start_again(self) -> None:
        """Forget the file's run, which the next write replaces."""
        self.stored, self.header, self._written = {}, {}, None

    def resume(self, run: "Run") -> None:
        """Put `run` where the file says, or refuse if the file is from another experiment."""
        e, resume = run.experiment, self.header.get("resume", {})
        table, part = run.timetable, run.setting.part
        self.horizon = resume.get("horizon", table.steps)
        self.identity = {
            key: value for key, value in run.parameters.items() if key not in _FREE
        } | {
            "seed": run.setting.seed,
            "metrics": sorted(e.metrics),
            "part": [part.start, part.stop] if part else None,
        }
        self.probes = probe_sketches(run, self.horizon, whole=False)
        if not self.header:
            return
        self._refuse(first_difference(resume["identity"], self.identity))
        slack, revised = torch.finfo(e.dtype).eps ** 0.5, []
        if is_old := resume.get("revision", 1) < _REVISION:
            slack, revised = max(slack, _SLACK_BETWEEN_REVISIONS), self._revised_metrics(run)
        skipped = tuple(f"the metric {name!r} at" for name in revised)
        probes = {key: old for key, old in resume["probes"].items() if not key.startswith(skipped)}
        if is_old and run.setting.dynamics is not e.dynamics:
            probes.pop(FIRST_STEP, None)  # it was mirrored at walls that now truncate
        now = probe_sketches(run, self.horizon, whole=True) if is_old else self.probes
        self._refuse(first_mismatch(probes, now, slack))
        step, mu = self.header["step"], run.position[1].measure
        if step > table.steps:
            self._refuse(f"it has reached step {step}, past steps={e.steps}")

        def restored(name: str) -> torch.Tensor:
            return torch.tensor(self.stored[f"state__{name}"][1], device=e.device).reshape(
                resume["shapes"][name]
            )

        extras = {name: restored(f"extra_{k}") for k, name in enumerate(resume["extras"])}
        points = restored("points")
        if "weights" in resume["shapes"]:
            weights = restored("weights")
        else:  # they are those of the result
            weights = torch.tensor(self.stored["final__weights"][1], device=e.device)
        equal = resume.get("equal_weights", bool((weights == weights[..., :1]).all()))
        state = State(Measure.unchecked(points, weights, mu.space, equal), extras)
        if "draws" in resume:
            run.chains.draws = dict(zip(resume["draws"], restored("chains"), strict=True))
        if run.draws:
            run.draws.restore(self.stored)
        latest = drift_sketches(run, state.measure, "last", [table.time(step)], whole=is_old)
        self._refuse(first_mismatch(resume["latest"], latest, slack))
        if screen := run.course.screen:
            state = screen.armed(state)
            screen.notes = (
                list(restored("screen").numpy(force=True)) if "screen" in resume["shapes"] else []
            )
        run.position = step, state
        run.guard.resume(step)
        steps = self.stored["state__steps"][1]
        # A last record off the schedule would not be there had the run not been cut in two.
        keep = np.array([table.is_record(k) for k in steps.tolist()], bool)
        values = {n: np.moveaxis(self.stored[n][1], len(mu.batch), 0)[keep] for n in e.metrics}
        if len(steps) and steps[-1] == step:
            self._require_same_metrics(run, [n for n in e.metrics if n not in revised], slack)
        run.records.extend(steps[keep], [table.time(int(k)) for k in steps[keep]], values)
        self._written, self.stored = (step, len(steps)), {}
        discard_drafts(self.path)

    def _revised_metrics(self, run: "Run") -> list[str]:
        """The metrics whose values may differ from the file's, though their parameters do not."""
        stored, metrics = self.header["parameters"]["metrics"], run.experiment.metrics
        return [
            name
            for name, now in run.parameters["metrics"].items()
            if any(map(_is_revised, compiler.Proof(metrics[name]).reached))
            and not first_difference(stored[name], now)
        ]

    def _require_same_metrics(self, run: "Run", names: list[str], slack: float) -> None:
        step, state = run.position
        for name in names:
            if f"the metric {name!r} at the initial points" in self.probes:
                old = torch.tensor(self.stored[name][1]).select(len(state.measure.batch), -1)
                new = evaluate(name, run.experiment.metrics[name], run.snapshot(step, state))
                key = f"the metric {name!r}"
                self._refuse(first_mismatch({key: sketch(old)}, {key: sketch(new)}, slack))

    def _refuse(self, reason: str | None) -> None:
        if reason:
            raise InputError(
                f"{self.path} is a checkpoint of a different experiment: {reason}. "
                "It is untouched; choose another path, or delete it to start again"
            )

    def write(self, run: "Run", result: Result) -> None:
        """Replace the file, atomically, with the run's position."""
        (step, state), records = run.position, run.records
        if self._written != (step, records.count) or result.status != self.header.get("status"):
            state, screen = without_screen(state), run.course.screen
            mu, draws = state.measure, run.chains.draws
            tensors = {"points": mu.points}
            shown = result.variables.get("final__weights", ((), np.empty(0)))[1]
            if not np.array_equal(mu.weights.numpy(force=True), shown):
                tensors["weights"] = mu.weights
            if draws:
                tensors["chains"] = torch.stack(list(draws.values()))
            if screen and screen.notes:
                tensors["screen"] = torch.from_numpy(np.stack(screen.notes))
            tensors |= {f"extra_{k}": value for k, value in enumerate(state.extras.values())}
            arrays = {name: x.numpy(force=True).ravel() for name, x in tensors.items()}
            arrays["steps"] = records.steps[: records.count]
            if isinstance(table := run.timetable, Plan):
                spread = getattr(run.method.integrator, "spread", mu.points.new_ones(1))
                arrays |= {
                    "edges": np.array(table.edges),
                    "counts": np.array(table.counts),
                    "spread": spread.numpy(force=True),
                }
            resume = {
                "identity": self.identity,
                "horizon": self.horizon,
                "probes": self.probes,
                "latest": drift_sketches(run, mu, "last", [table.time(step)], whole=False),
                "extras": list(state.extras),
                "shapes": {name: list(x.shape) for name, x in tensors.items()},
                "plan": run.method.summary,
                "in_full": run.method.in_full,
                "equal_weights": mu.equal_weights,
                "revision": _REVISION,
            } | ({"draws": list(draws)} if draws else {})
            variables = {
                f"state__{name}": ((f"state__{name}__index",), a) for name, a in arrays.items()
            }
            Result({**result.variables, **variables}, result.provenance | {"resume": resume}).save(
                self.path, overwrite=True
            )
            self._written, self.header = (step, records.count), result.provenance
        self._next = time.monotonic() + self.every
