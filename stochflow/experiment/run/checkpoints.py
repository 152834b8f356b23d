"""A checkpoint is a result file that also holds the full state, and what identifies the run."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from stochflow.errors import InputError
from stochflow.experiment.results.provenance import first_difference
from stochflow.experiment.results.result import Result
from stochflow.experiment.results.stacking import Part
from stochflow.experiment.results.storage import read
from stochflow.experiment.run.fingerprint import (
    drift_sketches,
    first_mismatch,
    probe_count,
    probe_sketches,
    sketch,
)
from stochflow.experiment.run.meters import evaluate
from stochflow.experiment.run.sigterm import Terminable
from stochflow.integrators import State
from stochflow.io.files import discard_drafts, require_writable
from stochflow.laws import Measure

if TYPE_CHECKING:
    from stochflow.experiment.run.loop import Run

# These may change between the parts of one run. Metrics are compared by their values.
_FREE = ("steps", "seed", "device", "check_step", "stop", "metrics", "compiled")

_REVISION = 2  # of the built-in estimates. Files from before 0.3.0 name none, and are of the first.
_REVISED_METRICS = ("KL", "Entropy", "FreeEnergy", "Particles")
_SLACK_BETWEEN_REVISIONS = 1e-5  # Iterations stop elsewhere: Sinkhorn's gradient moves by 1e-7.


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

    def resume(self, run: "Run") -> None:
        """Put `run` where the file says, or refuse if the file is from another experiment."""
        e, resume = run.experiment, self.header.get("resume", {})
        self.horizon = resume.get("horizon", e.steps)
        self.identity = {
            key: value for key, value in run.parameters.items() if key not in _FREE
        } | {
            "seed": run.seed,
            "metrics": sorted(e.metrics),
            "part": [run.part.start, run.part.stop] if run.part else None,
        }
        self.probes = probe_sketches(
            run, run.position[1], np.linspace(0, self.horizon, probe_count(run))
        )
        if not self.header:
            return
        self._refuse(first_difference(resume["identity"], self.identity))
        slack, revised = torch.finfo(e.dtype).eps ** 0.5, []
        if resume.get("revision", 1) < _REVISION:
            slack, revised = max(slack, _SLACK_BETWEEN_REVISIONS), self._revised_metrics(run)
        skipped = tuple(f"the metric {name!r} at" for name in revised)
        probes = {key: old for key, old in resume["probes"].items() if not key.startswith(skipped)}
        self._refuse(first_mismatch(probes, self.probes, slack))
        step, mu = self.header["step"], run.position[1].measure
        if step > e.steps:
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
        self._refuse(
            first_mismatch(resume["latest"], drift_sketches(run, state, "last", [step]), slack)
        )
        run.position = step, state
        run.guard.strikes, run.guard.due = resume["guard"]
        steps = self.stored["state__steps"][1]
        # A last record off the schedule would not be there had the run not been cut in two.
        keep = (steps % run.every == 0) | (steps == e.steps)
        values = {n: np.moveaxis(self.stored[n][1], len(mu.batch), 0)[keep] for n in e.metrics}
        if len(steps) and steps[-1] == step:
            self._require_same_metrics(run, [n for n in e.metrics if n not in revised], slack)
        run.records.extend(steps[keep], [e.time(int(k)) for k in steps[keep]], values)
        self._written, self.stored = (step, len(steps)), {}
        discard_drafts(self.path)

    def _revised_metrics(self, run: "Run") -> list[str]:
        """The metrics whose values may differ from the file's, though their parameters do not."""
        stored = self.header["parameters"]["metrics"]
        return [
            name
            for name, now in run.parameters["metrics"].items()
            if now["type"] in _REVISED_METRICS and not first_difference(stored[name], now)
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
            mu, draws = state.measure, run.chains.draws
            tensors = {"points": mu.points}
            if not np.array_equal(
                mu.weights.numpy(force=True), result.variables["final__weights"][1]
            ):
                tensors["weights"] = mu.weights
            if draws:
                tensors["chains"] = torch.stack(list(draws.values()))
            tensors |= {f"extra_{k}": value for k, value in enumerate(state.extras.values())}
            arrays = {name: x.numpy(force=True).ravel() for name, x in tensors.items()}
            arrays["steps"] = records.steps[: records.count]
            resume = {
                "identity": self.identity,
                "horizon": self.horizon,
                "probes": self.probes,
                "latest": drift_sketches(run, state, "last", [step]),
                "extras": list(state.extras),
                "shapes": {name: list(x.shape) for name, x in tensors.items()},
                "guard": [run.guard.strikes, run.guard.due],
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
