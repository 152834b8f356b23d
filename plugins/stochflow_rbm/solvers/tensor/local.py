"""The linear system for one core, with the rest of the train held fixed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stochflow_rbm.solvers.tensor.generator import Block, Generator

ITERATIONS = 45

Term = tuple[np.ndarray | None, ...]
"""A Kronecker product of matrices for the three axes of a core. None is the identity."""


def improve(
    generator: Generator, left: Block, j: int, right: Block, x: np.ndarray
) -> tuple[np.ndarray, float]:
    """The core x `[left, function, right]` of coordinate j, with a smaller residual, and the work.

    The preconditioner inverts the three blocks' own generators, as if they were uncoupled.
    """
    site = generator.sites[j]
    terms: list[Term] = [
        (left.generator, None, None),
        (None, site.generator, None),
        (None, None, right.generator),
        *((a, b, None) for a, b in generator.coupling(left, site)),
        *((None, b, c) for b, c in generator.coupling(site, right)),
        *((a, None, c) for a, c in generator.coupling(left, right)),
    ]
    a, b, c = left.modes, site.modes, right.modes
    rates = a.rates[:, None, None] + b.rates[:, None] + c.rates
    rates.flat[rates.argmax()] = 1  # the zero eigenvalue belongs to the mass
    # Residuals count in the dual of the energy norm, or the fast functions would drown the rest.
    size = np.sqrt(left.speeds[:, None, None] + site.speeds[:, None] + right.speeds)
    size[0, 0, 0] = 1
    residual = -_sum(terms, x) / size
    norm = np.linalg.norm(residual)
    if norm == 0:
        return x, 0.0

    # The correction needs two digits, which single precision gives unless the model is stiff.
    dtype = np.float64 if generator.is_stiff else np.float32
    rates, size, residual = (part.astype(dtype) for part in (rates, size, residual / norm))
    *terms, inverse, vectors = (
        tuple(matrix if matrix is None else matrix.astype(dtype) for matrix in term)
        for term in [*terms, (a.inverse, b.inverse, c.inverse), (a.vectors, b.vectors, c.vectors)]
    )

    def precondition(v: np.ndarray) -> np.ndarray:
        v = _product(vectors, _product(inverse, v.reshape(x.shape) * size) / rates)
        v[0, 0, 0] = 0  # the mass stays 1
        return v

    # What is left of a fast coordinate's residual must be small beside the slowest one's terms.
    reduction = 0.025 / np.sqrt(generator.stiffness)
    step, count = _gmres(lambda v: _sum(terms, precondition(v)) / size, residual, reduction)
    work = count * (len(terms) + 2) * (1.2e-5 + 3.5e-12 * step.itemsize * x.size * sum(x.shape))
    return _require_bounded(x + norm * precondition(step).astype(float)), work


def _require_bounded(x: Any) -> Any:
    """LAPACK writes to the standard output when it meets an infinity, so stop short of one."""
    if not (abs(x) < 1e30).all():
        raise np.linalg.LinAlgError("the sweeps diverged")
    return x


def _product(term: Term, x: np.ndarray) -> np.ndarray:
    a, b, c = term
    if a is not None:
        x = (a @ x.reshape(len(x), -1)).reshape(x.shape)
    if c is not None:
        x = (x.reshape(-1, len(c)) @ c.T).reshape(x.shape)
    return x if b is None else b @ x


def _sum(terms: list[Term], x: np.ndarray) -> np.ndarray:
    y = _product(terms[0], x)
    for term in terms[1:]:
        y += _product(term, x)
    y[0, 0, 0] = 0  # the empty equation, free of rounding
    return y


def _gmres(
    operator: Callable[[np.ndarray], np.ndarray], b: np.ndarray, reduction: float
) -> tuple[np.ndarray, int]:
    """One cycle of GMRES for |b| = 1, and its steps. SciPy's costs more than the operator does."""
    krylov = np.empty((ITERATIONS + 1, b.size), b.dtype)
    hessenberg = np.zeros((ITERATIONS + 1, ITERATIONS))
    # The residual falls by the length of the Hessenberg matrix's left null vector.
    krylov[0], null = b.ravel(), np.eye(1, ITERATIONS + 1)[0]
    for k in range(1, ITERATIONS + 1):
        v = operator(krylov[k - 1]).ravel()
        hessenberg[:k, k - 1] = overlaps = krylov[:k] @ v
        v -= overlaps @ krylov[:k]
        hessenberg[k, k - 1] = length = np.linalg.norm(v)
        _require_bounded(length)
        if length < 1e-14:
            break
        krylov[k], null[k] = v / length, -(null[:k] @ overlaps) / length
        if np.linalg.norm(null) * reduction > 1:
            break
    weights = np.linalg.lstsq(hessenberg[: k + 1, :k], np.eye(1, k + 1)[0])[0]
    return weights.astype(b.dtype) @ krylov[:k], k
