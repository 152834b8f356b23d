"""Inversion from values on the real axis alone."""

import functools
import math

import attrs
import numpy as np

from stochflow.transforms import Estimate, Inverter
from stochflow.transforms.base import Transform
from stochflow_laplace.auto import AbscissaError, Auto
from stochflow_laplace.rule import judged
from stochflow_laplace.sampling import Samples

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
        auto = Auto(frequency=self.frequency)
        found = _from_real_axis(Samples(transform, abscissa), t)
        try:
            check = auto.invert(transform, t, abscissa=abscissa, rtol=rtol)
        except AbscissaError:
            raise
        except Exception:  # However F declines a complex s.
            return found
        return judged(found.value, check)


def _from_real_axis(sample: Samples, t: np.ndarray) -> Estimate:
    """The formula, with an error from the disagreement of four orders.

    Once f has oscillated, jumped or grown, all orders agree on a wrong value. They disagreed when
    it began, so earlier times count too, back to t / 10⁹.
    """
    times = t[:, None] * _EARLIER
    nodes = math.log(2) * np.arange(1, 17) / times[..., None] + 0j
    with np.errstate(all="ignore"):
        values = sample(nodes)
        sample.require_finite(nodes[:, 0], values[:, :, 0])
        values = values if values.imag.any() else values.real
        orders = values @ _weights() / times[..., None]
        value = orders[..., 0]
        noise = 2e-15 * (abs(values) @ abs(_weights()[:, 0])) / times
        gap = abs(orders - value[..., None]).max(-1)
        # A power of t has the same relative gap at all times, and no event to remember.
        event = np.where(gap > 10 * noise + 3e-3 * abs(value), gap, 0).max(-1)
        error = 2 * gap[..., :3].max(-1) + noise[..., 0] + 30 * event
        error[event > 0.01 * np.fmax.reduce(abs(value), -1)] = math.inf
        return sample.restore(t, value[..., 0], error)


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
