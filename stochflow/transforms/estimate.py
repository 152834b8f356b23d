"""A value with an error bar."""

import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from stochflow.errors import InputError


@attrs.frozen(eq=False, init=False, repr=False)
class Estimate:
    """`value` and its absolute `error`, as arrays of one shape. The truth is within the error."""

    value: np.ndarray
    error: np.ndarray

    def __init__(self, value: ArrayLike, error: ArrayLike = 0.0) -> None:
        value = np.asarray(value) + 0.0
        error = np.full(value.shape, error, dtype=float)
        if not (error >= 0).all():
            raise InputError(f"an error bar must be zero or positive, got {error}")
        self.__attrs_init__(np.asarray(value), error)

    def covers(self, truth: ArrayLike) -> np.ndarray:
        """Where `truth` lies inside the error bar."""
        return abs(self.value - np.asarray(truth)) <= self.error

    def meets(self, rtol: float) -> np.ndarray:
        """Where the relative error is at most `rtol`."""
        return self.error <= rtol * abs(self.value)

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(self.value[index], self.error[index])

    def __float__(self) -> float:
        return float(self.value.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype=dtype, copy=copy)

    def __str__(self) -> str:
        texts = np.vectorize(_with_error, otypes=[object])(self.value, self.error)
        return np.array2string(texts, separator=", ", formatter={"all": str})

    def __repr__(self) -> str:
        return f"Estimate({self})"


def _with_error(value: complex, error: float) -> str:
    """The value down to the error's second digit, and the error rounded up to two digits."""
    if not 1e-300 < error < math.inf or not np.isfinite(value):
        return f"{value:.10g} ± {error:.2g}"
    last = math.floor(math.log10(error)) - 1
    digits = math.floor(math.log10(abs(value) or error)) - last + 1
    return (
        f"{value:.{min(max(digits, 2), 15)}g} ± {math.ceil(error / 10**last - 1e-9) * 10**last:.2g}"
    )
