"""The linear system for one core, with the rest of the train held fixed."""

from collections.abc import Callable

import numpy as np

from stochflow_rbm.solvers.tensor.generator import Block, Generator

ITERATIONS = 30


def improve(generator: Generator, left: Block, j: int, right: Block, x: np.ndarray) -> np.ndarray:
    """The core x `[left, function, right]` of coordinate j, with a smaller residual.

    The preconditioner inverts the three blocks' own generators, as if they were uncoupled.
    """
    site, shape = generator.sites[j], x.shape
    with_left, with_right = generator.coupling(left, site), generator.coupling(right, site)
    across = generator.coupling(left, right)

    def on_left(matrix: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (matrix @ v.reshape(shape[0], -1)).reshape(shape)

    def on_right(matrix: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (v.reshape(-1, shape[2]) @ matrix.T).reshape(shape)

    def apply(v: np.ndarray) -> np.ndarray:
        y = site.generator @ v
        y += on_left(left.generator, v)
        y += on_right(right.generator, v)
        for port, own in zip(*with_left, strict=True):
            y += own @ on_left(port, v)
        for port, own in zip(*with_right, strict=True):
            y += own @ on_right(port, v)
        for port, other in zip(*across, strict=True):
            y += on_right(other, on_left(port, v))
        y[0, 0, 0] = v[0, 0, 0]
        return y

    a, b, c = left.modes, site.modes, right.modes
    rates = a.rates[:, None, None] + b.rates[:, None] + c.rates
    rates.flat[rates.argmax()] = 1  # the zero eigenvalue belongs to the mass
    # Residuals count in the dual of the energy norm, or the fast functions would drown the rest.
    size = np.sqrt(left.speeds[:, None, None] + site.speeds[:, None] + right.speeds)
    size[0, 0, 0] = 1

    def precondition(v: np.ndarray) -> np.ndarray:
        v = b.inverse @ on_right(c.inverse, on_left(a.inverse, v.reshape(shape) * size))
        v = b.vectors @ on_right(c.vectors, on_left(a.vectors, v / rates))
        v[0, 0, 0] = 0
        return v

    residual = -apply(x) / size
    residual[0, 0, 0] = 0
    # What is left of a fast coordinate's residual must be small beside the slowest one's terms.
    reduction = 0.02 / np.sqrt(generator.stiffness)
    step = _gmres(lambda v: (apply(precondition(v)) / size).ravel(), residual, reduction)
    return x + precondition(step)


def _gmres(
    operator: Callable[[np.ndarray], np.ndarray], b: np.ndarray, reduction: float
) -> np.ndarray:
    """One cycle of GMRES from zero. SciPy's takes longer per step than the operator does."""
    norm = np.linalg.norm(b)
    if norm == 0:
        return b
    krylov, hessenberg = np.empty((ITERATIONS + 1, b.size)), np.zeros((ITERATIONS + 1, ITERATIONS))
    # The residual falls by the length of the Hessenberg matrix's left null vector.
    krylov[0], null = b.ravel() / norm, np.eye(1, ITERATIONS + 1)[0]
    for k in range(1, ITERATIONS + 1):
        v = operator(krylov[k - 1])
        hessenberg[:k, k - 1] = overlaps = krylov[:k] @ v
        v -= overlaps @ krylov[:k]
        hessenberg[k, k - 1] = length = np.linalg.norm(v)
        if length < 1e-14:
            break
        krylov[k], null[k] = v / length, -(null[:k] @ overlaps) / length
        if np.linalg.norm(null) * reduction > 1:
            break
    weights = np.linalg.lstsq(hessenberg[: k + 1, :k], np.eye(1, k + 1)[0])[0]
    return norm * weights @ krylov[:k]
