"""The Fourier series of f on a vertical line, and what it reveals of its own error.

With period P and nodes s_k = a + 2πi(k + ½)/P,

    f(t) − exp(−aP) f(t + P) + … = (2/P) Re Σ_k F(s_k) exp(s_k t).

Weights that fall smoothly from 1 to 0 cut the sum off. That blurs f over a short stretch round
t, so the sum converges exponentially wherever f is smooth, whatever f does elsewhere. Times of
similar size share one line, and so share all evaluations of F.
"""

import functools
import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from stochflow_laplace.sampling import EPS

FLAT = 0.35
"""The share of the terms that carry full weight."""

_DECAY = 41.23  # aP, so that the alias is 1e-18 f(t + P). Not round, lest a node fall on s = 0.
_KAISER = 39.0  # Side lobes below rounding error.
# Times just out of reach of the blur round t = 0, in units of P / terms.
_BEFORE_ZERO = -_KAISER / (math.pi * (1 - FLAT)) * np.array([1.01, 1.09, 1.2, 1.33, 1.47, 1.62])
# Twelve close points, less a polynomial through them, leave the noise of F. They are unevenly
# spaced, because the rounding errors of even steps can line up.
_UNEVEN = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37]) - 4
_CLUSTER = _UNEVEN * (4e-3 + 3e-3j) + 1j * math.pi
_RESIDUAL = np.linalg.qr(np.vander(_UNEVEN, 6), "complete")[0][:, 6:] + 0j
_EXTRA = len(_CLUSTER) + 1  # Nodes after those of the series: the cluster and one real point.
_TILE = 2**18  # Times are taken in tiles of about this many partial sums, to stay in the cache.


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

    def leaks(self) -> np.ndarray:
        """Where the sum before time zero is far more than noise."""
        return self.leak > 1e3 * self.noise


class Lines:
    """Lines for decreasing times `t`, of which each serves the next `counts` times.

    Each line has period `span` × its entry of `tops`. A longer span gives less rounding error
    for a decaying f, and a larger `lift` moves the line to the right, which suits a rising one.
    """

    def __init__(
        self, t: np.ndarray, tops: np.ndarray, counts: np.ndarray, span: float, lift: float
    ) -> None:
        self.t, self.tops, self.counts, self.span, self.lift = t, tops, counts, span, lift
        self._rates = 1 / (span * tops)

    @classmethod
    def covering(cls, t: np.ndarray, ratio: float, span: float, lift: float) -> "Lines":
        """One line for each band of times within a factor `ratio`. Its top is the largest."""
        logs = np.log(t)
        counts = np.bincount(((logs[0] - logs) * (1 / math.log(ratio))).astype(int))
        counts = counts[counts.nonzero()]
        return cls(t, t[np.add.accumulate(counts) - counts], counts, span, lift)

    def only(self, keep: np.ndarray) -> "Lines":
        """The same lines for some of the times."""
        counts = np.bincount(self.index()[keep], minlength=len(self.tops))
        used = counts > 0
        return Lines(self.t[keep], self.tops[used], counts[used], self.span, self.lift)

    def doubled(self) -> "Lines":
        """Lines in the same places, with twice the period."""
        return Lines(self.t, self.tops, self.counts, 2 * self.span, 2 * self.lift)

    def index(self) -> np.ndarray:
        """The line of each time."""
        return np.arange(len(self.tops)).repeat(self.counts)

    def nodes(self, size: int) -> np.ndarray:
        """`[lines, n]`: `size` terms, a cluster that shows the noise, and one real point."""
        return _plan(size, self.lift).nodes * self._rates[:, None]

    def sum(self, values: np.ndarray) -> Sums:
        """The series from F at the nodes, `[V, lines, n]`."""
        size, decay = values.shape[-1] - _EXTRA, _DECAY * self.lift
        plan, terms = _plan(size, self.lift), values[..., :size]
        weighted = terms.swapaxes(0, 1)[:, None] * plan.weights[:, None]
        rate = self._rates.repeat(self.counts)
        turns = self.t * rate
        gain = np.exp(decay * turns) * (2 * rate)
        sums = self._at(weighted, turns)
        ripples = abs(sums[1:])

        # Before time zero the sum should vanish, and its ripple is pure noise.
        low, high = plan.early
        blocks = weighted.reshape(-1, len(low)) @ low
        early = np.vecdot(high.T, blocks.reshape(*weighted.shape[:-1], *high.shape).mT)
        early[:, 0] = 4 * early[:, 0].real
        leak, noise, _ = abs(early).max(-1).transpose(1, 2, 0)

        # Rounding of F itself, and of its argument, which counts for |s F'(s)|.
        magnitude = abs(values)
        head = magnitude[..., :8].max(-1) + 1e-307
        spread = 4 * magnitude[..., 1:size] + plan.k * abs(terms[..., 1:] - terms[..., :-1])
        scatter = abs((values[..., size:-1] - values[..., size, None]) @ _RESIDUAL).max(-1)
        # Scatter beyond rounding means cancellation in F, whose errors add up along the line.
        relative = np.maximum(8 * scatter / head - 16 * EPS, 1.5 * EPS)
        noise = noise + relative * _norm(spread) + 1e-306

        # Late values of f show before time zero, and in F at a real point σ < a, through
        # f(u) ≤ σ F(σ) exp(σu). That holds for a rising f; an oscillating one needs a margin.
        real, sigma = magnitude[..., -1], _real_point(decay)
        centre = np.log(real / head + 1e-300) / (decay - sigma)  # Of the weight of f, in periods.
        plainly_late, wrap = centre > 0.5, sigma * math.exp(1.25 * sigma - decay)
        bound = real * np.where(plainly_late, size * wrap, 10 * wrap) * self._rates

        by_line = [noise, leak, np.where(plainly_late, 0.0, leak), bound, centre]
        by_time = np.array(by_line).repeat(self.counts, -1)
        noise, leak, unexplained = by_time[:3] * gain
        return Sums(
            value=sums[0].real * gain,
            ripple=np.maximum(ripples[0], ripples[1]) * gain,
            noise=noise,
            alias=leak + by_time[3],
            leak=unexplained,
            late=by_time[4] > turns,
        )

    def _at(self, weighted: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Σ_k weighted_k exp(2πi(k + ½) turns), each time on its line: `[3, V, T]`."""
        components, size = weighted.shape[2:]
        edges = list(pairwise(accumulate(self.counts.tolist(), initial=0)))
        tile = max(_TILE // (components * math.isqrt(size)), 1)
        sums = np.empty((len(turns), 3 * components, 1), complex)
        for first in range(0, len(turns), tile):
            low, high = _powers(turns[first : first + tile], size)
            rows = weighted.reshape(len(weighted), -1, low.shape[1]).mT
            blocks = np.empty((len(low), rows.shape[-1]), complex)
            for line, (start, stop) in enumerate(edges):
                own = slice(max(start - first, 0), max(stop - first, 0))
                np.matmul(low[own], rows[line], out=blocks[own])
            by_sum = blocks.reshape(len(low), -1, high.shape[1])
            np.matmul(by_sum, high[..., None], out=sums[first : first + tile])
        return sums.T.reshape(3, components, -1)


def _powers(turns: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """z^j and z^(mB + ½) as rows, for z = exp(2πi turns) and k = mB + j, with B near √size.

    They turn the series into a matrix product. Products are faster than exponentials, and here
    more accurate: the error of z only moves t, whereas the errors of large angles would be
    independent, and would not cancel.
    """
    block = math.gcd(size, block_size(size))
    root = np.exp(turns * (1j * math.pi))
    low, step = _geometric(1, root * root, block)
    return low.T, _geometric(root, step, size // block)[0].T


def _geometric(
    first: np.ndarray | int, ratio: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`first` × ratio^j for j < `count`, by doubling; and ratio^count, for a power of two."""
    rows, done = np.empty((count, len(ratio)), ratio.dtype), 1
    rows[0] = first
    while done < count:
        new = rows[done : 2 * done]
        np.multiply(rows[: len(new)], ratio, out=new)
        ratio, done = ratio * ratio, 2 * done
    return rows, ratio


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
    nodes: np.ndarray  # For a period of 1.
    weights: np.ndarray  # `[3, size]`: the cut-off, and the two windows of the ripple.
    k: np.ndarray  # k + ½, from the second term on.
    early: tuple[np.ndarray, np.ndarray]  # `_powers` before time zero, conjugated for `vecdot`.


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
    return _Plan(nodes, weights + 0j, k[1:], (low, high.conj()))
