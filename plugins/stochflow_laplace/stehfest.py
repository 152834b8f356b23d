"""Inversion from values on the real axis alone."""

import functools
import math

import attrs
import numpy as np

from stochflow.transforms import Estimate, Inverter, Transform
from stochflow_laplace.auto import AbscissaError, Auto
from stochflow_laplace.rule import blocks, judged, scaled
from stochflow_laplace.sampling import Samples

_NODES = math.log(2) * np.arange(1, 17)
_ORDERS = (8, 7, 6, 5)
_EARLIER = 2.0 ** (-0.5 * np.arange(61))


@attrs.frozen(kw_only=True)
class Stehfest(Inverter):
    """t f(t) ≈ log 2 Σ V_k F(k log 2 / t), for k up to 16: the Gaver–Stehfest formula (1970).

    Double precision leaves about five digits. The real axis hides oscillation and jumps, so the
    error bar comes from `Auto` if F also takes complex s, and else from the formula's own record.
    """

    frequency: float | None = None

    def invert(
        self, transform: Transform, t: np.ndarray, *, abscissa: float, rtol: float
    ) -> Estimate:
        auto, sample = Auto(frequency=self.frequency), Samples(transform, abscissa)
        with np.errstate(all="ignore"):
            # Real s comes first, since the first call settles how F is called.
            value = np.concatenate([_formula(sample, part) for part in blocks(t, len(_NODES))], -1)
            try:
                check = auto.invert(transform, t, abscissa=abscissa, rtol=rtol)
            except AbscissaError:
                raise
            except Exception:  # However F declines a complex s.
                parts = blocks(t, len(_NODES) * len(_EARLIER))
                error = np.concatenate([_own_error(sample, part) for part in parts], -1)
                return sample.restore(t, value, error)
            return judged(sample.restore(t, value, np.zeros(value.shape)).value, check)


def _formula(sample: Samples, t: np.ndarray) -> np.ndarray:
    values = sample(nodes := scaled(_NODES, t))
    sample.require_finite(nodes, values)
    return (values if values.imag.any() else values.real) @ _weights()[:, 0] / t


def _own_error(sample: Samples, t: np.ndarray) -> np.ndarray:
    """The formula's error, from the disagreement of four orders.

    Once f has oscillated, jumped or grown, all orders agree on a wrong value. They disagreed when
    it began, so earlier times count too, back to t / 10⁹.
    """
    times = t[:, None] * _EARLIER
    values = sample(_NODES / times[..., None] + 0j)
    values = values if values.imag.any() else values.real
    orders = values @ _weights() / times[..., None]
    value = orders[..., 0]
    noise = 2e-15 * (abs(values) @ abs(_weights()[:, 0])) / times
    gap = abs(orders - value[..., None]).max(-1)
    # A power of t has the same relative gap at all times, and no event to remember.
    event = np.where(gap > 10 * noise + 3e-3 * abs(value), gap, 0).max(-1)
    error = 2 * gap[..., :3].max(-1) + noise[..., 0] + 30 * event
    error[event > 0.01 * np.fmax.reduce(abs(value), -1)] = math.inf
    return error


@functools.cache
def _weights() -> np.ndarray:
    """log 2 V_k, `[16, orders]`."""

    def weight(k: int, n: int) -> float:
        total = sum(
            j ** (n + 1) * math.comb(n, j) * math.comb(2 * j, j) * math.comb(j, k - j)
            for j in range(1, min(k, n) + 1)
        )
        return (-1) ** (n + k) * total / math.factorial(n)

    return math.log(2) * np.array([[weight(k, n) for n in _ORDERS] for k in range(1, 17)])
