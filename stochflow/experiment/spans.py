"""How far an experiment runs: `until` a time, or for `steps` steps of `dt`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stochflow.errors import InputError
from stochflow.experiment.run.accuracy.planning import MAX_STEPS, ROOTS
from stochflow.numerics.inputs import as_tensor
from stochflow.validation import positive, whole

DEFAULT_RTOL = 0.01
_RTOL_RANGE = (1e-6, 0.5)
_FLOAT32 = 2.0**-23  # the rounding of the last time from torch.linspace


class Span(NamedTuple):
    """Either `dt` and `steps`, or the other three and maybe a longest `dt`."""

    dt: float | None
    steps: int | None
    until: float | None = None
    rtol: float | None = None
    times: tuple[float, ...] | None = None


def time_span(
    until: float | None,
    rtol: float | None,
    times: Sequence[float] | None,
    dt: float | None,
    steps: int | None,
) -> Span:
    """The arguments of an `Experiment`, checked and completed."""
    dt = None if dt is None else positive("dt", dt)
    if steps is not None:
        if (until, rtol, times is None) != (None, None, True):
            raise InputError(
                "steps goes with a fixed dt, and until, rtol and times with steps that are "
                "chosen for you; give one kind"
            )
        if dt is None:
            raise InputError("steps needs a dt; or give until=, and the steps are chosen for you")
        return Span(dt, whole("steps", steps, least=0))
    if until is None and times is None:
        raise InputError("say how far to run, as in until=10, or give both dt and steps")
    moments = None if times is None else _increasing(times)
    until = positive("until", moments[-1] if until is None and moments else until)
    rtol = DEFAULT_RTOL if rtol is None else positive("rtol", rtol)
    if not _RTOL_RANGE[0] <= rtol <= _RTOL_RANGE[1]:
        raise InputError(
            f"rtol is a share of the spread, from {_RTOL_RANGE[0]:g} to {_RTOL_RANGE[1]:g}; got "
            f"{rtol:g}"
        )
    if moments is None:
        moments = [until * k / ROOTS for k in range(ROOTS + 1)]
    elif -1e-12 <= moments[-1] / until - 1 <= _FLOAT32:
        moments[-1] = until
    if max(moments) > until:
        raise InputError(f"times go on to {max(moments)}, past until = {until}")
    if max(2 * len(moments), until / (dt or until)) > MAX_STEPS:
        raise InputError(
            f"until allows at most {MAX_STEPS:,} steps; raise dt, give fewer times, or give dt "
            "and steps"
        )
    return Span(dt, None, until, rtol, tuple(moments))


def _increasing(times: Sequence[float]) -> list[float]:
    moments = as_tensor("times", times).numpy(force=True).ravel()
    if not len(moments) or moments[0] < 0 or (np.diff(moments) <= 0).any():
        raise InputError(f"times must increase from 0 or later, got {moments}")
    return moments.tolist()
