"""A few numbers that change when an experiment's functions do, which their names cannot show."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch

from stochflow.density.breaks import breaks
from stochflow.dynamics import Weighted
from stochflow.dynamics.calculus import few_particles, kick, scattered
from stochflow.experiment.run.meters import evaluate
from stochflow.integrators import State
from stochflow.laws import Measure
from stochflow.numerics.noise import Noise

if TYPE_CHECKING:
    from stochflow.experiment.run.loop import Run


FIRST_STEP = "the integrator's first step"

_SAMPLE, _MOST_PULSES = 512, 64


def sketch(values: torch.Tensor) -> list[float]:
    """A few random projections and the norm: any change shows, and rounding does not."""
    flat = values.detach().cpu().double().nan_to_num(0, 0, 0).reshape(-1, 1)
    noise = Noise(0, flat)
    return [(noise.normal(k) * flat).sum().item() for k in range(2)] + [flat.norm().item()]


def drift_sketches(
    run: "Run", mu: Measure, label: str, times: Iterable[float], *, whole: bool
) -> dict[str, list[float]]:
    """The coefficients at these times, on a sample. Files of 0.2.0 took the `whole` cloud."""
    dynamics, sketches = run.setting.dynamics, {}
    mu, digits = (mu, 6) if whole else (few_particles(dynamics, mu, _SAMPLE), 12)
    dw = Noise(0, mu.points, width=run.setting.width).increment()
    seeded = run.setting.seeded("sketch")
    for k, t in enumerate(times):
        where = f"at the {label} points and t = {t:.{digits}g}"
        try:
            sketches[f"the drift {where}"] = sketch(seeded(k, dynamics.drift, t, mu))
            sketches[f"the diffusion {where}"] = sketch(seeded(k, kick, dynamics, t, mu, dw))
            if isinstance(dynamics, Weighted):
                rate = seeded(k, dynamics.growth, t, dynamics.observe(mu))
                sketches[f"the growth rate {where}"] = sketch(rate)
                # A sketch reads −∞ as zero, which is often the rate of the survivors.
                sketches[f"the region that kills {where}"] = sketch(rate.isneginf())
        except Exception:  # the run itself will report it if it ever gets there
            continue
    return sketches


@torch.no_grad()
def probe_sketches(run: "Run", horizon: int, *, whole: bool) -> dict[str, list[float]]:
    """Sketches of the initial points, and of the coefficients and metrics near them and afar.

    The coefficients are taken at many of the first `horizon` steps, and inside each short pulse.
    """
    start, table = run.course.start, run.timetable
    near = scattered(mu := run.setting.initial)
    states = {
        "near": State(near, start.extras),
        "far": State(near.moved(4 * near.points - 1), start.extras),
    }
    count = int(np.clip(2e5 / near.points.numel(), 4, 64))
    times = [table.time(int(step)) for step in np.linspace(0, horizon, count)]
    sketches, switches = {"the initial sample": sketch(mu.points)}, {}
    with contextlib.suppress(Exception):  # the run itself will report it
        edges = breaks(
            run.setting.dynamics, run.setting.start, table.time(horizon) or 1.0, by_torch=False
        )
        switches["a time at which the model switches"] = sketch(torch.tensor([0.0, *edges]))
        shortest = np.argsort(np.diff(edges), kind="stable")[:_MOST_PULSES]
        times += ((edges[shortest] + edges[shortest + 1]) / 2).tolist()
    sketches |= drift_sketches(run, near, "near", times, whole=whole)
    sketches |= drift_sketches(run, states["far"].measure, "far", [0.0], whole=whole) | switches
    with contextlib.suppress(Exception):  # the run itself will report it
        sketches[FIRST_STEP] = sketch(run.first_step().measure.points)
    seeded = run.setting.seeded("sketch")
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
