"""Sums of the Stein kernel of a radial kernel f, over all pairs.

In coordinates z = scale · x, with δ = z_x − z_y, t = scale · s for the score s, and f₁, f₂, f₃ the
repeated derivatives d / r dr of f, the kernel is

    f s_x · s_y + f₁ A − f₂ ‖scale · δ‖²,  where A = δ · (t_y − t_x) − ‖scale‖².
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow.numerics.compiled import doubles
from stochflow.numerics.pairwise import (
    CROSS,
    DIFFERENCES,
    DOTS,
    STRIDE,
    TOTAL,
    Plan,
    Term,
    transform,
)
from stochflow.numerics.radial import scaled, too_wide

# The matrices: ‖δ‖², f to f₃, δ · (t_x − t_y), s_x · s_y and ‖scale · δ‖².
_DELTA, _F0, _F1, _F2, _F3, _CROSSED, _PRODUCT, _STRETCHED = range(8)


def stein_sum(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    scores: tuple[np.ndarray, np.ndarray],
    scale: Any,
    profile: Any,
    gradient: bool,
) -> tuple[np.ndarray, ...]:
    """The sum alone, or its derivatives in x and in the score at x. `scores` are at y and at x.

    Shapes are as for `radial_sum`.
    """
    d, even = x.shape[2], not isinstance(scale, np.ndarray)
    own_scale = scale if even else scale.astype(x.dtype)

    def table(points: np.ndarray, s: np.ndarray) -> np.ndarray:
        z, t = scaled(points, y, scale), s * own_scale
        return np.concatenate([z, t, s, *([] if even else [z * own_scale])], -1)

    sources = table(y, scores[0])
    targets = sources if x is y else table(x, scores[1])
    if too_wide(sources[..., :d], targets[..., :d]):
        y, w, x, at_y, at_x = doubles(y, w, x, *scores)
        return stein_sum(y, w, x, (at_y, at_x), scale, profile, gradient)
    rate = scale * scale
    step, numbers = profile.stage(x.dtype.type, 0, 2 + gradient, _F0, 1.0)
    numbers[:2] = (d * rate, rate) if even else (rate.sum(), 0)
    plan = _plan(x.dtype, d, step, even, gradient)
    sums = plan(sources, w, targets, numbers)
    if not gradient:
        return (sums,)
    along, across, pull, carried, bent = (sums[..., k * d : k * d + d] for k in range(5))
    in_z = along - across if even else along - across - 2 * rate * bent
    return scale * in_z, carried - scale * pull


@functools.cache
def _plan(dtype: np.dtype, d: int, step: Any, even: bool, gradient: bool) -> Plan:
    z, t, s, stretched = ((k * d, k * d + d) for k in range(4))
    forms = [
        Term(_DELTA, DIFFERENCES, *z),
        Term(_CROSSED, CROSS, *z),
        Term(_PRODUCT, DOTS, *s),
        Term(_STRETCHED, DIFFERENCES, *stretched),
    ]
    slopes = [
        Term(_DELTA, DIFFERENCES, *z),
        Term(_F1, DIFFERENCES, *t),
        Term(_F1, DIFFERENCES, *z),
        Term(_F0, DOTS, *s),
        Term(_F2, DIFFERENCES, *z),
    ]
    steps = [step, _combine(dtype.type, even, gradient)]
    pulls = slopes[: 5 - even] if gradient else [Term(_DELTA, TOTAL)]
    return Plan(forms[: 4 - even], steps, pulls, symmetric=True, matrices=_STRETCHED + 1)


@transform
def _combine(real: Any, even: bool, gradient: bool) -> Callable:
    """The kernel, or the factor of δ in its gradient. With one `even` scale, two terms merge."""

    def apply(m: Any, entries: int, numbers: Any) -> None:
        trace, rate = real(numbers[0]), real(numbers[1])
        for i in range(entries):
            square = rate * m[i] if even else m[_STRETCHED * STRIDE + i]
            a = -m[_CROSSED * STRIDE + i] - trace
            at = (_F1 if gradient else _F0) * STRIDE + i
            f, slope, bend = m[at], m[at + STRIDE], m[at + 2 * STRIDE]
            a = a - (rate + rate) if gradient else a
            m[i] = f * m[_PRODUCT * STRIDE + i] + slope * a - bend * square

    return apply
