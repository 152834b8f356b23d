"""Σ_j w_j Σ_f a_f cos 2π ν_f · (x − y_j), in time linear in the points."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow.numerics.elementary import own_circle
from stochflow.numerics.pairwise import DOTS, STRIDE, TOTAL, Plan, Term, transform


def wave_nanoseconds(dimension: int) -> float:
    """The rough cost of one wave at one point."""
    return 0.9 + 0.03 * dimension


def wave_sum(
    y: np.ndarray,
    w: np.ndarray,
    x: np.ndarray,
    frequencies: np.ndarray,
    amplitudes: Any,
    gradient: bool,
) -> np.ndarray:
    """The sum or its gradient, with the shapes of `radial_sum`. `frequencies` is `[F, d]`."""
    analyse, synthesise = _plans(x.dtype.type, x.shape[2], gradient)
    waves = np.empty((len(y), len(frequencies), x.shape[2] + 1), x.dtype)
    moments = analyse(y, w, np.ascontiguousarray(frequencies[None], x.dtype), _NONE).view(complex)[
        ..., 0
    ]
    # The sources add up to one wave for each frequency, whose phase is a last coordinate.
    waves[..., :-1], waves[..., -1] = frequencies, np.angle(moments) / (-2 * np.pi)
    heights = abs(moments) * (amplitudes * (-2 * np.pi) if gradient else amplitudes)
    return synthesise(waves, heights.astype(x.dtype), x, _NONE)


_NONE = np.empty(0)


@functools.cache
def _plans(real: type, d: int, gradient: bool) -> tuple[Plan, Plan]:
    moments = [Term(0, TOTAL), Term(1, TOTAL)]
    pull = Term(1, DOTS, 0, d) if gradient else Term(0, TOTAL)
    return (
        Plan([Term(0, DOTS, 0, d)], [_circle(real, True, True)], moments),
        Plan([Term(0, DOTS, 0, d + 1)], [_circle(real, not gradient, gradient)], [pull]),
    )


@transform
def _circle(real: Any, cosines: bool, sines: bool) -> Callable:
    """From turns in matrix 0 to their cosines there and their sines in matrix 1."""

    def apply(m: Any, entries: int, numbers: Any) -> None:
        for i in range(entries):
            cosine, sine = own_circle(m[i])
            if cosines:
                m[i] = cosine
            if sines:
                m[STRIDE + i] = sine

    return apply
