"""The perceptron that generates the chain's matrices, and the BAR's derivatives in them."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from stochflow_rbm.solvers.neural.chain import products
from stochflow_rbm.solvers.neural.chain.problem import POLES
from stochflow_rbm.solvers.neural.chain.products import Partial

WIDTH = 128
"""Of the embeddings and the layers. Up to this d, the last layer can set every matrix freely."""
NOISE = 0.005  # of the last layer at the start
SHORT, STEEPENING = 10, 0.15
"""Each place starts as Exp(1), and steeper by this for every place beyond a short chain. Otherwise
the first φ_0 of a long chain is nearly zero at most points, where the BAR then has no pull."""
NOISE_OF_PHI = 0.01  # the size below which φ_0 is not trusted as a divisor


class Network(nn.Module):
    """Maps a fixed embedding of each place to its C_jp and F_j. No parameter belongs to a place."""

    embeddings: Tensor
    start: Tensor
    poles: Tensor

    def __init__(self, dimension: int, rank: int, generator: torch.Generator) -> None:
        super().__init__()

        def weights(columns: int, size: float) -> Tensor:
            return size * torch.randn(WIDTH, columns, generator=generator, dtype=torch.float64)

        start = np.zeros((len(POLES) + 1, rank, rank))
        rate = 1 + STEEPENING * max(dimension - SHORT, 0)
        start[:, 0, 0] = *rate * products.basis(np.array(rate), POLES, np), 1
        self.hidden = nn.ParameterList([weights(WIDTH, (3 * WIDTH) ** -0.5) for _ in range(2)])
        self.biases = nn.Parameter(weights(2, (3 * WIDTH) ** -0.5).T.contiguous())
        self.last = nn.Parameter(weights(start.size, NOISE))
        angles = (np.arange(dimension) + 0.5) * math.pi / dimension
        embeddings = np.cos(np.outer(angles, np.arange(WIDTH)))
        for name, constant in {"embeddings": embeddings, "start": start, "poles": POLES}.items():
            self.register_buffer(name, torch.tensor(constant), persistent=False)

    def features(self) -> Tensor:
        """What the last layer sees: `[d, WIDTH]`."""
        x = self.embeddings
        for weight, bias in zip(self.hidden, self.biases, strict=True):
            x = silu(x @ weight + bias)
        return x

    def forward(self) -> Tensor:
        """The coefficients, `[d, poles + 1, r, r]`."""
        return self.start + (self.features() @ self.last).unflatten(-1, self.start.shape)


def linearise(
    coefficients: Tensor, poles: Tensor, x: Tensor, terms: Tensor, *, relative: bool
) -> tuple[Tensor, Tensor]:
    """The residual `[2n]` at x `[d, n]`, and its Jacobian `[2n, coefficients]` in single precision.

    Real and imaginary parts alternate. Each φ_k is divided by its mass, so 1 + d further points at
    zero give the masses' derivatives.

    A fit would gain by shrinking φ_0, which widens the law of a long sum. So with `relative` the
    Jacobian is φ_0 times that of residual / φ_0, wherever φ_0 stands out from the noise.
    """
    (d, n), c = x.shape, coefficients.to(x.dtype)
    u = products.basis(torch.cat([x, x.new_zeros(d, 1 + d)], 1), poles, torch)
    A, faces = products.matrices(u, c[:, :-1]), c[:, -1]
    plain = products.partial_products(A, torch)
    found = products.values(A, faces, plain, torch)
    masses = found[:, -1:].real
    phi = found[:, :n] / masses
    residual = (terms * phi).sum(0)
    if relative:
        noise = NOISE_OF_PHI**2 + residual.abs().square().sum()
        interior = terms[0] - residual * phi[0].conj() / (phi[0].abs().square() + noise)
        terms = torch.cat([interior[None], terms[1:]])

    # The derivative of Σ_k w_k φ_k in A_j takes the chains with a face before j, after j, or none.
    w = torch.cat([terms, torch.eye(1 + d, device=x.device, dtype=x.dtype)], 1)[..., None]
    w = w / masses[..., None]
    sources = Partial(w[1:] * (plain.left @ faces), w[1:] * (plain.right @ faces.mT))
    faced = products.partial_products(A, torch, sources)
    by_A = _outer(plain.left, w[0] * plain.right + faced.right) + _outer(faced.left, plain.right)
    by_face = _outer(w[1:] * plain.left, plain.right)

    J = _jacobian(*(_real_parts(part).float() for part in (u, by_A, by_face)))
    jacobian, by_log_mass = J[:n].view(2 * n, -1), J[n:, 0].flatten(1)
    jacobian.addmm_(_real_parts(terms * phi).flatten(0, 1).float(), by_log_mass, alpha=-1)
    return torch.view_as_real(residual).flatten(), jacobian


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return (left[..., None] * right[..., None, :]).flatten(-2)


def _real_parts(values: Tensor) -> Tensor:
    """`[d, n, ...]` → `[n, real or imaginary, d, ...]`."""
    return torch.stack([values.real.transpose(0, 1), values.imag.transpose(0, 1)], 1)


def _jacobian(u: Tensor, by_A: Tensor, by_face: Tensor) -> Tensor:
    """The complex products u_p · by_A and then by_face, as `[n, 2, d, poles + 1, r²]`."""
    u = pad(u, (0, 1))[..., None]
    turned = torch.stack([-u[:, 1], u[:, 0]], 1)  # i u
    J = (u * by_A[:, :1, :, None]).addcmul_(turned, by_A[:, 1:, :, None])
    J[..., -1, :] = by_face
    return J
