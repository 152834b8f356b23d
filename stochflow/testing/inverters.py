"""The contract check of a Laplace inverter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stochflow.errors import StochflowError
from stochflow.transforms import Estimate, Inverter
from stochflow.transforms.base import Transform


class _Case(NamedTuple):
    name: str
    transform: Transform
    original: Callable[[np.ndarray], np.ndarray]
    times: list[float]
    abscissa: float = 0.0


_RATES = np.arange(6.0).reshape(2, 3) / 10

# These must be answered, to 5% or better.
_EASY = [
    _Case("1/(s + 1)", lambda s: 1 / (s + 1), lambda t: np.exp(-t), [2, 0.5, 1, 0.5]),
    _Case("1/√s", lambda s: s**-0.5, lambda t: (np.pi * t) ** -0.5, [1e-6, 1, 1e6]),
    _Case("1/(s − 2) with abscissa 2", lambda s: 1 / (s - 2), lambda t: np.exp(2 * t), [1, 9], 2),
    _Case(
        "values of shape (2, 3)",
        lambda s: 1 / (s[..., None, None] + _RATES),
        lambda t: np.exp(-t[:, None, None] * _RATES),
        [1, 2],
    ),
]

# These may be refused, or get a wide error bar.
_HARD = [
    _Case("1/(s + 1) far out", lambda s: 1 / (s + 1), lambda t: np.exp(-t), [10, 30, 100]),
    _Case("1/(s² + 1)", lambda s: 1 / (s * s + 1), np.sin, [5, 50, 500]),
    _Case("exp(−s)/s", lambda s: np.exp(-s) / s, lambda t: 1.0 * (t > 1), [0.5, 0.99, 1.01, 3]),
    _Case("1/(s − i)", lambda s: 1 / (s - 1j), lambda t: np.exp(1j * t), [1, 2]),
]


def check(inverter: Inverter) -> None:
    """Raise `AssertionError` unless shapes, error bars and `needs_left_half_plane` are right."""
    for case in _EASY:
        found = _run(inverter, case)
        _require(
            bool(found.meets(0.05).all()), inverter, case, f"gives {found}, which is not within 5%"
        )
    for case in _HARD:
        try:
            _run(inverter, case)
        except StochflowError:
            continue


def _run(inverter: Inverter, case: _Case) -> Estimate:
    t, leftmost = np.array(case.times, dtype=float), []

    def watched(s: np.ndarray) -> np.ndarray:
        leftmost.append(np.real(s).min())
        return case.transform(s)

    with np.errstate(all="ignore"):
        found = inverter.invert(watched, t.copy(), abscissa=case.abscissa, rtol=1e-6)
    truth = case.original(t)
    _require(isinstance(found, Estimate), inverter, case, f"returns {found!r}, not an Estimate")
    _require(
        found.value.shape == truth.shape,
        inverter,
        case,
        f"returns the shape {found.value.shape}, not t.shape + V = {truth.shape}",
    )
    _require(
        inverter.needs_left_half_plane or min(leftmost, default=np.inf) > case.abscissa,
        inverter,
        case,
        "evaluates the transform left of the abscissa; set needs_left_half_plane = True",
    )
    covered = abs(found.value - truth) <= found.error + 4e-16 * abs(truth)
    at = np.unravel_index(covered.argmin(), covered.shape)
    _require(
        bool(covered.all()),
        inverter,
        case,
        f"has a false error bar at t = {t[at[0]]:g}: it gives {found[at]}, "
        f"but the truth is {truth[at]:.10g}",
    )
    return found


def _require(holds: bool, inverter: Inverter, case: _Case, fault: str) -> None:
    if not holds:
        raise AssertionError(f"for {case.name}, {type(inverter).__name__} {fault}")
