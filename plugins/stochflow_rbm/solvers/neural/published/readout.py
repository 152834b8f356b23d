"""From the trained network to a transform that can be inverted.

The network is only nearly holomorphic, and only in its box, while an inversion magnifies both
defects. So each of its terms is replaced by the nearest g(z) = −Σ_p shape_p log(1 + z / p), with
shapes ≥ 0 and a fixed grid of poles p. The BAR plays no part in this step.
"""

import numpy as np
import torch
from scipy.optimize import nnls

from stochflow_rbm.solvers.neural.published.network import Network
from stochflow_rbm.solvers.neural.published.problem import Problem
from stochflow_rbm.solvers.neural.published.transform import NeuralTransform

POLES = 48
POINTS = 600
SWEEPS = 3


@torch.no_grad()
def read_out(network: Network, problem: Problem, push_rates: np.ndarray) -> NeuralTransform:
    coefficients = network.coefficients()
    log_weights, factors = (_on_host(part) for part in coefficients)
    x = problem.points(POINTS, problem.dimension, torch.Generator(problem.device).manual_seed(0))
    points, poles = _on_host(x), np.geomspace(-1.1 * problem.left, 200, POLES)
    logs = -np.log1p(points[..., None] / poles)
    basis = _on_host(torch.complex(*network.basis(x[:, 0]).unbind(1)))

    # Means and tails are decided near the origin, so points count for less the farther they are.
    nearness = 1 / (1 + abs(points[:, :1]))
    Q, U = np.linalg.qr(_stacked(nearness * logs[:, 0]))
    projected = Q.T @ _stacked(nearness * basis)
    shapes = np.apply_along_axis(lambda c: _nonnegative(U, projected @ c), -1, factors)

    log_masses = np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
    weights = np.exp(log_weights - log_masses)
    if weights.shape[1] > 1:
        target = _on_host(network(x, coefficients)[:, 0]) - log_masses[0]
        _match_mixture(shapes[0], weights[0], logs, target, 1 / (1 + abs(points).mean(1)), U)
    weights[1:] *= push_rates[:, None]
    return NeuralTransform(weights, poles / problem.scale[:, None], shapes)


def _match_mixture(
    shapes: np.ndarray,
    weights: np.ndarray,
    logs: np.ndarray,
    target: np.ndarray,
    nearness: np.ndarray,
    metric: np.ndarray,
) -> None:
    """Move `shapes`, `[d, components, poles]`, so that the whole mixture's logarithm is `target`.

    A mixture can be right although its components are not laws, and projecting them one by one
    then thickens the tail. These are Gauss–Newton steps for one coordinate at a time, damped by
    each component's distance in `metric`.
    """

    def compare(exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The misfit at each point, and its derivative in each component's exponent."""
        largest = exponents.real.max(1)
        terms = weights * np.exp(exponents - largest[:, None])
        total = terms.sum(1)
        return nearness * (largest + np.log(total)), (nearness / total)[:, None] * terms

    damping = 0.1 * np.kron(np.diag(np.sqrt(weights)), metric)
    exponents = np.tensordot(logs, shapes, ([1, 2], [0, 2])) - target[:, None]
    for j in [*range(len(shapes))] * SWEEPS:
        misfit, slopes = compare(exponents)
        jacobian = (slopes[..., None] * logs[:, j, None]).reshape(len(logs), -1)
        A = np.vstack([_stacked(jacobian), damping])
        b = A @ shapes[j].ravel() - np.pad(_stacked(misfit), (0, len(damping)))
        proposal = _nonnegative(A, b).reshape(shapes[j].shape)
        moved = exponents + logs[:, j] @ (proposal - shapes[j]).T
        if np.linalg.norm(compare(moved)[0]) < np.linalg.norm(misfit):
            shapes[j], exponents = proposal, moved


def _nonnegative(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    return nnls(A, b, maxiter=100 * A.shape[1])[0]


def _stacked(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values.real, values.imag])


def _on_host(values: torch.Tensor) -> np.ndarray:
    """The values in NumPy, in double precision."""
    array = values.numpy(force=True)
    return array.astype(np.promote_types(array.dtype, float))
