"""Turns users' arguments into arrays, or says what is wrong with them."""

from typing import Any

import numpy as np

from stochflow.errors import InputError

MAX_DIMENSION = 2000


def real_array(name: str, value: Any) -> np.ndarray:
    """A read-only float64 copy of `value`, all of it finite."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"the rows of {name} must all have the same length") from error
    if array.dtype.kind not in "fiu":
        entries = np.array(value, dtype=object).flat
        culprit = next((x for x in entries if type(x) not in (int, float)), value)
        raise InputError(f"{name} must hold real numbers, got {culprit!r}")
    array = array.astype(float)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    array.flags.writeable = False
    return array


def switch(name: str, value: Any) -> bool:
    """`value` as a bool. Text is refused, since "no" would count as true."""
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, got {value!r}")
    return bool(value)


def require_solvable(method: str, Sigma: np.ndarray, limit: int) -> None:
    """Refuse a model past a BAR solver's `limit` on d, or one with a noiseless coordinate."""
    if len(Sigma) > limit:
        raise InputError(
            f"{method!r} takes at most {limit} coordinates, got {len(Sigma)}; use the method 'auto'"
        )
    for j in np.flatnonzero(np.diag(Sigma) == 0)[:1]:
        raise InputError(
            f"{method!r} needs noise in every coordinate, but Sigma[{j}][{j}] = 0; "
            "use the method 'simulation'"
        )


def drift_vector(value: Any) -> np.ndarray:
    """μ, of shape `[d]`."""
    mu = np.atleast_1d(real_array("mu", value))
    if mu.ndim != 1 or not mu.size:
        raise InputError(f"mu must be a list with one drift per coordinate, got shape {mu.shape}")
    if mu.size > MAX_DIMENSION:
        raise InputError(f"mu has {mu.size} coordinates, above the limit of {MAX_DIMENSION}")
    return mu


def square_matrix(name: str, value: Any, d: int) -> np.ndarray:
    """A `[d, d]` matrix. In one dimension a number will do."""
    matrix = real_array(name, value)
    if matrix.shape != (d, d) and not matrix.size == d == 1:
        raise InputError(
            f"mu has {d} entries, so {name} must be a {d} × {d} matrix, given as a list of rows; "
            f"got shape {matrix.shape}"
        )
    return matrix.reshape(d, d)


def covariance_matrix(value: Any, d: int) -> np.ndarray:
    """Σ, symmetric and positive semidefinite up to a rounding that is free of units."""
    Sigma = square_matrix("Sigma", value, d)
    variances = np.diag(Sigma)
    if variances[j := int(variances.argmin())] < 0:
        raise InputError(f"Sigma is not a covariance: the variance Sigma[{j}][{j}] is negative")
    size = np.sqrt(np.outer(variances, variances))
    for j, k in np.argwhere(abs(Sigma - Sigma.T) > 1e-9 * size)[:1]:
        raise InputError(
            f"Sigma is not a covariance: Sigma[{j}][{k}] = {Sigma[j, k]:.12g} differs from "
            f"Sigma[{k}][{j}] = {Sigma[k, j]:.12g}; make it symmetric"
        )
    for j, k in np.argwhere(abs(Sigma) > (1 + 1e-9) * size)[:1]:
        raise InputError(
            f"Sigma is not a covariance: Sigma[{j}][{k}] = {Sigma[j, k]:.6g} exceeds in size "
            f"√(Sigma[{j}][{j}] Sigma[{k}][{k}]) = {size[j, k]:.6g}"
        )
    lowest = np.linalg.eigvalsh(Sigma / np.where(size > 0, size, 1))[0]
    if lowest < -1e-9 * d:
        raise InputError(
            f"Sigma is not a covariance: its correlation matrix has the eigenvalue {lowest:.3g}, "
            "and none may be negative; weaken the correlations"
        )
    return real_array("Sigma", (Sigma + Sigma.T) / 2)


def weight_vector(weights: Any, d: int) -> np.ndarray:
    """The weights w ≥ 0 of a sum w·Z, which default to ones."""
    w = np.ones(d) if weights is None else np.atleast_1d(real_array("weights", weights))
    if w.shape != (d,):
        raise InputError(f"weights must have one entry per coordinate, {d}; got shape {w.shape}")
    if w.min() < 0 or not w.any():
        raise InputError(f"weights must be zero or positive, and not all zero; got {w.tolist()}")
    return w


def multiple_of(aim: np.ndarray, weights: Any) -> float | None:
    """The factor that turns the weights `aim` into `weights`, if there is one."""
    w = weight_vector(weights, len(aim))
    size = float(w.sum() / aim.sum())
    return size if np.allclose(w, size * aim, rtol=1e-9, atol=0) else None


def thresholds(t: Any) -> np.ndarray:
    """The points t ≥ 0 of a tail."""
    t = real_array("t", t)
    if (t < 0).any():
        raise InputError(f"the threshold of a tail must be zero or positive, got {t.min():g}")
    return t


def levels(q: Any) -> np.ndarray:
    """The levels 0 < q < 1 of a quantile."""
    q = real_array("q", q)
    for level in q[(q <= 0) | (q >= 1)][:1]:
        raise InputError(f"a quantile's level lies between 0 and 1, as in 0.99; got {level:g}")
    return q


def transform_points(theta: Any, d: int) -> np.ndarray:
    """Complex points of shape `[..., d]` with Re θ ≥ 0."""
    try:
        theta = np.asarray(theta, dtype=complex)
    except (TypeError, ValueError) as error:
        raise InputError(f"theta must be an array of numbers, got {theta!r}") from error
    if theta.shape[-1:] != (d,):
        raise InputError(f"the last axis of theta must have length {d}, got shape {theta.shape}")
    for value in theta[~np.isfinite(theta) | (theta.real < 0)][:1]:
        raise InputError(f"theta must be finite, with real parts of zero or more; got {value}")
    return theta
