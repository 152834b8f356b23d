"""The default inverter: a Fourier series that is refined until its error is known."""

import math
from typing import NamedTuple

import attrs
import numpy as np

from stochflow.errors import InputError, positive, whole
from stochflow.transforms import Estimate, Inverter
from stochflow.transforms.base import Transform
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
    floor: np.ndarray
    late: np.ndarray


def _frequency(value: float | None) -> float | None:
    return None if value is None else positive("frequency", value, or_zero=True)


def _max_terms(value: int) -> int:
    return whole("max_terms", value, least=_FIRST)


@attrs.frozen(kw_only=True)
class Auto(Inverter):
    """Sums the Bromwich integral as a smoothly cut Fourier series, right of the abscissa.

    It first probes F for oscillation and for growth faster than exp(abscissa t), and runs the
    series past every frequency that it finds. If you know the highest angular `frequency` of f,
    the series runs past that instead. One line has at most `max_terms` terms; an oscillation
    that needs more gets an infinite error.
    """

    frequency: float | None = attrs.field(default=None, converter=_frequency)
    max_terms: int = attrs.field(default=2**21, converter=_max_terms)

    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        order = (-t).argsort()
        sample, times = Samples(transform, abscissa), t[order]
        with np.errstate(all="ignore"):
            found = self._invert(sample, times, rtol)
            value, error = np.empty((2, *found.value.shape))
            value[:, order], error[:, order] = found.value, found.error
            return sample.restore(t, value, error)

    def _invert(self, sample: Samples, t: np.ndarray, rtol: float) -> _Found:
        lines, probe = Lines(t, _tops(t, 4), span=4), Probe(t[-1], t[0])
        nodes = lines.nodes(_FIRST)
        both = sample(np.concatenate([nodes, probe.nodes], axis=None))
        values = both[:, : nodes.size].reshape(-1, *nodes.shape)
        sample.require_finite(nodes, values)
        on_axis = values[..., -1]
        if not sample.is_complex and (abs(on_axis.imag) > 1e-14 * abs(on_axis.real)).any():
            sample.is_complex = True
            return self._invert(sample, t, rtol)

        frequency = np.full(len(t), self.frequency or 0.0)
        if probe.read(both[:, nodes.size :].reshape(-1, *probe.nodes.shape)):
            if not values.imag.any() and values[..., 1].any():
                raise InputError(
                    "the transform returns real values for complex s, so it cannot be analytic; "
                    "if it holds only for real s, use method='stehfest'"
                )
            if distance := probe.growth(sample):
                raise _singular(sample, f"within about {distance:.2g} of it")
            if self.frequency is None:
                tops, band = np.unique(lines.top, return_inverse=True)
                frequency = probe.frequencies(sample, tops, _SCAN)[band]
        found = self._refine(sample, lines, frequency, rtol, lines.sum(values))
        if (found.error > rtol * abs(found.value)).any():
            self._move_lines(sample, t, frequency, rtol, found)
        return found

    def _refine(
        self, sample: Samples, lines: Lines, frequency: np.ndarray, rtol: float, sums: Sums
    ) -> _Found:
        """Quadruple the terms until the series has passed `frequency`, and has converged."""
        size = _FIRST * round(lines.span / 4)
        most = min(self.max_terms, max(_ENTRIES // len(sums.value), _NEAR_JUMP // 4))
        most -= most % block_size(most)
        needed = frequency * lines.top * (lines.span / (2 * math.pi * FLAT))
        found, pending, before = None, np.arange(len(needed)), None
        while True:
            if (sums.leak > 1e3 * sums.noise).any():
                _require_causal(sample, lines, size, sums)
            floor, blur = sums.noise + sums.alias, 3 * sums.ripple
            moving = blur > np.maximum(0.5 * rtol * abs(sums.value), 4 * floor)
            late = sums.late | (sums.alias > 10 * sums.noise)
            new, short = _Found(sums.value, blur + floor, floor, late), needed > size
            found = found or new
            if moving.any() or short.any():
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
            missed = found.error > rtol * abs(found.value)
            return missed & (found.error <= 5 * found.floor)

        def attempt(wanted: np.ndarray, ratio: float, span: float, lift: float) -> np.ndarray:
            """Returns where the new line has helped, and f is still late."""
            keep, late = wanted.any(0), np.zeros_like(wanted)
            if keep.any():
                lines = Lines(t[keep], _tops(t[keep], ratio), span, lift)
                nodes = lines.nodes(_FIRST * round(span / 4))
                new = self._refine(sample, lines, frequency[keep], rtol, lines.sum(sample(nodes)))
                better = new.error < found.error[:, keep]
                late[:, keep] = better & new.late
                for old, part in zip(found, new, strict=True):
                    old[:, keep] = np.where(better, part, old[:, keep])
            return late

        seen = abs(found.value) > found.error
        # Before a delay f is exactly zero, and no line would ever meet a relative tolerance.
        late = found.late & (seen | (frequency * t < _SCAN / 4))
        attempt(improvable() & seen & ~found.late, ratio=4, span=16, lift=1)
        for lift in (2, 3, 5, 8, 13, 21):
            late = attempt(improvable() & late, ratio=1 + 1 / lift, span=4, lift=lift)


def _tops(t: np.ndarray, ratio: float) -> np.ndarray:
    """For decreasing times, the largest time of each one's band. A band spans at most `ratio`."""
    logs = np.log(t)
    band = ((logs[0] - logs) * (1 / math.log(ratio))).astype(int)
    return t[band.searchsorted(band)]


def _sum(sample: Samples, lines: Lines, size: int, components: int) -> Sums:
    """The series with `size` terms, a few lines at a time if they are long."""
    group = np.unique(-lines.top, return_inverse=True)[1] // max(2**19 // (size * components), 1)
    parts = []
    for index in range(group[-1] + 1):
        some = lines.only(group == index)
        nodes = some.nodes(size)
        values = sample(nodes)
        sample.require_finite(nodes, values)
        parts.append(some.sum(values))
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
    keep = (sums.leak > 1e3 * sums.noise).any(0)
    doubled = Lines(lines.t[keep], lines.top[keep], 2 * lines.span, 2 * lines.lift)
    leak, again = sums.leak[:, keep], _sum(sample, doubled, 2 * size, len(sums.value))
    if ((abs(again.leak - leak) < 0.2 * leak) & (again.leak > 1e3 * again.noise)).any():
        raise _singular(sample, "or its values there are not those of an analytic function")


def _singular(sample: Samples, detail: str) -> InputError:
    return AbscissaError(
        f"the transform has a singularity to the right of abscissa = {sample.abscissa:g}, "
        f"{detail}. Set abscissa to the largest real part of any singularity"
    )
