"""A checkpoint is a result file that also holds the full state, and what identifies the run."""

import contextlib
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from stochflow.dynamics.calculus import kick, scattered
from stochflow.errors import InputError
from stochflow.experiment.provenance import first_difference
from stochflow.experiment.records import evaluate
from stochflow.experiment.result import Result, read
from stochflow.files import discard_drafts, require_writable
from stochflow.integrators import State
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from stochflow.experiment.run import Run

# These may change between the parts of one run. Metrics are compared by their values.
_FREE = ("steps", "seed", "device", "check_step", "stop", "metrics")


class Terminable:
    """Inside this block, SIGTERM raises `SystemExit`, so that work can be saved."""

    def __enter__(self) -> None:
        self._ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        )
        if self._ours:
            signal.signal(signal.SIGTERM, self._exit)

    def __exit__(self, *_: object) -> None:
        if self._ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    @staticmethod
    def _exit(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)


class Checkpoint(Terminable):
    """The file behind `run(checkpoint=...)`."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self.every = path, every
        self.stored, self.header = read(path) if path.exists() else ({}, {})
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
        self.probes = _probes(run, run.position[1], np.linspace(0, self.horizon, _probe_count(run)))
        if not self.header:
            return
        self._refuse(first_difference(resume["identity"], self.identity))
        self._refuse(_first_mismatch(resume["probes"], self.probes, e.dtype))
        step, mu = self.header["step"], run.position[1].measure
        if step > e.steps:
            self._refuse(f"it has reached step {step}, past steps={e.steps}")

        def restored(name: str) -> torch.Tensor:
            return torch.tensor(self.stored[f"state__{name}"][1], device=e.device).reshape(
                resume["shapes"][name]
            )

        extras = {name: restored(f"extra_{k}") for k, name in enumerate(resume["extras"])}
        state = State(mu.with_points(restored("points")), extras)
        self._refuse(
            _first_mismatch(resume["latest"], _drifts(run, state, "last", [step]), e.dtype)
        )
        run.position = step, state
        run.guard.strikes, run.guard.due = resume["guard"]
        steps = self.stored["state__steps"][1]
        # A last record off the schedule would not be there had the run not been cut in two.
        keep = (steps % run.every == 0) | (steps == e.steps)
        values = {n: np.moveaxis(self.stored[n][1], len(mu.batch), 0)[keep] for n in e.metrics}
        if len(steps) and steps[-1] == step:
            self._require_same_metrics(run, state, step)
        run.records.restore(steps[keep], np.array([e.time(int(k)) for k in steps[keep]]), values)
        self._written, self.stored = (step, len(steps)), {}
        discard_drafts(self.path)

    def _require_same_metrics(self, run: "Run", state: State, step: int) -> None:
        for name, metric in run.experiment.metrics.items():
            if f"the metric {name!r} at the initial points" in self.probes:
                old = torch.tensor(self.stored[name][1]).select(len(state.measure.batch), -1)
                new = evaluate(name, metric, run.snapshot(step, state))
                old_and_new = ({f"the metric {name!r}": _sketch(value)} for value in (old, new))
                self._refuse(
                    _first_mismatch(next(old_and_new), next(old_and_new), run.experiment.dtype)
                )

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
            tensors = {"points": state.measure.points}
            tensors |= {f"extra_{k}": value for k, value in enumerate(state.extras.values())}
            arrays = {name: x.numpy(force=True).ravel() for name, x in tensors.items()}
            arrays["steps"] = records.steps[: records.count]
            resume = {
                "identity": self.identity,
                "horizon": self.horizon,
                "probes": self.probes,
                "latest": _drifts(run, state, "last", [step]),
                "extras": list(state.extras),
                "shapes": {name: list(x.shape) for name, x in tensors.items()},
                "guard": [run.guard.strikes, run.guard.due],
            }
            variables = {
                f"state__{name}": ((f"state__{name}__index",), a) for name, a in arrays.items()
            }
            Result(result.variables | variables, result.provenance | {"resume": resume}).save(
                self.path, overwrite=True
            )
            self._written, self.header = (step, records.count), result.provenance
        self._next = time.monotonic() + self.every


def _probe_count(run: "Run") -> int:
    """Many times when the drift is cheap, since a schedule may differ only briefly."""
    return int(np.clip(2e5 / run.position[1].measure.points.numel(), 4, 64))


def _sketch(values: torch.Tensor) -> list[float]:
    """A few random projections and the norm: any change shows, and rounding does not."""
    flat = values.detach().double().nan_to_num(0, 0, 0).reshape(-1, 1).cpu()
    noise = Noise(0, flat)
    return [(noise.normal(k) * flat).sum().item() for k in range(2)] + [flat.norm().item()]


def _drifts(run: "Run", state: State, label: str, steps: Any) -> dict[str, list[float]]:
    e, mu, sketches = run.experiment, state.measure, {}
    dw = Noise(0, mu.points, width=e.dynamics.brownian_motions(0.0, mu)).increment()
    for step in map(int, steps):
        where = f"at the {label} points and t = {e.time(step):g}"
        try:
            sketches[f"the drift {where}"] = _sketch(e.dynamics.drift(e.time(step), mu))
            sketches[f"the diffusion {where}"] = _sketch(kick(e.dynamics, e.time(step), mu, dw))
        except Exception:  # the run itself will report it if it ever gets there
            continue
    return sketches


@torch.no_grad()
def _probes(run: "Run", start: State, steps: np.ndarray) -> dict[str, list[float]]:
    """Sketches of the initial points, and of the coefficients and metrics near them and afar."""
    near = scattered(start.measure)
    states = {
        "near": State(near, start.extras),
        "far": State(near.moved(4 * near.points - 1), start.extras),
    }
    sketches = {"the initial sample": _sketch(start.measure.points)}
    sketches |= _drifts(run, states["near"], "near", steps) | _drifts(
        run, states["far"], "far", [0]
    )
    with contextlib.suppress(Exception):  # the run itself will report it
        sketches["the integrator's first step"] = _sketch(run.advance(start, 0, 1).measure.points)
    for name, metric in run.experiment.metrics.items():
        for label, state in ({"initial": start} | states).items():
            with contextlib.suppress(Exception):
                one, two = (
                    _sketch(evaluate(name, metric, run.snapshot(0, state))) for _ in range(2)
                )
                if one == two:  # a clock or a counter identifies nothing
                    sketches[f"the metric {name!r} at the {label} points"] = one
    return sketches


def _first_mismatch(
    old: dict[str, list[float]], new: dict[str, list[float]], dtype: torch.dtype
) -> str | None:
    slack = torch.finfo(dtype).eps ** 0.5
    for name in old:
        if name in new and not np.allclose(
            old[name], new[name], rtol=0, atol=slack * old[name][-1]
        ):
            return f"{name} has changed"
    return None
