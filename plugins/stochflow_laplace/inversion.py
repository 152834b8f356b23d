"""The function that users call."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import InputError
from stochflow.registry import Registry, installed, instance
from stochflow.transforms import (
    Estimate,
    Inverter,
    Vectorised,
    real_array,
    require_times,
    warn_if_missed,
)
from stochflow.validation import finite, positive


def invert(
    transform: Callable[[Any], Any],
    t: ArrayLike,
    method: str | Inverter = "auto",
    abscissa: float = 0.0,
    *,
    rtol: float = 1e-7,
    atol: float = 0.0,
    frequency: float | None = None,
) -> Estimate:
    """f(t) from its Laplace transform F(s) = ∫ exp(−st) f(t) dt, with an error bar.

    `transform` may be written with NumPy, torch or scalar functions, and may have values of any
    shape `V`; the result has shape `t.shape + V`. No singularity may lie right of `abscissa`.
    Setting it to the rightmost one gives far tails to relative accuracy. `frequency` is the
    highest angular frequency of f, and replaces the search for it. An error above both `atol`
    and `rtol` × |f| brings an `AccuracyWarning`.
    """
    named = isinstance(method, str)
    inverter: Any = _named(installed(), method) if named else instance("inverter", method)
    function = Vectorised(transform)
    rtol, atol = positive("rtol", rtol), positive("atol", atol, or_zero=True)
    abscissa, times = finite("abscissa", abscissa), real_array("t", t)
    if frequency is not None:
        if not (attrs.has(type(inverter)) and hasattr(inverter, "frequency")):
            raise InputError(f"{type(inverter).__name__} takes no frequency; use method='auto'")
        inverter = attrs.evolve(inverter, frequency=frequency)
    if not times.size:
        return Estimate(np.empty(times.shape))
    require_times(times)
    found = inverter.invert(function, times.ravel(), abscissa=abscissa, rtol=rtol)
    if times.ndim != 1:
        shape = times.shape + found.value.shape[1:]
        found = Estimate(found.value.reshape(shape), found.error.reshape(shape))
    warn_if_missed(found, "t", times, rtol, atol, stacklevel=2)
    return found


@functools.lru_cache(maxsize=32)
def _named(registry: Registry, name: str) -> Inverter:
    """The look-up would otherwise take a tenth of a whole inversion."""
    return registry.load("inverter", name)()
