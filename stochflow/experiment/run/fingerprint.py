"""A few numbers that change when an experiment's functions do, which their names cannot show."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from stochflow.dynamics.calculus import kick, scattered
from stochflow.experiment.run.meters import evaluate
from stochflow.integrators import State
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from stochflow.experiment.run.loop import Run


def probe_count(run: "Run") -> int:
    """Many times when the drift is cheap, since a schedule may differ only briefly."""
    return int(np.clip(2e5 / run.position[1].measure.points.numel(), 4, 64))


def sketch(values: torch.Tensor) -> list[float]:
    """A few random projections and the norm: any change shows, and rounding does not."""
    flat = values.detach().cpu().double().nan_to_num(0, 0, 0).reshape(-1, 1)
    noise = Noise(0, flat)
    return [(noise.normal(k) * flat).sum().item() for k in range(2)] + [flat.norm().item()]


def drift_sketches(run: "Run", state: State, label: str, steps: Any) -> dict[str, list[float]]:
    """The coefficients at one state, at the times of these steps."""
    e, mu, sketches = run.experiment, state.measure, {}
    dw = Noise(0, mu.points, width=e.dynamics.brownian_motions(0.0, mu)).increment()
    seeded = run.seeded("sketch")
    for step in map(int, steps):
        t = e.time(step)
        where = f"at the {label} points and t = {t:g}"
        try:
            sketches[f"the drift {where}"] = sketch(seeded(step, e.dynamics.drift, t, mu))
            sketches[f"the diffusion {where}"] = sketch(seeded(step, kick, e.dynamics, t, mu, dw))
        except Exception:  # the run itself will report it if it ever gets there
            continue
    return sketches


@torch.no_grad()
def probe_sketches(run: "Run", start: State, steps: np.ndarray) -> dict[str, list[float]]:
    """Sketches of the initial points, and of the coefficients and metrics near them and afar."""
    near = scattered(start.measure)
    states = {
        "near": State(near, start.extras),
        "far": State(near.moved(4 * near.points - 1), start.extras),
    }
    sketches = {"the initial sample": sketch(start.measure.points)}
    sketches |= drift_sketches(run, states["near"], "near", steps) | drift_sketches(
        run, states["far"], "far", [0]
    )
    with contextlib.suppress(Exception):  # the run itself will report it
        sketches["the integrator's first step"] = sketch(
            run.stepper.advance(start, 0, 1).measure.points
        )
    seeded = run.seeded("sketch")
    for name, metric in run.experiment.metrics.items():
        for label, state in ({"initial": start} | states).items():
            with contextlib.suppress(Exception):
                one, two = (
                    sketch(seeded(k, evaluate, name, metric, run.snapshot(0, state)))
                    for k in range(2)
                )
                if one == two:  # a clock, a counter or a random draw identifies nothing
                    sketches[f"the metric {name!r} at the {label} points"] = one
    return sketches


def first_mismatch(
    old: dict[str, list[float]], new: dict[str, list[float]], slack: float
) -> str | None:
    """The first sketch that has changed by more than `slack` times its norm, in words."""
    for name in old:
        if name in new and not np.allclose(
            old[name], new[name], rtol=0, atol=slack * old[name][-1]
        ):
            return f"{name} has changed"
    return None
