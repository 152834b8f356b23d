"""Looks for the singularities that a short Fourier series would miss without a sign.

F is sampled on two rays, at even steps in log |s|. On the vertical ray it is smooth on that
scale, unless a singularity lies near the ray or f holds a delay. On the slanted ray, Cauchy's
theorem holds against any analytic window, unless a singularity lies between it and the real axis.
"""

import functools
import math

import numpy as np

from stochflow_laplace.arrays import some, windows
from stochflow_laplace.peaks import HIGH_PASS, highest_peak, roughness
from stochflow_laplace.sampling import Samples

_REACH = 1e12  # The rays end where |s| t passes this for the smallest time.
_OFFSET = 1.29  # Re s of the vertical ray, times the largest time.
_FAINT = 2e-11  # Roughness below this share of F is the filter's own.
_STEP, _SLANT = 0.125, 0.8  # The step in log |s|, and the angle of the slanted ray.


def _gaussian(log_s: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * (log_s / width) ** 2)


def _cauchy(log_s: np.ndarray, width: float) -> np.ndarray:
    """An analytic window of unit weight, conjugated for `vecdot`."""
    window = _gaussian(log_s, width)
    return window.conj() / abs(window).sum()


# One filter for each ray. A window has 33 nodes, and starts 4 nodes after the one before.
_FILTERS = np.array([[HIGH_PASS], [_cauchy(np.arange(-16, 17) * _STEP + 1j * _SLANT, 0.27)]])
_FINE_CAUCHY = _cauchy(np.arange(-256, 257) * (_STEP / 8) + 0.5j * math.pi, 0.5)


@functools.lru_cache(maxsize=16)
def _rays(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of `count` windows and the radii of their centres, for a largest time of 1."""
    radii = 4 * np.exp(_STEP * np.arange(4 * count + 29))
    return _OFFSET + np.array([[1j], [np.exp(1j * _SLANT)]]) * radii, radii[16:-16:4]


@functools.lru_cache(maxsize=16)
def _fine_rays(count: int) -> tuple[np.ndarray, int]:
    """Both rays at an eighth of the step, for `count` windows from radius 1, and where they part.

    The vertical one comes first. It is longer by the reach of `_FINE_CAUCHY`.
    """
    logs = np.arange(-256, 225 + 32 * count) * (_STEP / 8)
    return np.exp(np.concatenate([logs + 0.5j * math.pi, logs[224:-225] + 1j * _SLANT])), len(logs)


class Probe:
    """The two rays for times from `shortest` to `longest`. `read` takes F at the `nodes`."""

    def __init__(self, shortest: float, longest: float) -> None:
        length = math.log(_REACH / 30) + math.log(longest) - math.log(shortest)
        nodes, radii = _rays(math.ceil(length / (4 * _STEP)) + 1)
        self.nodes, self._radii = nodes * (1 / longest), radii * (1 / longest)
        self._offset = _OFFSET / longest

    def read(self, values: np.ndarray) -> bool:
        """Take F as `[V, 2, n]`, and say whether anything calls for a closer look.

        A window in which F overflowed holds NaN, and passes.
        """
        filtered = np.vecdot(_FILTERS, windows(values, len(HIGH_PASS), 4))
        self._roughness, self._residue = abs(filtered[:, 0]), abs(filtered[:, 1].imag)
        size = abs(values[..., ::4])
        self._at_start, self._at_centre = size[..., :-8], size[..., 4:-4]
        self._rough = self._roughness > _FAINT * self._at_centre[:, 0]
        # Against a transform that falls like s^(−100), the window is cut off too early.
        allowed = 10 * _FAINT * self._at_centre[:, 1] + _FAINT * self._at_start[:, 1]
        self._leaks = self._residue > allowed
        return some(self._rough) or some(self._leaks)

    def growth(self, sample: Samples) -> float | None:
        """About how far right of the abscissa there is a singularity, if one is found.

        The suspect stretch is integrated again on two steep rays, by two rules each. A residue
        is the same for all four, unlike rounding and the error of quadrature.
        """
        suspect = self._leaks & (self._residue > _FAINT**1.5 * self._at_centre[:, 1, :1])
        if not some(suspect):
            return None
        radii = self._radii[suspect.any(0)]
        angles, taps = np.array([[1.38j], [1.48j]]), np.arange(-400, 400) * 0.01
        steps = np.arange(-400, 401 + round(100 * math.log(radii[-1] / radii[0]))) * 0.01
        values = sample(self._offset + radii[0] * np.exp(steps + angles))
        terms = windows(values, len(taps), 50) * _gaussian(taps + angles, 0.5)[:, None]
        rules, size = np.hstack([terms[..., j::2].sum(-1).imag for j in (0, 1)]), abs(terms[:, 0])
        floor = 1e-14 * size.sum(-1) + 1e3 * (size[..., 0] + size[..., -1])
        residue = abs(rules[:, 0])
        residue = np.where(residue > 1e3 * np.ptp(rules, axis=1) + floor, residue, 0).max(0)
        return float(radii[0] * math.exp(0.5 * residue.argmax())) if residue.any() else None

    def frequencies(self, sample: Samples, tops: np.ndarray, scan: float) -> np.ndarray:
        """The frequency that the series must pass, for times up to each of `tops`.

        Roughness below `scan / top` is left to the series itself, which sees all that it spans.
        """
        strength = np.fmax(self._at_centre[:, 0], 0) * self._radii  # An overflow counts as zero.
        phase = self._radii * tops[:, None]
        # The first series spans all that is below a phase of 100.
        floor = _FAINT * strength.take((phase > 29).argmax(-1), -1)
        floor = np.where(phase > 100, floor[..., None], math.inf)
        amplitude = np.where(self._rough, np.minimum(self._roughness * self._radii, strength), 0)
        above = amplitude[:, None] > floor
        if some(above):
            above &= (self._closer(sample, np.any(above, (0, 1))) * self._radii)[:, None] > floor
        if not some(above):
            return np.zeros(len(tops))
        rough = np.any(above, 0)
        highest = 1.3 * np.where(rough, self._radii, 0).max(-1)

        lows = scan / tops[:, None] * 2.0 ** np.arange(-3, math.log2(_REACH / scan))
        beside = abs(np.log(self._radii / (1.41 * lows[..., None]))) < 0.7
        octaves = (beside & rough[:, None]).any(-1) & (highest * tops > scan)[:, None]
        peak = highest_peak(sample, lows, octaves, tops, _OFFSET) if some(octaves) else 0
        return np.maximum(np.minimum(highest, scan / tops), peak)

    def _closer(self, sample: Samples, rough: np.ndarray) -> np.ndarray:
        """Roughness and residue on the vertical ray at an eighth of the step, `[V, windows]`.

        Both vanish for diffusion and for poles of high order, which only looked rough.
        """
        marked = rough.nonzero()[0].tolist()
        first, stop = marked[0], marked[-1] + 1
        rays, split = _fine_rays(stop - first)
        values = sample(self._offset + self._radii[first] * rays)
        vertical = values[:, :split]
        fine = roughness(np.array([vertical[:, 224:-225], values[:, split:]]))
        upright, slanted = fine.reshape(2, len(values), -1, 32).max(-1)
        length = len(_FINE_CAUCHY)
        residue = abs(np.vecdot(_FINE_CAUCHY, windows(vertical, length, 32)).imag)
        residue[residue < 1e-13 * windows(abs(vertical), length, 32).max(-1)] = 0

        # Noise is as rough on the slanted ray, where delays and oscillations are smooth. Once
        # cancellation has taken nearly all digits, what follows may look like anything.
        padded = np.zeros((len(values), stop - first + 4))
        padded[:, 2:-2] = slanted
        noise = 30 * windows(padded, 5).max(-1)
        noisy = np.fmax(upright, residue) < noise
        size = self._at_start[:, 0, first:stop]
        lost = np.logical_or.accumulate((slanted > 1e-4 * size) & (upright < 30 * slanted), -1)
        signal = np.fmax(upright, 100 * residue)
        closer = np.zeros(self._rough.shape)
        closer[:, first:stop] = np.where(noisy | lost | (signal < 0.1 * _FAINT * size), 0, signal)
        return closer
