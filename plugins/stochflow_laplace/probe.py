"""Looks for the singularities that a short Fourier series would miss without a sign.

F is sampled on two rays, at even steps in log |s|. On the vertical ray it is smooth on that
scale, unless a singularity lies near the ray or f holds a delay. On the slanted ray, Cauchy's
theorem holds against any analytic window, unless a singularity lies between it and the real axis.
"""

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stochflow_laplace.peaks import HIGH_PASS, highest_peak
from stochflow_laplace.sampling import Samples

REACH = 1e12
"""The rays end where |s| t passes this for the smallest time."""

_OFFSET = 1.29  # Re s of the vertical ray, times the largest time.
_FAINT = 2e-11  # Roughness below this share of F is the filter's own.
_STEP, _SLANT = 0.125, 0.8
_TAPS = np.arange(-16, 17)


def _window(log_s: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * (log_s / width) ** 2)


_CAUCHY = _window(_TAPS * _STEP + 1j * _SLANT, 0.27)
_FILTERS = np.stack([HIGH_PASS, _CAUCHY / abs(_CAUCHY).sum()], -1)


@functools.lru_cache(maxsize=16)
def _layout(windows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes for a largest time of 1, the nodes of each window, and the radius of its centre."""
    radii = 4 * np.exp(_STEP * np.arange(4 * windows + 29))
    centres = 16 + 4 * np.arange(windows)
    nodes = _OFFSET + np.array([[1j], [np.exp(1j * _SLANT)]]) * radii
    return nodes, centres[:, None] + _TAPS, radii[centres]


class Probe:
    """The two rays for times from `shortest` to `longest`. `read` takes F at the `nodes`."""

    def __init__(self, shortest: float, longest: float) -> None:
        decades = math.log(REACH / 30) + math.log(longest) - math.log(shortest)
        nodes, self._windows, radii = _layout(math.ceil(decades / (4 * _STEP)) + 1)
        self.nodes, self._radii = nodes * (1 / longest), radii * (1 / longest)
        self._offset = _OFFSET / longest

    def read(self, values: np.ndarray) -> bool:
        """Take F as `[V, 2, n]`, and say whether anything calls for a closer look.

        A window in which F overflowed holds NaN, and passes.
        """
        self._filtered = values.take(self._windows, -1) @ _FILTERS
        size = abs(values[..., ::4])
        self._first, self._size = size[..., :-8], size[..., 4:-4]
        self._rough = abs(self._filtered[:, 0, :, 0]) > _FAINT * self._size[:, 0]
        # Against a transform that falls like s^(−100), the window is cut off too early.
        allowed = 10 * _FAINT * self._size[:, 1] + _FAINT * self._first[:, 1]
        self._leaks = abs(self._filtered[:, 1, :, 1].imag) > allowed
        return bool((self._rough | self._leaks).any())

    def growth(self, sample: Samples) -> float | None:
        """About how far right of the abscissa there is a singularity, if one is found.

        The suspect stretch is integrated again on two steep rays, by two rules each. A residue
        is the same for all four, unlike rounding and the error of quadrature.
        """
        residue = abs(self._filtered[:, 1, :, 1].imag)
        radii = self._radii[(self._leaks & (residue > _FAINT**1.5 * self._size[:, 1, :1])).any(0)]
        if not len(radii):
            return None
        angles, taps = np.array([[1.38j], [1.48j]]), np.arange(-400, 400) * 0.01
        steps = np.arange(-400, 401 + round(100 * math.log(radii[-1] / radii[0]))) * 0.01
        values = sample(self._offset + radii[0] * np.exp(steps + angles))
        terms = sliding_window_view(values, 800, -1)[:, :, ::50]
        terms = terms * _window(taps + angles, 0.5)[:, None]
        rules, size = np.hstack([terms[..., j::2].sum(-1).imag for j in (0, 1)]), abs(terms[:, 0])
        floor = 1e-14 * size.sum(-1) + 1e3 * (size[..., 0] + size[..., -1])
        residue = abs(rules[:, 0])
        residue = np.where(residue > 1e3 * np.ptp(rules, axis=1) + floor, residue, 0).max(0)
        return float(radii[0] * math.exp(0.5 * residue.argmax())) if residue.any() else None

    def frequencies(self, sample: Samples, tops: np.ndarray, scan: float) -> np.ndarray:
        """The frequency that the series must pass, for times up to each of `tops`.

        Roughness below `scan / top` is left to the series itself, which sees all that it spans.
        """
        strength = np.nan_to_num(self._size[:, 0]) * self._radii
        floor = _FAINT * strength[:, (self._radii * tops[:, None] > 29).argmax(-1), None]
        ahead = self._radii * tops[:, None] > 100  # The first series spans all that is lower.
        amplitude = np.minimum(abs(self._filtered[:, 0, :, 0]) * self._radii, strength)
        amplitude = np.where(self._rough, amplitude, 0)
        rough = ahead & (amplitude[:, None] > floor).any(0)
        if rough.any():
            amplitude = np.minimum(amplitude, self._closer(sample, rough.any(0)) * self._radii)
            rough = ahead & (amplitude[:, None] > floor).any(0)
        highest = 1.3 * np.where(rough, self._radii, 0).max(-1)

        lows = scan / tops[:, None] * 2.0 ** np.arange(-3, math.log2(REACH / scan))
        beside = abs(np.log(self._radii / (1.41 * lows[..., None]))) < 0.7
        octaves = (beside & rough[:, None]).any(-1) & (highest * tops > scan)[:, None]
        peak = highest_peak(sample, lows, octaves, tops, _OFFSET) if octaves.any() else 0
        return np.maximum(np.minimum(highest, scan / tops), peak)

    def _closer(self, sample: Samples, rough: np.ndarray) -> np.ndarray:
        """Roughness and residue on the vertical ray at an eighth of the step, `[V, windows]`.

        Both vanish for diffusion and for poles of high order, which only looked rough.
        """
        first, last = rough.nonzero()[0][[0, -1]]
        logs = np.arange(-256, 257 + 32 * (last - first)) / 64
        rays = np.exp(np.concatenate([logs + 0.5j * math.pi, logs[224:-225] + 1j * _SLANT]))
        values = sample(self._offset + self._radii[first] * rays)
        vertical, both = values[:, : len(logs)], [values[:, 224 : len(logs) - 225]]
        both.append(values[:, len(logs) :])
        fine = abs(sliding_window_view(np.array(both), 33, -1) @ HIGH_PASS)
        upright, slanted = fine.reshape(2, len(values), -1, 32).max(-1)
        window = _window(logs[:513] + 0.5j * math.pi, 0.5)
        stretches = sliding_window_view(vertical, 513, -1)[:, ::32]
        residue = abs((stretches @ window).imag) / abs(window).sum()
        residue[residue < 1e-13 * abs(stretches).max(-1)] = 0

        # Noise is as rough on the slanted ray, where delays and oscillations are smooth. Once
        # cancellation has taken nearly all digits, what follows may look like anything.
        noise = 30 * sliding_window_view(np.pad(slanted, [(0, 0), (2, 2)]), 5, -1).max(-1)
        noisy = np.fmax(upright, residue) < noise
        size = self._first[:, 0, first : last + 1]
        lost = np.logical_or.accumulate((slanted > 1e-4 * size) & (upright < 30 * slanted), -1)
        signal = np.fmax(upright, 100 * residue)
        closer = np.zeros(self._rough.shape)
        closer[:, first : last + 1] = np.where(
            noisy | lost | (signal < 0.1 * _FAINT * size), 0, signal
        )
        return closer
