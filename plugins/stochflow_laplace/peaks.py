"""Follows the roughness of F on a vertical line down to its source, one octave at a time.

A pole or a branch point near the line ends in a sharp peak. One far from it, like a short
delay, turns out smooth on the scale 1/t, and adds nothing to f at time t.
"""

import math

import numpy as np

from stochflow_laplace.arrays import windows
from stochflow_laplace.sampling import EPS, Samples

HIGH_PASS = np.array([(-1) ** j * math.comb(32, j) for j in range(33)]) / 2**32 + 0j
"""The 32nd difference, scaled to pass an alternating sequence unchanged."""

_GRID = np.arange(-48, 48)


def roughness(values: np.ndarray) -> np.ndarray:
    """The size of `HIGH_PASS` along the last axis, which loses 16 entries at each end."""
    return abs(np.vecdot(HIGH_PASS, windows(values, len(HIGH_PASS))))


def highest_peak(
    sample: Samples, lows: np.ndarray, rough: np.ndarray, tops: np.ndarray, offset: float
) -> np.ndarray:
    """For each of `tops`, a frequency above the last peak on the line Re s = `offset` / top.

    `lows` holds the lower ends of the octaves, as `[tops, n]`, and `rough` marks those to
    look at. The first three serve only for comparison: jumps and kinks of f leave a like trace in
    every octave, which the series judges itself, so a peak must stand out from that trace. The
    sudden end of a trace counts too, for a Fourier series that is cut off rings at that frequency.
    """
    octaves = windows(np.pad(rough, [(0, 0), (2, 0)]), 3).any(-1)
    top = np.broadcast_to(tops[:, None], lows.shape)[octaves]
    found = np.nan_to_num(_zoom(sample, lows[octaves], offset / top, 12 / top))
    sharpness, noise = profile = np.zeros((*found.shape[:2], *lows.shape))
    profile[..., octaves] = found

    level = np.pad(np.maximum(sharpness, noise), [(0, 0), (0, 0), (2, 0)])
    recent = windows(level[..., :-1], 5)
    trace = np.maximum(recent[..., 2:].min(-1), np.maximum.accumulate(recent.min(-1), -1))
    later = np.maximum.accumulate(level[..., :5:-1], -1)[..., ::-1]
    stands_out = sharpness[..., 3:] > 20 * trace
    stands_out[..., :-3] |= sharpness[..., 3:-3] > 1e4 * later[..., :-2]
    stands_out &= rough[:, 3:] & (sharpness > 20 * noise)[..., 3:]
    return 2.2 * np.where(stands_out.any(0), lows[:, 3:], 0).max(-1)


def _zoom(sample: Samples, low: np.ndarray, real: np.ndarray, finest: np.ndarray) -> np.ndarray:
    """ω times the sixth difference of F at the roughest point of each octave, and its noise.

    The step shrinks tenfold at a time, down to `finest`. The result is `[2, V, octaves]`.
    """
    centre, step = 1.5 * low, low / 63
    values = sample(real[:, None] + 1j * (centre[:, None] + step[:, None] * _GRID))
    active = np.arange(len(low))
    while len(active):
        seen = values[:, active]
        rough = np.nan_to_num(roughness(seen) / abs(seen).max(-1, keepdims=True))
        centre[active] += step[active] * _GRID[16 + rough.max(0).argmax(-1)]
        step[active] = np.maximum(step[active] / 10, finest[active])
        omega = centre[active, None] + step[active, None] * _GRID
        values[:, active] = sample(real[active, None] + 1j * omega)
        active = active[step[active] > finest[active]]

    # A far smaller step leaves only noise in the difference. The rounding of ω adds to it.
    step = np.maximum(1e-4 * finest, 8 * EPS * centre)
    close = sample(real[:, None] + 1j * (centre[:, None] + step[:, None] * _GRID[40:56]))
    slope = abs(np.diff(close)).max(-1) / step
    noise = abs(np.diff(close, 6)).max(-1) + 16 * EPS * (4 * abs(values).max(-1) + centre * slope)
    return np.array([abs(np.diff(values, 6)).max(-1), noise]) * centre
