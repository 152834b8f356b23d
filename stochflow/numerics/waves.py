"""Σ_j w_j Σ_f a_f cos 2π ν_f · (x − y_j), in time linear in the points."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow.jit import serial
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
    amplitudes: np.ndarray,
    gradient: bool,
) -> np.ndarray:
    """The sum or its gradient, with the shapes of `radial_sum`. `frequencies` is `[F, d]`."""
    analyse, synthesise = _plans(x.dtype, x.shape[2], gradient)
    moments = analyse(y, w, np.ascontiguousarray(frequencies, x.dtype)[None], _NONE)
    waves = np.empty((len(y), len(frequencies), x.shape[2] + 1), x.dtype)
    heights = np.empty(waves.shape[:2], x.dtype)
    _merge(moments, frequencies, amplitudes, -2 * math.pi if gradient else 1.0, waves, heights)
    return synthesise(waves, heights, x, _NONE)


@serial
def _merge(
    moments: np.ndarray,
    frequencies: np.ndarray,
    amplitudes: np.ndarray,
    factor: float,
    waves: np.ndarray,
    heights: np.ndarray,
) -> None:
    """The sources add up to one wave for each frequency, whose phase is a last coordinate."""
    for r in range(len(waves)):
        for f in range(len(frequencies)):
            cosines, sines = moments[r, f, 0], moments[r, f, 1]
            heights[r, f] = factor * amplitudes[f] * math.hypot(cosines, sines)
            waves[r, f, -1] = math.atan2(sines, cosines) / (-2 * math.pi)
            for k in range(frequencies.shape[1]):
                waves[r, f, k] = frequencies[f, k]


_NONE = np.empty(0)


@functools.cache
def _plans(dtype: np.dtype, d: int, gradient: bool) -> tuple[Plan, Plan]:
    moments = [Term(0, TOTAL), Term(1, TOTAL)]
    pull = Term(1, DOTS, 0, d) if gradient else Term(0, TOTAL)
    return (
        Plan([Term(0, DOTS, 0, d)], [_circle(dtype.type, True, True)], moments),
        Plan([Term(0, DOTS, 0, d + 1)], [_circle(dtype.type, not gradient, gradient)], [pull]),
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
