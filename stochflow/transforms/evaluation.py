"""What users pass, brought to the contract of an inverter: transforms, times and tolerances."""

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import AccuracyWarning, InputError
from stochflow.transforms.estimate import Estimate


class Vectorised:
    """A user's F(s) as a map from complex arrays of shape `S` to arrays of shape `S + V`.

    F may take a 1-D NumPy array, a 1-D torch tensor or one number. The first call finds out
    which. A point at which F overflows gives NaN, and the inverter judges whether it matters.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise InputError(
                f"the transform must be a function of s, such as lambda s: 1 / (s + 1), "
                f"got {function!r}"
            )
        self._function = function
        self._way: Callable[[np.ndarray], np.ndarray] | None = None

    @np.errstate(all="ignore")
    def __call__(self, s: np.ndarray) -> np.ndarray:
        values = (self._way or self._first)(s.ravel())
        return values.reshape(s.shape + values.shape[1:])

    def _first(self, s: np.ndarray) -> np.ndarray:
        ways = [self._on_array, self._on_each_number]
        if "torch" in sys.modules:  # Whoever wrote F with torch has imported it.
            ways = [self._on_array, self._on_tensor, self._on_each_number, self._on_each_tensor]
        failures = []
        for way in ways:
            try:
                values = way(s)
            except Exception as error:
                failures.append(error)
            else:
                self._way = way
                return values
        cause = failures[ways.index(self._on_each_number)]
        hint = "; if it takes only real s, use method='stehfest'"
        raise InputError(
            f"the transform failed on an array of s, and on one number with "
            f"{type(cause).__name__}: {cause}{hint if isinstance(cause, TypeError) else ''}"
        ) from cause

    def _on_array(self, s: np.ndarray) -> np.ndarray:
        return _points_first(self._function(s.copy()), len(s))

    def _on_tensor(self, s: np.ndarray) -> np.ndarray:
        return _points_first(self._function(sys.modules["torch"].tensor(s)), len(s))

    def _on_each_number(self, s: np.ndarray) -> np.ndarray:
        return self._each((s if s.imag.any() else s.real).tolist())

    def _on_each_tensor(self, s: np.ndarray) -> np.ndarray:
        return self._each(sys.modules["torch"].tensor(s))

    def _each(self, points: Any) -> np.ndarray:
        found = {}
        for index, point in enumerate(points):
            try:
                found[index] = _numbers(self._function(point))
            except (ArithmeticError, ValueError):
                if index == len(points) - 1 and not found:
                    raise
        known = np.array(list(found.values()))
        values = np.full((len(points), *known.shape[1:]), complex(math.nan))
        values[list(found)] = known
        return values


def _numbers(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.numpy(force=True)
    elif hasattr(value, "rows"):  # An mpmath matrix.
        value = value.tolist()
    elif value is None:
        raise InputError("it returned None")
    return np.asarray(value, dtype=complex)


def _points_first(value: Any, count: int) -> np.ndarray:
    """Accepts `[count, ...]`, and `[..., count]` as `np.array([F1(s), F2(s)])` gives."""
    values = _numbers(value)
    if values.shape[:1] == (count,):
        return values
    if values.shape[-1:] == (count,):
        return np.moveaxis(values, -1, 0)
    raise InputError(f"{count} points gave values of shape {values.shape}")


def real_array(name: str, value: ArrayLike) -> np.ndarray:
    """`value` as an array of finite floats."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "iufO":
            raise TypeError(array.dtype)
        array = array.astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a real number or an array of them, got {value!r}"
        ) from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    return array


def require_times(t: np.ndarray) -> None:
    """Refuse times at which a transform cannot be inverted."""
    if not 1e-290 <= t.min() <= t.max() <= 1e290:
        raise InputError(
            f"t must be positive (from 1e-290 to 1e290), got "
            f"{t.min() if t.min() < 1e-290 else t.max():g}: a transform determines its original "
            "only for t > 0. For the limit at zero, take a small t"
        )


def warn_if_missed(
    found: Estimate, name: str, at: np.ndarray, rtol: float, atol: float, stacklevel: int
) -> None:
    """Say at which of the points `at` the error is above both `atol` and `rtol` × the value."""
    missed = ~(found.error <= np.maximum(rtol * abs(found.value), atol)) | np.isinf(found.error)
    if np.count_nonzero(missed):
        first = tuple(np.argwhere(missed)[0])
        warnings.warn(
            f"rtol = {rtol:g} was missed for {missed.sum()} of {missed.size} values, first at "
            f"{name} = {at[first[: at.ndim]]:g}: {found[first]}. The error bars say what was "
            "reached. Usual causes: a value near zero (for a far tail, set abscissa to the "
            "rightmost singularity), a jump nearby, or oscillation too fast to follow",
            AccuracyWarning,
            stacklevel=stacklevel + 1,
        )
