"""A transform as the methods want it: measured from the abscissa, and with real originals."""

import math

import numpy as np

from stochflow.errors import InputError
from stochflow.transforms import Estimate, Transform

EPS = float(np.finfo(float).eps)

# A complex f is inverted as the real and imaginary parts of this multiple of it. Both then have
# the size of f, even if one part of f itself is only noise.
_TURN = complex(math.cos(0.7), math.sin(0.7))


class Samples:
    """G(s) = F(abscissa + s), the transform of exp(−abscissa t) f(t), as `S` → `[V, *S]`.

    With `is_complex` set, each component of f counts as two real ones.
    """

    def __init__(self, transform: Transform, abscissa: float, is_complex: bool = False) -> None:
        self.transform, self.abscissa, self.is_complex = transform, abscissa, is_complex
        self.shape: tuple[int, ...] = ()

    def __call__(self, s: np.ndarray) -> np.ndarray:
        points = s.ravel() + self.abscissa if self.abscissa else s.ravel()
        if not self.is_complex:
            return self._flat(points).reshape(-1, *s.shape)
        upper, lower = np.split(_TURN * self._flat(np.concatenate([points, points.conj()])), 2, -1)
        parts = np.concatenate([upper + lower.conj(), (upper - lower.conj()) * -1j]) / 2
        return parts.reshape(-1, *s.shape)

    def _flat(self, points: np.ndarray) -> np.ndarray:
        values = np.asarray(self.transform(points), dtype=complex)
        self.shape = values.shape[1:]
        return np.ascontiguousarray(values.reshape(len(points), -1).T)

    def require_finite(self, s: np.ndarray, values: np.ndarray, advice: str = "") -> None:
        """Refuse values that a result would depend on, if they are NaN or infinite."""
        if not np.isfinite(values.ravel().view(float)).all():
            first = tuple(np.argwhere(~np.isfinite(values))[0])
            raise InputError(
                f"the transform returned {'NaN' if np.isnan(values[first]) else 'infinity'} at "
                f"s = {s[first[1:]] + self.abscissa:.6g}. It must be finite right of abscissa = "
                f"{self.abscissa:g}: raise abscissa, or rewrite a formula that overflows{advice}"
            )

    def restore(self, t: np.ndarray, value: np.ndarray, error: np.ndarray) -> Estimate:
        """f with the shape `[T, *V]`, from the real components `[V, T]` of the original of G."""
        if self.is_complex:
            (x, y), error = np.split(value, 2), np.hypot(*np.split(error, 2))
            value = (x + 1j * y) / _TURN
            if (abs(value.imag) <= error).all():
                value, error = value.real, error + abs(value.imag)
        if self.abscissa:
            exponent = self.abscissa * t
            half = np.exp(exponent / 2)
            error = (error + abs(value) * (1 + abs(exponent)) * 5e-16) * half * half + 1e-307
            value = np.where(value == 0, 0, value * half * half)
        # Special functions err smoothly in their last digits, which no scatter reveals.
        error = error + 3e-13 * abs(value)
        error[~np.isfinite(value + error)] = math.inf
        return Estimate(value.T.reshape(len(t), *self.shape), error.T.reshape(len(t), *self.shape))
