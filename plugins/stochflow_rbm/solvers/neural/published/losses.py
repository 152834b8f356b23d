"""The five losses of Dai and Zhang, arXiv 2607.08091, section 2.1."""

import torch
from torch import Tensor

from stochflow_rbm.solvers.neural.published.network import Network
from stochflow_rbm.solvers.neural.published.problem import Problem

WEIGHTS = {"bar": 1.0, "pair": 10.0, "monotone": 10.0, "cauchy_riemann": 10.0, "zero": 0.1}


def bar(gammas: Tensor, f: Tensor) -> Tensor:
    """(|κ_l − κ_r| / (|κ_l| + |κ_r|))², for the BAR's two sides over its largest term e^ν."""
    nu = (gammas.abs().log() + f.real).amax(1, keepdim=True).detach()
    terms = gammas * (f - nu).exp()
    left, right = terms[:, 0], terms[:, 1:].sum(1)
    return ((left - right).abs() / (left.abs() + right.abs() + 1e-12)).square().mean()


def pair(ratio: Tensor, interior: Tensor, face: Tensor) -> Tensor:
    """|log(γ_0 / γ_k) + f_0 − f_k|², at points where every other γ vanishes."""
    return (ratio.log() + interior - face).abs().square().mean()


def monotone(slope: Tensor, imaginary: Tensor) -> Tensor:
    """max(0, ∂ Re g) + 0.1 (Im g)², on the real axis."""
    return slope.relu().mean() + 0.1 * imaginary.square().mean()


def cauchy_riemann(slopes: Tensor) -> Tensor:
    """(u_x − v_y)² + (u_y + v_x)², from the derivatives `[x or y, n, u or v, ...]` of u + iv."""
    (u_x, v_x), (u_y, v_y) = (part.unbind(1) for part in slopes)
    return ((u_x - v_y).square() + (u_y + v_x).square()).mean()


def zero(log_weights: Tensor) -> Tensor:
    """|φ_0(0) − 1|."""
    return (log_weights.exp().sum() - 1).abs()


def losses(
    network: Network, problem: Problem, batch: int, generator: torch.Generator
) -> dict[str, Tensor]:
    """Each loss in `WEIGHTS`, on `batch` fresh points for the BAR and fewer for the others."""
    coefficients = network.coefficients()
    x = problem.points(batch, problem.dimension, generator)
    k = problem.faces(8 + batch // 16, generator)
    s = problem.along_rays(k, generator)
    f = network(torch.cat([x, s[:, None] * problem.rays[k]]), coefficients)
    f_box, f_rays = f.split([batch, len(k)])

    # f_k is holomorphic and decreasing if its terms g are, and those have one variable each. The
    # same few points z serve all terms of the interior and of two faces.
    rows = torch.cat([k.new_zeros(1), 1 + problem.faces(2, generator)])
    c = coefficients.factors[rows].flatten(0, 2).T
    z = problem.points(32, 1, generator)[:, 0]
    axis = z.real.to(z.dtype)
    slopes, axis_slopes = network.slopes(torch.cat([z, axis])).chunk(2, 1)
    return {
        "bar": bar(problem.gammas(x), f_box),
        "pair": pair(
            1 + s * problem.slopes[k], f_rays[:, 0], f_rays.gather(1, 1 + k[:, None])[:, 0]
        ),
        "monotone": monotone(axis_slopes[0, :, 0] @ c, network.basis(axis)[:, 1] @ c),
        "cauchy_riemann": cauchy_riemann(slopes @ c),
        "zero": zero(coefficients.log_weights[0]),
    }
