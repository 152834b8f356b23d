"""The Fourier series of f on a vertical line, and what it reveals of its own error.

With period P and nodes s_k = a + 2πi(k + ½)/P,

    f(t) − exp(−aP) f(t + P) + … = (2/P) Re Σ_k F(s_k) exp(s_k t).

Weights that fall smoothly from 1 to 0 cut the sum off. That blurs f over a short stretch round
t, so the sum converges exponentially wherever f is smooth, whatever f does elsewhere. Times of
similar size share one line, and so share all evaluations of F.
"""

import functools
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stochflow_laplace.sampling import EPS

FLAT = 0.35
"""The share of the terms that carry full weight."""

_DECAY = 41.23  # aP, so that the alias is 1e-18 f(t + P). Not round, lest a node fall on s = 0.
_KAISER = 39.0  # Side lobes below rounding error.
_BEFORE_ZERO = -_KAISER / (math.pi * (1 - FLAT)) * np.array([1.01, 1.09, 1.2, 1.33, 1.47, 1.62])
# Twelve close points, less a polynomial through them, leave the noise of F. They are unevenly
# spaced, because the rounding errors of even steps can line up.
_UNEVEN = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37]) - 4
_CLUSTER = _UNEVEN * (4e-3 + 3e-3j) + 1j * math.pi
_RESIDUAL = np.linalg.qr(np.vander(_UNEVEN, 6), "complete")[0][:, 6:] + 0j
_TILE = 2**18


class Sums(NamedTuple):
    """One evaluation of the series. Each array is `[V, T]`: components by times."""

    value: np.ndarray
    ripple: np.ndarray
    """The amplitude at t of the highest frequencies that were summed."""
    noise: np.ndarray
    """A bound on the effect of rounding, in F and in the sum."""
    alias: np.ndarray
    """A bound on the effect of f(t + P)."""
    leak: np.ndarray
    """The sum just before time zero, on the scale of `noise`, unless f is plainly late."""
    late: np.ndarray
    """Where f has its weight after t, so that a line further right would be more accurate."""


class Lines:
    """The lines for times `t`. Those with the same `top` are adjacent and share a line.

    Each line has period `span` × `top`. A longer span gives less rounding error for a
    decaying f, and a larger `lift` moves the line to the right, which suits a rising one.
    """

    def __init__(self, t: np.ndarray, top: np.ndarray, span: float, lift: float = 1.0) -> None:
        self.t, self.top, self.span, self.lift = t, top, span, lift
        starts = [0, *((top[1:] != top[:-1]).nonzero()[0] + 1).tolist()]
        self._slices = list(pairwise([*starts, len(t)]))
        self._counts = [stop - start for start, stop in self._slices]
        self._rate = 1 / (span * top.take(starts))

    def only(self, keep: np.ndarray) -> "Lines":
        """The same lines for some of the times."""
        return Lines(self.t[keep], self.top[keep], self.span, self.lift)

    def nodes(self, size: int) -> np.ndarray:
        """`[lines, size + 13]`: the series, a cluster that shows the noise, and one real point."""
        return _plan(size, self.lift).nodes * self._rate[:, None]

    def sum(self, values: np.ndarray) -> Sums:
        """The series from F at the nodes, `[V, lines, size + 13]`."""
        size, decay = values.shape[-1] - 13, _DECAY * self.lift
        plan, terms = _plan(size, self.lift), values[..., :size]
        weighted = terms.swapaxes(0, 1)[:, None] * plan.weights[:, None]
        rate = self._rate.repeat(self._counts)
        turns = self.t * rate
        sums = self._at(weighted, turns)
        low, high = plan.early
        blocks = weighted.reshape(-1, len(low)) @ low
        early = np.vecdot(high.T, blocks.reshape(*weighted.shape[:-1], *high.shape).mT)
        leak = 4 * abs(early[:, 0].real).max(-1).T

        # Rounding of F itself, and of its argument, which counts for |s F'(s)|.
        magnitude = abs(terms)
        head = magnitude[..., :8].max(-1) + 1e-307
        spread = 4 * magnitude[..., 1:] + plan.k * abs(terms[..., 1:] - terms[..., :-1])
        scatter = abs((values[..., size:-1] - values[..., size, None]) @ _RESIDUAL).max(-1)
        # Scatter beyond rounding means cancellation in F, whose errors add up along the line.
        relative = np.maximum(8 * scatter / head - 16 * EPS, 1.5 * EPS)
        noise = relative * _norm(spread) + 1e-306
        noise += abs(early[:, 1]).max(-1).T

        # Late values of f show before time zero, and in F at a real point σ < a, through
        # f(u) ≤ σ F(σ) exp(σu). That holds for a rising f; an oscillating one needs a margin.
        real, sigma = abs(values[..., -1]), _real_point(decay)
        centre = np.log(real / head + 1e-300) / (decay - sigma)
        bound = real * np.where(centre > 0.5, size, 10) * (sigma * math.exp(1.25 * sigma - decay))

        noise, leak, bound, centre = np.array([noise, leak, bound, centre]).repeat(self._counts, -1)
        gain = np.exp(decay * turns) * (2 * rate)
        noise, leak = noise * gain, leak * gain
        return Sums(
            value=sums[0].real * gain,
            ripple=np.maximum(abs(sums[1]), abs(sums[2])) * gain,
            noise=noise,
            alias=leak + bound * rate,
            leak=np.where(centre > 0.5, 0, leak),
            late=centre > turns,
        )

    def _at(self, weighted: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Σ_k weighted_k exp(2πi(k + ½) turns), each time on its line: `[3, V, T]`."""
        size, parts = weighted.shape[-1], []
        tile = max(_TILE // (weighted.shape[2] * math.isqrt(size)), 1)
        for first in range(0, len(turns), tile):
            low, high = _powers(turns[first : first + tile], size)
            rows = weighted.reshape(len(weighted), -1, low.shape[1]).mT
            blocks = np.empty((len(low), rows.shape[-1]), complex)
            for line, (start, stop) in enumerate(self._slices):
                own = slice(max(start - first, 0), max(stop - first, 0))
                np.dot(low[own], rows[line], out=blocks[own])
            parts.append(np.vecdot(high[:, None], blocks.reshape(len(low), -1, high.shape[1])))
        return np.concatenate(parts).T.reshape(3, -1, len(turns))


def _powers(turns: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """z^(j + ½) and z^(−mB) as rows, for z = exp(2πi turns) and k = mB + j, with B near √size.

    They turn the series into a matrix product. Repeated products are faster than exponentials,
    and here more accurate: the error of z only moves t, whereas the errors of large angles would
    be independent, and would not cancel.
    """
    block = math.gcd(size, block_size(size))
    root = np.exp(turns * (1j * math.pi))
    low = np.empty((block, len(turns)), root.dtype)
    low[0], low[1:] = root, root * root
    np.multiply.accumulate(low, out=low)
    high = np.empty((size // block, len(turns)), root.dtype)
    high[0], high[1:] = 1, (low[-1] * root).conj()
    return low.T, np.multiply.accumulate(high, out=high).T


def block_size(size: int) -> int:
    """A power of two near √size. The series is fastest if it divides the number of terms."""
    return 1 << (size.bit_length() - 1) // 2


def _real_point(decay: float) -> float:
    """σP: as near aP as leaves the bound on the alias negligible."""
    return 0.7 * (decay - 33.87)


def _norm(x: np.ndarray) -> np.ndarray:
    """The Euclidean norm of the last axis, safe from overflow and underflow."""
    peak = x.max(-1) + 1e-307
    x = x * (1 / peak)[..., None]
    return peak * np.sqrt(np.vecdot(x, x))


class _Plan(NamedTuple):
    nodes: np.ndarray
    weights: np.ndarray
    k: np.ndarray
    early: tuple[np.ndarray, np.ndarray]


def _plan(size: int, lift: float) -> _Plan:
    """All that depends on neither F nor t. Large plans are not worth their memory."""
    return (_make_plan if size < 10**5 else _make_plan.__wrapped__)(size, lift)


@functools.lru_cache(maxsize=16)
def _make_plan(size: int, lift: float) -> _Plan:
    k, decay = np.arange(size) + 0.5, _DECAY * lift
    nodes = np.concatenate([decay + 2j * math.pi * k, decay + _CLUSTER, [_real_point(decay)]])

    # The cut-off, and two windows on its slope, scaled so that a jump J has ripple J/π.
    # The ripples of two jumps can cancel under one window, but not under both.
    flat = round(FLAT * size)
    slope = np.pad(np.kaiser(size - flat, _KAISER), (flat, 0))
    slope /= slope.sum()
    middle = slope @ k
    tilt = (k - middle) / math.sqrt(slope @ (k - middle) ** 2)
    weights = np.array([slope[::-1].cumsum()[::-1], middle * slope, middle * slope * tilt / 2])
    low, high = (x.T.astype(complex) for x in _powers(_BEFORE_ZERO / np.longdouble(size), size))
    return _Plan(nodes, weights + 0j, k[1:], (low, high))
