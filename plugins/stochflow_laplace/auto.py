"""The default inverter: a Fourier series that is refined until its error is known."""

import math
from typing import NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate, Inverter, Transform
from stochflow.validation import positive, whole
from stochflow_laplace.arrays import some
from stochflow_laplace.probe import Probe
from stochflow_laplace.sampling import Samples
from stochflow_laplace.series import FLAT, Lines, Sums, block_size

_FIRST = 320  # Terms that resolve a smooth f at times down to a sixteenth of the period.
_SCAN = 11_000.0  # ωt up to which a rough transform is summed in full: 20,480 terms.
_NEAR_JUMP = 81_920  # Terms after which a time counts as lying on a jump or a kink.
_ENTRIES = 2**23  # Terms times components on one line, which bounds the memory.


class AbscissaError(InputError):
    """The transform is not analytic to the right of the given abscissa."""


class _Found(NamedTuple):
    """A result as `[V, T]`, and where another line could improve it."""

    value: np.ndarray
    error: np.ndarray
    floor: np.ndarray  # The part of the error that more terms would not lower.
    late: np.ndarray

    def missed(self, rtol: float) -> np.ndarray:
        return self.error > rtol * abs(self.value)


def _frequency(value: float | None) -> float | None:
    return None if value is None else positive("frequency", value, or_zero=True)


def _max_terms(value: int) -> int:
    return whole("max_terms", value, least=_FIRST)


@attrs.frozen(kw_only=True)
class Auto(Inverter):
    """Sums the Bromwich integral as a smoothly cut Fourier series, right of the abscissa.

    It first probes F for oscillation and for growth faster than exp(abscissa t), and runs the
    series past every frequency that it finds. If you know the highest angular `frequency` of f,
    the series runs past that instead. Refinement stops at `max_terms` terms; an oscillation
    that needs more gets an infinite error.
    """

    frequency: float | None = attrs.field(default=None, converter=_frequency)
    max_terms: int = attrs.field(default=2**21, converter=_max_terms)

    @np.errstate(all="ignore")
    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        order, sample = (-t).argsort(), Samples(transform, abscissa)
        found, back = self._invert(sample, t[order], rtol), order.argsort()
        return sample.restore(t, found.value.take(back, -1), found.error.take(back, -1))

    def _invert(self, sample: Samples, t: np.ndarray, rtol: float) -> _Found:
        lines, probe = Lines.covering(t, ratio=4, span=4, lift=1), Probe(t[-1], t[0])
        nodes = lines.nodes(_FIRST)
        both = sample(np.concatenate([nodes, probe.nodes], axis=None))
        values = both[:, : nodes.size].reshape(-1, *nodes.shape)
        sample.require_finite(nodes, values)
        on_axis = values[..., -1]  # F is real there only if f is.
        if not sample.is_complex and some(abs(on_axis.imag) > 1e-14 * abs(on_axis.real)):
            sample.is_complex = True
            return self._invert(sample, t, rtol)

        frequency = np.full(len(t), self.frequency or 0.0)
        if probe.read(both[:, nodes.size :].reshape(-1, *probe.nodes.shape)):
            if not values.imag.any() and some(values[..., 1]):
                raise InputError(
                    "the transform returns real values for complex s, so it cannot be analytic; "
                    "if it holds only for real s, use method='stehfest'"
                )
            if distance := probe.growth(sample):
                raise _singular(sample, f"within about {distance:.2g} of it")
            if self.frequency is None:
                frequency = probe.frequencies(sample, lines.tops, _SCAN).repeat(lines.counts)
        found = self._refine(sample, lines, frequency, rtol, lines.sum(values))
        if some(found.missed(rtol)):
            self._move_lines(sample, t, frequency, rtol, found)
        return found

    def _refine(
        self, sample: Samples, lines: Lines, frequency: np.ndarray, rtol: float, sums: Sums
    ) -> _Found:
        """Quadruple the terms until the series has passed `frequency`, and has converged."""
        size = _first_size(lines)
        # Many components lower the limit on terms, but never below the scan.
        most = min(self.max_terms, max(_ENTRIES // len(sums.value), _NEAR_JUMP // 4))
        most -= most % block_size(most)
        needed = frequency * lines.tops.repeat(lines.counts) * (lines.span / (2 * math.pi * FLAT))
        found, pending, before = None, np.arange(len(needed)), None
        while True:
            if some(sums.leaks()):
                _require_causal(sample, lines, size, sums)
            floor, blur = sums.noise + sums.alias, 3 * sums.ripple
            moving = blur > np.maximum(0.5 * rtol * abs(sums.value), 4 * floor)
            late = sums.late | (sums.alias > 10 * sums.noise)
            new, short = _Found(sums.value, blur + floor, floor, late), needed > size
            found = found or new
            if some(moving) or some(short):
                new.error[moving] += _slow_error(sums, before)[moving]
                new.error[:, short] = math.inf
            elif found is new:
                return found
            for old, part in zip(found, new, strict=True):
                old[:, pending] = part
            keep = np.where(short, needed <= most, moving.any(0) & (size < _NEAR_JUMP))
            if size >= most or not keep.any():
                return found
            lines, needed, pending = lines.only(keep), needed[keep], pending[keep]
            before, size = Sums(*(part[:, keep] for part in sums)), min(4 * size, most)
            sums = _sum(sample, lines, size, len(sums.value))

    def _move_lines(
        self, sample: Samples, t: np.ndarray, frequency: np.ndarray, rtol: float, found: _Found
    ) -> None:
        """Where rounding or the alias limits the accuracy, try other lines, and keep the best."""

        def improvable() -> np.ndarray:
            return found.missed(rtol) & (found.error <= 5 * found.floor)

        def attempt(wanted: np.ndarray, ratio: float, span: float, lift: float) -> np.ndarray:
            """Returns where the new line has helped, and f is still late."""
            keep, late = wanted.any(0), np.zeros_like(wanted)
            if keep.any():
                lines = Lines.covering(t[keep], ratio, span, lift)
                sums = lines.sum(sample(lines.nodes(_first_size(lines))))
                new = self._refine(sample, lines, frequency[keep], rtol, sums)
                better = new.error < found.error[:, keep]
                late[:, keep] = better & new.late
                for old, part in zip(found, new, strict=True):
                    old[:, keep] = np.where(better, part, old[:, keep])
            return late

        seen = abs(found.value) > found.error
        # Before a delay f is exactly zero, and no line would ever meet a relative tolerance.
        late = found.late & (seen | (frequency * t < _SCAN / 4))
        # A decaying f gets a longer period, and a rising one a line ever further right.
        attempt(improvable() & seen & ~found.late, ratio=4, span=16, lift=1)
        for lift in (2, 3, 5, 8, 13, 21):
            late = attempt(improvable() & late, ratio=1 + 1 / lift, span=4, lift=lift)


def _first_size(lines: Lines) -> int:
    """A longer period needs more terms to reach the same frequency."""
    return _FIRST * round(lines.span / 4)


def _sum(sample: Samples, lines: Lines, size: int, components: int) -> Sums:
    """The series with `size` terms, a few lines at a time if they are long."""
    group = lines.index() // max(2**19 // (size * components), 1)
    parts = []
    for index in range(group[-1] + 1):
        few = lines.only(group == index)
        nodes = few.nodes(size)
        values = sample(nodes)
        sample.require_finite(nodes, values)
        parts.append(few.sum(values))
    return Sums(*(np.concatenate(part, -1) for part in zip(*parts, strict=True)))


def _slow_error(sums: Sums, before: Sums | None) -> np.ndarray:
    """What the ripple leaves out at a singular point of f, judged by its trend.

    A ripple that grows means a spike narrower than the series resolves, of unknown height. One
    that hardly falls means a jump, a cusp or a logarithm, whose value may go on drifting. The two
    edges of a narrow pulse can cancel in one ripple, so the one before counts too.
    """
    if before is None:
        return np.full(sums.value.shape, math.inf)
    trend = sums.ripple / before.ripple
    drift = np.where(trend > 0.55, 20 * abs(sums.value - before.value), 0)
    hidden = np.where(trend > 0.01, 2 * np.maximum(before.ripple - sums.ripple, 0), 0)
    return np.where(trend > 1.1, math.inf, drift + hidden)


def _require_causal(sample: Samples, lines: Lines, size: int, sums: Sums) -> None:
    """Refuse a sum that does not vanish before time zero.

    Late values of f wrap round to that place too, but they change with the period.
    """
    keep = np.any(sums.leaks(), 0)
    again = _sum(sample, lines.only(keep).doubled(), 2 * size, len(sums.value))
    leak = sums.leak[:, keep]
    if some((abs(again.leak - leak) < 0.2 * leak) & again.leaks()):
        raise _singular(sample, "or its values there are not those of an analytic function")


def _singular(sample: Samples, detail: str) -> InputError:
    return AbscissaError(
        f"the transform has a singularity to the right of abscissa = {sample.abscissa:g}, "
        f"{detail}. Set abscissa to the largest real part of any singularity"
    )
