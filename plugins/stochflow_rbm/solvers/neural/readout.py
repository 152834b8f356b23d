"""From the trained network to a transform that can be inverted.

The network is only nearly holomorphic, and only in its box, while an inversion magnifies both
defects. So each of its terms is replaced by the nearest g(z) = −Σ_p shape_p log(1 + z / p), with
shapes ≥ 0 and a fixed grid of p. The BAR plays no part in this step.
"""

import numpy as np
import torch
from scipy.optimize import nnls

from stochflow_rbm.solvers.neural.network import Network
from stochflow_rbm.solvers.neural.problem import Problem
from stochflow_rbm.solvers.neural.transform import NeuralTransform

POLES = 48


@torch.no_grad()
def read_out(network: Network, problem: Problem, push_rates: np.ndarray) -> NeuralTransform:
    z = problem.points(1000, 1, torch.Generator(problem.device).manual_seed(0))[:, 0]
    log_weights, factors = (part.cpu().double() for part in network.coefficients())
    basis, points = network.basis(z).numpy(force=True), z.numpy(force=True).astype(complex)

    poles = np.geomspace(-1.1 * problem.left, 200, POLES)
    logs = -np.log1p(points[:, None] / poles)
    # Means and tails are decided near the origin.
    weight = 1 / (1 + abs(points))[:, None, None]
    Q, U = np.linalg.qr((weight * np.stack([logs.real, logs.imag], 1)).reshape(-1, POLES))
    projected = Q.T @ (weight * basis).reshape(len(Q), -1)
    shapes = np.apply_along_axis(
        lambda c: nnls(U, projected @ c, maxiter=100 * POLES)[0], -1, factors.numpy()
    )
    weights = log_weights.softmax(1).numpy() * np.append(1, push_rates)[:, None]
    return NeuralTransform(weights, poles / problem.scale[:, None], shapes)
